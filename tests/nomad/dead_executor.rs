//! The main job: an executor dies, its task runs twice, and opsctl shows and repairs it.

use opsctl::model::Signal;
use serde_json::Value;

use crate::support::{
    Lab, Nomad, Task, alone, free_port, pids, wait_until, with_nomad, with_nomad_as_root,
};

fn only_the_old_run_is_found_and_reaped(lab: &Lab) {
    let nomad = Nomad::start(lab);
    let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
    nomad.submit(&task.hcl());
    let old = task.run(1);
    node.assert_healthy();

    old.kill_executor();
    let new = task.run(2);
    let doctor = node.doctor();
    assert_eq!((doctor.exit, doctor.codes()), (2, vec!["duplicate", "orphan", "dead-executor"]));
    node.record(if lab.is_root() { "dead-executor" } else { "dead-executor-rootless" }, &[]);
    assert_eq!(doctor.pids("orphan"), old.pids());
    assert_eq!(doctor.pids("duplicate"), [old.pids(), new.pids()].concat());
    assert_eq!(doctor.finding("orphan")["job"], "web");
    assert_eq!(doctor.id("orphan"), node.doctor().id("orphan"));

    let status = node.opsctl(&["alloc", "status", "web", "--json"]).exits(0).json();
    let shown = &status["allocations"][0]["tasks"][0];
    assert_eq!([&shown["pid"], &shown["executor_pid"]], [new.main().0, new.executor.pid.0]);
    assert_eq!(pids(shown["processes"].as_array().unwrap()), doctor.pids("duplicate"));
    let only = node.opsctl(&["alloc", "status", "web", "--only", "--json"]).exits(0).json();
    let ids =
        |all: &Value| Vec::from_iter(all.as_array().unwrap().iter().map(|it| it["id"].clone()));
    assert_eq!(ids(&only["findings"]), ids(&doctor.document["findings"]));

    node.opsctl(&["reap", "--all"]).exits(4).says("no terminal");
    node.opsctl(&["reap", "--all", "--yes", "--read-only"]).exits(4);
    node.opsctl(&["reap", "--pid", &new.main().to_string(), "--yes", "--force"]).exits(4);
    node.opsctl(&["reap", "--all", "--dry-run"]).exits(0).says("Left alone");
    node.opsctl(&["reap", "we", "--yes"]).exits(64);
    node.opsctl(&["reap", "web", "--yes", "--namespace=other"]).exits(64);
    assert!(old.is_whole());

    let reaped = node.opsctl(&["reap", "web", "--yes", "--json"]).exits(0).json();
    assert_eq!(reaped["changed"], true);
    assert_eq!(pids(reaped["plan"]["processes"].as_array().unwrap()), old.pids());
    assert!(old.is_gone() && new.is_whole());
    node.assert_healthy();

    for rerun in ["--all", "web", doctor.id("orphan")] {
        assert_eq!(
            node.opsctl(&["reap", rerun, "--yes", "--json"]).exits(0).json()["changed"],
            false
        );
    }
    node.opsctl(&["adopt", doctor.id("orphan"), "--yes"]).exits(64);
    node.opsctl(&["reap", "orphan-00000000", "--yes"]).exits(64);
    let audit: Vec<Value> = lab.read("audit.jsonl").lines().map(|it| it.parse().unwrap()).collect();
    assert_eq!(audit.iter().map(|record| &record["event"]).collect::<Vec<_>>(), ["begin", "end"]);
    assert_eq!((audit[0]["plan"].clone(), task.starts()), (reaped["plan"].clone(), 2));
}

#[test]
fn a_root_agents_orphan_is_reaped_and_its_replacement_kept() {
    with_nomad_as_root(|lab| only_the_old_run_is_found_and_reaped(lab));
}

#[test]
fn without_cgroups_the_logs_prove_the_same() {
    with_nomad(|lab| only_the_old_run_is_found_and_reaped(&lab.unprivileged()));
}

#[test]
fn a_daemon_that_drops_everything_is_still_found_by_its_cgroup() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::secretive(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let new = task.run(2);

        let doctor = node.doctor();
        assert_eq!(doctor.pids("orphan"), old.pids());
        // Where both runs share a cgroup, nothing proves whose the new daemon is.
        let unproved = [u64::from(new.members[2].pid.0)];
        assert!(doctor.pids("ambiguous").is_empty() || doctor.pids("ambiguous") == unproved);
        node.opsctl(&["reap", "--all", "--yes", "--force"]).exits(0);
        assert!(old.is_gone() && new.is_whole());
        node.assert_healthy();
    });
}

#[test]
fn an_orphan_that_holds_its_replacements_port_is_named_as_the_cause() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, port) = (&nomad.client.lab, free_port());
        let task = Task::listener(lab, "db", port);
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();

        let cause = format!(
            "db restarts because pid {}, left by its earlier run, holds port {port}",
            old.main()
        );
        wait_until("the loop to be explained", || node.opsctl(&["doctor"]).stdout.contains(&cause));
        let explained =
            node.opsctl(&["explain", "--port", &port.to_string(), "--json"]).exits(2).json();
        assert_eq!(pids(explained["processes"].as_array().unwrap()), old.pids());

        let next = explained["processes"][0]["next"][2].as_str().unwrap();
        node.opsctl(&["reap", next, "--yes"]).exits(0).says(&format!("port {port}/tcp is"));
        assert!(old.is_gone() && task.run(2).is_whole());
        node.diagnosed(&[]);
    });
}

#[test]
fn an_executor_killed_while_the_agent_is_down_is_seen_before_and_after_its_return() {
    alone();
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task, bystander) =
            (&nomad.client.lab, Task::family(lab, "web"), Task::family(lab, "calm"));
        nomad.submit(&task.hcl());
        nomad.submit(&bystander.hcl());
        let (old, calm) = (task.run(1), bystander.run(1));
        nomad.client.wait_until_running(2);

        nomad.client.stop(Signal::Kill);
        let doctor = node.doctor();
        assert_eq!((doctor.exit, doctor.codes()), (3, vec![]));
        old.kill_executor();
        let doctor = node.doctor();
        assert_eq!((doctor.exit, &doctor.document["complete"]), (2, &false.into()));
        assert_eq!(doctor.pids("orphan"), old.pids());
        node.opsctl(&["reap", doctor.id("orphan"), "--yes"]).exits(3);

        nomad.client.resume();
        let new = task.run(2);
        assert_eq!(
            node.diagnosed(&["duplicate", "orphan", "dead-executor"]).id("orphan"),
            doctor.id("orphan")
        );
        let only = node.opsctl(&["alloc", "status", "calm", "--only", "--json"]).exits(0);
        let only = only.says("the rest of the node").json();
        let shown = only["allocations"][0]["tasks"][0]["processes"].as_array().unwrap();
        assert_eq!((pids(shown), &only["findings"]), (calm.pids(), &serde_json::json!([])));
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_gone() && new.is_whole() && calm.is_whole());
        node.assert_healthy();
    });
}
