//! Services that are down.

use opsctl::model::Signal;

use super::{NO_RESCHEDULE, assert_says};
use crate::repair::Node;
use crate::support::{Nomad, Task, isolated, signal, with_nomad};

/// Without a deployment, because Nomad replaces an allocation of one only after it is marked unhealthy.
const QUICK_RESCHEDULE: &str = "update {\n max_parallel = 0\n}\n\
    reschedule {\n delay = \"5s\"\n delay_function = \"constant\"\n unlimited = true\n}";

fn failures_are_reported_until_they_are_replaced(node: &Node) {
    let lab = &node.lab;
    let fragile = |name| Task::plain(lab, name).without_restarts();
    let gone = fragile("gone").in_group(NO_RESCHEDULE);
    let half = fragile("half").count(2).in_group(NO_RESCHEDULE);
    let (replaced, system) = (
        fragile("replaced").in_group(QUICK_RESCHEDULE),
        Task::of(lab, "system", r#"[ -e "$1" ] && exit 1; echo $$ >>"$1"; exec sleep 100000"#)
            .without_restarts()
            .system(),
    );
    let failing = |name| Task::of(lab, name, "sleep 3; echo oh no >&2; exit 3").without_restarts();
    node.submit(&failing("nightly").batch().in_group(NO_RESCHEDULE));
    node.submit(&failing("again").in_group(QUICK_RESCHEDULE));
    let runs = [&gone, &half, &replaced, &system].map(|task| node.run(task));
    half.run(2);
    runs.iter().for_each(|run| signal(&run.members[0], Signal::Kill));

    let [gone, half, system, nightly] = lab.found(
        &[],
        [("down", "gone"), ("down", "half"), ("down", "system"), ("batch-failed", "nightly")],
    );
    assert_says(&gone, "critical", "runs 0 of 1");
    assert_says(&half, "warning", "runs 1 of 2");
    assert_says(&system, "critical", "its allocation is failed");
    assert_says(&nightly, "info", "3");
    assert!(gone["began"].is_string());
    lab.follow(&gone).exits(0);

    // It is either between two allocations, or in one that is about to fail.
    crate::support::wait_until("a third allocation", || {
        let status = lab.opsctl(&["job", "status", "again", "--json"]).json();
        status["allocations"].as_array().unwrap().len() >= 3
    });
    assert_eq!(
        lab.doctor_with(&["--ignore=down:gone,down:half,down:system"]).findings()[0]["job"],
        "again"
    );

    replaced.run(2);
    for job in ["gone", "half", "system", "again"] {
        lab.opsctl(&["job", "stop", job, "--yes"]).exits(0);
    }
    let doctor = lab.diagnosed(&[]);
    assert_eq!((doctor.exit, &doctor.finding("batch-failed")["job"]), (0, &"nightly".into()));
}

#[test]
fn failures_are_reported_until_they_are_replaced_on_nomad() {
    with_nomad(|lab| failures_are_reported_until_they_are_replaced(&Node::nomad(lab)));
}

#[test]
fn failures_are_reported_until_they_are_replaced_on_the_embedded_agent() {
    isolated(|lab| failures_are_reported_until_they_are_replaced(&Node::embedded(lab)));
}

#[test]
fn a_job_is_missed_only_on_a_node_that_should_run_it() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let only_on = |name| {
            format!(
                "constraint {{\n attribute = \"${{node.unique.name}}\"\n value = \"{name}\"\n}}"
            )
        };
        nomad.submit(&Task::plain(lab, "foreign").system().in_job(&only_on("nowhere")).hcl());
        nomad.submit(&Task::plain(lab, "three").count(3).hcl());
        let system = Task::plain(lab, "system").system().in_job(&only_on("client"));
        nomad.submit(&system.hcl());
        let running = nomad.client.wait_until_running(4);
        node.assert_healthy();
        let through_server = nomad.server.lab.doctor();
        assert_eq!((through_server.exit, through_server.codes()), (3, vec![]));

        let huge =
            Task::plain(lab, "huge").system().hcl().replace("memory = 64", "memory = 900000");
        nomad.submit(&huge);
        let id = running.iter().find(|it| it["JobID"] == "system").unwrap()["ID"].as_str().unwrap();
        nomad.server.cli(&["alloc", "stop", "-detach", id]).exits(0);
        let [huge] = node.found(&[], [("down", "huge")]);
        assert_says(&huge, "critical", "memory");
        node.follow(&huge).exits(0).says("memory");

        // Some releases replace a stopped system allocation by themselves.
        let is_missed = node.doctor().findings().iter().any(|it| it["job"] == "system");
        assert_eq!(is_missed, system.starts() == 1);
    });
}

#[test]
fn the_only_node_misses_a_service_whose_instances_cannot_be_placed() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        nomad.submit(&Task::plain(lab, "fine").hcl());
        let port = "network {\n port \"a\" { host_network = \"other\" }\n}";
        nomad.submit(&Task::plain(lab, "apart").system().in_group(port).hcl());
        nomad.client.wait_until_running(1);
        node.assert_healthy();
        node.opsctl(&["doctor"]).says("whether apart.main should run here");

        let apart = "constraint {\n distinct_hosts = true\n}";
        nomad.submit(&Task::plain(lab, "short").count(2).in_group(apart).hcl());
        nomad.submit(&Task::plain(lab, "huge").hcl().replace("memory = 64", "memory = 900000"));
        let [short, huge] = node.found(&[], [("down", "short"), ("down", "huge")]);
        assert_says(&short, "warning", "only 1 of its 2");
        assert_says(&huge, "warning", "memory");
    });
}
