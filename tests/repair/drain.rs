use opsctl::model::Signal;

use super::{Node, on_loss};
use crate::support::{Task, is_alive, isolated, signal, with_nomad};

fn a_drain_waits_for_the_processes_and_can_be_undone(node: &Node) {
    let lab = &node.lab;
    let stubborn = Task::stubborn(lab, "stubborn").in_task("kill_timeout = \"3s\"");
    let system = Task::plain(lab, "system").system();
    let (run, staying) = (node.run(&stubborn), node.run(&system));
    lab.opsctl(&["drain", "--dry-run"]).exits(0).says("stop stubborn.main[0]");
    assert!(run.is_whole());

    let drain =
        ["drain", "--deadline=1s", "--ignore-system", "-m", "kernel update", "--yes", "--json"];
    assert_eq!(lab.opsctl(&drain).exits(0).json()["changed"], true);
    assert!(run.is_gone() && staying.is_whole());
    assert_eq!(lab.opsctl(&drain).exits(0).json()["changed"], false);
    lab.assert_healthy();

    lab.opsctl(&["drain", "--force", "--yes"]).exits(0);
    assert!(staying.is_gone());
    lab.opsctl(&["drain", "--undo", "--yes"]).exits(0).says("eligible");
    assert!(stubborn.run(2).is_whole());
}

#[test]
fn a_drain_waits_for_the_processes_on_nomad() {
    with_nomad(|lab| a_drain_waits_for_the_processes_and_can_be_undone(&Node::nomad(lab)));
}

#[test]
fn a_drain_waits_for_the_processes_on_the_embedded_agent() {
    isolated(|lab| a_drain_waits_for_the_processes_and_can_be_undone(&Node::embedded(lab)));
}

fn a_stalled_drain_is_named_and_a_rerun_keeps_its_deadline(node: &Node) {
    let lab = &node.lab;
    let run = node.run(&Task::plain(lab, "report").batch());
    lab.opsctl(&["drain", "--deadline=10h", "--timeout=1s", "--yes"])
        .exits(6)
        .says("report.main[0]: batch work");
    lab.opsctl(&["drain", "--deadline=1ms", "--timeout=1s", "--yes"])
        .exits(6)
        .says("deadline in 9h59m");
    let doctor = lab.diagnosed_with(&["--pending-after=0s"], &["drain-incomplete"]);
    assert_eq!((doctor.exit, doctor.pids("drain-incomplete")), (1, run.pids()));
    lab.opsctl(&doctor.next("drain-incomplete")).exits(0);
    assert!(run.is_gone());
}

#[test]
fn a_stalled_drain_is_named_on_nomad() {
    with_nomad(|lab| a_stalled_drain_is_named_and_a_rerun_keeps_its_deadline(&Node::nomad(lab)));
}

#[test]
fn a_stalled_drain_is_named_on_the_embedded_agent() {
    isolated(|lab| a_stalled_drain_is_named_and_a_rerun_keeps_its_deadline(&Node::embedded(lab)));
}

#[test]
fn strays_fail_a_drain_unless_it_may_reap_them() {
    with_nomad(|lab| {
        // With no cgroup to empty, no release ends an orphan when its allocation stops.
        let node = Node::nomad(&lab.unprivileged());
        let lab = &node.lab;
        let [orphaned, frozen] =
            ["orphaned", "frozen"].map(|name| on_loss(Task::family(lab, name), "restart"));
        let (orphan, stuck) = (node.run(&orphaned), node.run(&frozen));
        orphan.kill_executor();
        orphaned.run(2);
        signal(&stuck.executor, Signal::Stop);

        let document = lab.opsctl(&["drain", "--force", "--yes", "--json"]).exits(5).json();
        let survivors = crate::support::pids(document["outcome"]["survivors"].as_array().unwrap());
        assert!(
            orphan.pids().iter().chain(&stuck.pids()).all(|pid| survivors.contains(pid)),
            "{document:#}"
        );
        assert!(orphan.is_whole() && stuck.is_whole());

        lab.opsctl(&["drain", "--reap", "--yes"]).exits(0);
        assert!(orphan.is_gone() && stuck.is_gone() && !is_alive(&stuck.executor));
        lab.assert_healthy();
    });
}
