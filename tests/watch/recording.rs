//! What the history tells, and what it outlasts.

use std::fs;

use opsctl::model::Signal;
use serde_json::json;

use super::{Watch, events};
use crate::agent::harness::{Agent, batch, mount_disk, service, with};
use crate::doctor::snapshots::assert_fits;
use crate::driver::harness::{Node, processes};
use crate::support::{
    Finished, Nomad, Task, alone, isolated, isolated_as_root, signal, wait_until, with_engine,
    with_nomad,
};

#[test]
fn the_cause_of_a_death_is_told_with_a_watch_and_without() {
    alone();
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let lab = &nomad.client.lab;
        let [early, crashed] = ["early", "crashed"].map(|name| Task::plain(lab, name));
        nomad.submit(&early.hcl());
        nomad.submit(&crashed.hcl());
        let run = crashed.run(1);
        early.run(1).kill_executor();
        let [orphan] = lab.found(&[], [("orphan", "early")]);
        assert_eq!(orphan["cause"], "its executor died: SIGKILL");

        nomad.client.wait_until_running(2);
        let watch = Watch::start(lab, &["--grace=1s"]);
        assert_eq!(watch.event("executor-died", "early")["cause"], "SIGKILL");
        watch.notices(Some("early"), 1);
        // Go's runtime ends the executor as it does after a panic.
        signal(&run.executor, Signal::Abrt);
        let cause = "exit code 2, after a Go panic: SIGABRT: abort";
        assert_eq!(watch.event("executor-died", "crashed")["cause"], cause);
        let [orphan] = lab.found(&[], [("orphan", "crashed")]);
        assert_eq!(orphan["cause"], format!("its executor died: {cause}"));

        nomad.client.stop(Signal::Kill);
        assert_eq!(watch.notices(None, 1), ["new agent-down"]);
        watch.event("agent-ended", "has ended");
        nomad.client.resume();
        watch.event("agent-started", &nomad.client.process().pid.to_string());
        assert_eq!(watch.notices(None, 2)[..2], ["new agent-down", "cleared agent-down"]);
        nomad
            .client
            .cli(&["node", "drain", "-self", "-enable", "-detach", "-yes", "-m", "a new disk"])
            .exits(0);
        watch.event("drain-started", "a new disk");
        watch.event("drain-ended", "complete");
        assert_eq!(events(lab, "executor-died").len(), 2);
    });
}

#[test]
fn a_watch_at_rest_still_sees_a_fault_that_brings_no_news() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", "exec sleep 1000"));
        let main = agent.only_run().main.unwrap();
        lab.spawn(lab.command("sleep").arg("4321"), "bystander.log");
        let watch = Watch::start(&agent.lab, &["--interval=1s", "--metrics-file=metrics"]);
        let mut looks = std::collections::BTreeSet::new();
        wait_until("a few looks", || looks.insert(lab.read("metrics")) && looks.len() > 4);
        signal(&main, Signal::Stop);
        // The finding comes from a look at every process.
        let snapshot = watch.event("finding", "frozen")["snapshot"].as_str().unwrap().to_owned();
        let snapshot: serde_json::Value = serde_json::from_str(&lab.read(&snapshot)).unwrap();
        let processes = snapshot["latest"]["processes"].as_array().unwrap();
        assert!(processes.iter().filter(|it| it["name"] == "sleep").count() >= 2, "{processes:?}");
    });
}

/// Its host has a memory controller.
#[test]
fn the_kernel_is_quoted_for_a_shells_child_that_outgrew_its_memory() {
    with_engine("docker", |lab| {
        if !Nomad::is_at_least(lab, 1, 7) {
            return;
        }
        let node = Node::start(lab);
        let watch = Watch::start(&node.lab, &[]);
        let scripts =
            [("greedy", r#"perl -e '$x = "x" x (64 << 20)'; exit $?"#), ("killed", "exit 137")];
        for (name, script) in scripts {
            node.run_under("raw_exec", &with(batch(name, script), "RestartPolicy/Attempts", 0));
        }
        let cause = |job| watch.event("exit", &format!("{job}/t has ended"))["cause"].take();
        assert!(cause("greedy").as_str().unwrap().starts_with("exit code 137, after an OOM kill"));
        assert_eq!(cause("killed"), "exit code 137");
        node.lab.opsctl(&["doctor"]).says("with exit code 137, after an OOM kill");
    });
}

#[test]
fn one_watch_runs_for_an_agent_and_the_time_without_one_is_a_gap() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let lab = &agent.lab;
        let gaps =
            || events(lab, "gap").iter().map(|it| it["until"].is_string()).collect::<Vec<_>>();
        assert_eq!(gaps(), [false]);
        lab.opsctl(&["watch", "--publish", "--history-dir=other"]).exits(64).says("no cluster");
        Finished::of(lab.command("mkfifo").arg("pipe")).exits(0);
        lab.opsctl(&["watch", "--metrics-file=pipe"]).exits(64).says("not a regular file");
        agent.run(&service("web", "exec sleep 1000"));
        let run = agent.only_run();

        let watch = Watch::start(
            lab,
            &["--notify", "sleep 1001; true", "--notify-timeout=100ms", "--grace=0"],
        );
        lab.opsctl(&["watch"]).exits(4).says("another watch");
        lab.opsctl(&["watch", "--history-dir=other"]).exits(4).says("another watch");
        assert_eq!(gaps(), [] as [bool; 0]);
        signal(&run.executor.unwrap(), Signal::Kill);
        watch.event("executor-died", "web");
        watch.event("start", "new executor");
        agent.end(Signal::Kill);
        watch.event("warning", "it had not ended after 100ms");
        wait_until("the command to be killed", || {
            processes(|it| it.command == ["sleep", "1001"]).is_empty()
        });

        watch.end(Signal::Kill);
        assert_eq!(gaps(), [false]);
        let _watch = Watch::start(lab, &[]);
        assert_eq!(gaps(), [true]);
        assert_eq!(events(lab, "start").len(), 2);
        assert_fits("history", &lab.opsctl(&["history", "--json"]).json());
        let recent = lab.opsctl(&["history", "--since=0", "--json"]).exits(0).json();
        assert_eq!(recent["events"], json!([]));
    });
}

#[test]
fn what_happens_while_the_disk_is_full_is_recorded_once_there_is_room() {
    isolated_as_root(|lab| {
        let agent = Agent::start_in(lab, lab.dir().join("agent"), &[]);
        mount_disk(lab, "size=256k");
        let lab = agent.lab.with("OPSCTL_HISTORY_DIR", lab.dir().join("data/history").display());
        let watch = Watch::start(&lab, &[]);
        let filler = lab.dir().join("data/filler");
        fs::write(&filler, vec![1; 1 << 20]).unwrap_err();
        let work = with(batch("work", "exit 3"), "RestartPolicy/Attempts", 0);
        agent.run(&with(work, "Count", 20));
        wait_until("the warning", || {
            lab.read("watch.log").contains("cannot write the history: No space")
        });
        agent.wait_finished("work");

        fs::remove_file(filler).unwrap();
        watch.event("warning", "cannot write the history");
        let exits =
            || events(&lab, "exit").iter().filter(|it| it["cause"] == "exit code 3").count();
        wait_until("every exit", || exits() >= 20);
        watch.end(Signal::Term);
        assert_eq!(exits(), 20);
    });
}
