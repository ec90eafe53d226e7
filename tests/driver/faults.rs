//! The promises of supervision, under every kill.

use std::fs;

use opsctl::model::Signal;
use serde_json::json;

use super::harness::{Node, events_of, processes};
use crate::agent::crashes::{arm, with_crash_points};
use crate::agent::harness::{
    FAMILY, alive, batch, files_in, job_of, kill, service, task, wait_gone,
};
use crate::support::{Lab, wait_until, with_nomad};

/// A [`FAMILY`] whose main process numbers its lines, and notes each that it has written.
fn counting_family() -> String {
    let count = r#"n=0; while n=$((n + 1)); do echo $n || exit; echo $n >>"$HOME/witness"; sleep 0.02; done"#;
    FAMILY.replace("exec sleep 1000", count)
}

/// Waits for further output, and checks that the log lacks no line and doubles none.
#[track_caller]
fn assert_log_is_whole(node: &Node, allocation: &str) {
    let written = node.lab.read("witness").lines().count();
    wait_until("more output", || node.stdout(allocation).lines().count() > written + 2);
    let log = node.stdout(allocation);
    assert!(log.lines().zip(1..).all(|(line, number)| line == number.to_string()), "{log}");
}

fn kills_keep_the_task(lab: &Lab) {
    let node = Node::start(lab);
    node.run(&service("web", &counting_family()));
    let (allocation, family) = (node.running("web"), node.family(0));
    let is_kept = || {
        assert_log_is_whole(&node, &allocation);
        // A signal arrives only once the agent has the task back.
        wait_until("a signal", || {
            node.cli(&["alloc", "signal", "-s", "SIGCONT", &allocation]).code == Some(0)
        });
        assert_eq!((alive(&family), node.lab.read("families").lines().count()), (3, 1));
    };

    let first = node.only_executor(&[]);
    kill(&[first]);
    let second = node.only_executor(&[first]);
    wait_until("the event", || {
        node.events("web").contains(&format!("new executor, pid {}", second.pid))
    });
    is_kept();

    kill(&[node.plugin()]);
    is_kept();
    node.restart_agent(|| {});
    is_kept();
    assert_eq!(node.executors(), [second]);

    node.kill_all_three();
    node.nomad.client.resume();
    is_kept();
    node.only_executor(&[second]);

    // Its executor and Nomad's handle are each enough to find the run.
    for loses_executor in [false, true] {
        let executors = node.executors();
        node.restart_agent(|| {
            kill(if loses_executor { &executors } else { &[] });
            fs::remove_dir_all(node.data()).unwrap();
        });
        is_kept();
        node.only_executor(if loses_executor { &executors } else { &[] });
    }

    kill(&[family[0]]);
    let next = node.family(1);
    assert_eq!((alive(&family), alive(&next)), (0, 3));
    node.cli(&["alloc", "restart", &allocation]).exits(0);
    let last = node.family(2);
    node.stop("web");
    node.finished("web");
    assert_eq!((alive(&next), alive(&last), &*node.lab.read("overlaps")), (0, 0, ""));
    assert_eq!(node.executors(), []);
}

#[test]
fn no_kill_costs_a_task_its_processes_or_a_line_and_a_stop_leaves_nothing() {
    with_nomad(|lab| kills_keep_the_task(lab));
}

/// The steps from the start of a batch task to its end. Those of `agent` are the plugin's here.
const STEPS: [&str; 15] = [
    "agent-prepared",
    "agent-spawned",
    "executor-born",
    "executor-locked",
    "executor-prepared",
    "executor-forked",
    "executor-spawned",
    "executor-supervising",
    "driver-started",
    "executor-reaped",
    "executor-emptied",
    "executor-ended",
    "driver-exited",
    "driver-destroying",
    "driver-destroyed",
];

/// It runs until somebody is sure to be watching it, because an exit that nobody sees is unknown.
fn work(node: &Node, name: &str) {
    let script = r#"echo $NOMAD_JOB_ID >>"$HOME/work"; until [ -e "$HOME/go-$NOMAD_JOB_ID" ]; do sleep 0.02; done"#;
    node.run(&batch(name, script));
}

fn finish(node: &Node, name: &str) {
    if node.wait_for(name, &["running", "complete", "failed"])["ClientStatus"] == "running" {
        node.lab.write(&format!("go-{name}"), "");
    }
}

#[track_caller]
fn assert_ran_once(node: &Node, name: &str) {
    let allocation = node.finished(name);
    let runs = node.lab.read("work").lines().filter(|line| *line == name).count();
    assert_eq!(
        (runs, &allocation["ClientStatus"]),
        (1, &json!("complete")),
        "{name}:\n{}",
        events_of(&allocation)
    );
}

#[test]
fn batch_work_runs_once_whichever_step_the_plugin_or_the_executor_dies_at() {
    with_nomad(|lab| {
        let node = Node::start(&with_crash_points(lab));
        for step in STEPS {
            arm(lab, step);
            work(&node, step);
            finish(&node, step);
            assert_ran_once(&node, step);
            assert!(!lab.dir().join("crash").join(step).exists(), "{step} was not reached");
        }
    });
}

#[test]
fn batch_work_runs_once_whichever_step_all_three_are_killed_at() {
    with_nomad(|lab| {
        let node = Node::start(&with_crash_points(lab));
        // Each costs a start of the agent. The others leave the same files as one of these.
        let some = [
            "agent-prepared",
            "executor-prepared",
            "driver-started",
            "executor-emptied",
            "driver-destroyed",
        ];
        let all = std::env::var_os("OPSCTL_TEST_ROUNDS").is_some();
        for step in STEPS.into_iter().filter(|step| all || some.contains(step)) {
            let point = lab.write(&format!("crash/{step}"), "freeze");
            work(&node, step);
            wait_until(step, || {
                if node.allocations(step).iter().any(|it| it["ClientStatus"] == "running") {
                    finish(&node, step);
                }
                !point.exists()
            });
            node.kill_all_three();
            node.nomad.client.resume();
            finish(&node, step);
            assert_ran_once(&node, step);
        }

        work(&node, "unseen");
        node.running("unseen");
        let main = processes(|it| it.group == it.pid() && it.command_line().contains("go-$"))[0];
        node.kill_all_three();
        lab.write("go-unseen", "");
        wait_until("the work to be collected", || opsctl::os::process(main.pid).unwrap().is_none());
        node.nomad.client.resume();
        let events = events_of(&node.wait_for("unseen", &["failed"]));
        assert!(events.contains("does not repeat work"), "{events}");
        assert_eq!(lab.read("work").matches("unseen").count(), 1);
    });
}

fn forget(node: &Node) {
    node.restart_agent(|| {
        fs::remove_file(node.nomad.client.data_dir().join("client/state.db")).unwrap()
    });
}

#[test]
fn finished_work_runs_again_when_asked_to_and_not_when_its_agent_has_forgotten_the_end() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        let mut setup = task("setup", r#"echo >>"$HOME/setups""#);
        setup["Lifecycle"] = json!({ "Hook": "prestart" });
        node.run(&job_of("web", "service", vec![setup, task("t", "exec sleep 1000")]));
        let web = node.running("web");
        wait_until("the main task", || node.events("web").contains("Started"));
        node.restart_agent(|| {});
        wait_until("a signal", || {
            node.cli(&["alloc", "signal", "-s", "SIGCONT", &web, "t"]).code == Some(0)
        });
        node.cli(&["alloc", "restart", "-all-tasks", &web]).exits(0);
        wait_until("the prestart task to run again", || lab.read("setups") == "\n\n");

        // The agent learns of the end, and neither the servers nor its own state keep that.
        work(&node, "once");
        let runs = node.data().join("runs.opsctl").join(node.running("once"));
        node.nomad.server.stop(Signal::Kill);
        lab.write("go-once", "");
        wait_until("the agent to learn of the end", || {
            let mut texts = files_in(&runs).into_iter().flat_map(fs::read_to_string);
            texts.any(|it| it.contains("{\"destroyed\""))
        });
        node.restart_agent(|| {
            fs::remove_file(node.nomad.client.data_dir().join("client/state.db")).unwrap();
            node.nomad.server.resume();
        });
        // Nomad starts the tasks of a lost allocation only after a clean restart.
        wait_until("the agent to have the allocation", || {
            node.nomad.client.api("agent/self")["stats"]["client"]["num_allocations"] == "2"
        });
        node.nomad.client.stop(Signal::Int);
        node.nomad.client.resume();
        assert_ran_once(&node, "once");
    });
}

#[test]
fn a_forgotten_run_is_named_kept_while_wanted_and_ended_before_its_replacement() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        node.run(&service("web", FAMILY));
        let (allocation, first) = (node.running("web"), node.family(0));
        forget(&node);
        let named =
            || node.fingerprint()["HealthDescription"].as_str().unwrap().contains(&allocation[..8]);
        wait_until("the driver to name the run", named);
        assert_eq!(alive(&first), 3);

        node.cli(&["alloc", "stop", "-detach", &allocation]).exits(0);
        let second = node.family(1);
        assert_eq!((alive(&first), &*lab.read("overlaps")), (0, ""));

        // The agent's next start repeats the start under a new id.
        wait_until("the replacement", || node.running("web") != allocation);
        forget(&node);
        let replacement = node.running("web");
        let named = || {
            node.fingerprint()["HealthDescription"].as_str().unwrap().contains(&replacement[..8])
        };
        wait_until("the driver to name that run", named);
        node.nomad.client.stop(Signal::Int);
        node.nomad.client.resume();
        wait_until("a signal", || {
            node.cli(&["alloc", "signal", "-s", "SIGCONT", &replacement]).code == Some(0)
        });
        assert_eq!((alive(&second), lab.read("families").lines().count()), (3, 2));
        node.stop("web");
        wait_gone(&second);
    });
}
