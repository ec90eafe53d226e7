//! Supervised runs that the scheduler has given up.

use opsctl::model::Signal;

use super::assert_says;
use crate::support::{
    Family, Lab, Nomad, Task, is_alive, signal, wait_until, with_nomad_as_root, with_nomad_from,
};

/// Stages Nomad's issue 28394: the deletion falls between two of the client's blocking queries.
///
/// `None`: the client was not in such a query when it was stopped, and so has noticed.
fn forgotten_run(lab: &Lab, nomad: &Nomad, attempt: usize) -> Option<(String, Family)> {
    let (name, other_name) = (format!("forgotten{attempt}"), format!("other{attempt}"));
    // A service would report its health later, and any such change makes the client notice.
    let other = || Task::plain(lab, &other_name).batch();
    let forgotten = Task::plain(lab, &name).without_restarts();
    nomad.submit(&forgotten.hcl());
    nomad.submit(&other().hcl());
    let run = forgotten.run(1);
    let running = nomad.client.wait_until_running(attempt + 1);
    let id = running.iter().find(|it| it["JobID"] == name).unwrap()["ID"].as_str().unwrap();
    nomad.client.lab.assert_healthy();

    signal(&nomad.client.process(), Signal::Stop);
    nomad
        .submit(&other().in_group("ephemeral_disk { size = 300 }\nshutdown_delay = \"1ms\"").hcl());
    let updated = format!("job/{other_name}/allocations");
    wait_until("the update", || nomad.server.api(&updated)[0]["JobVersion"] == 1);
    nomad.server.cli(&["job", "stop", "-purge", "-detach", &name]).exits(0);
    wait_until("the allocation to be collected", || {
        nomad.server.cli(&["system", "gc"]);
        nomad.server.try_api(&format!("allocation/{id}")).is_none()
    });
    signal(&nomad.client.process(), Signal::Cont);

    wait_until("the run to end or to be found", || {
        run.is_gone() || nomad.client.lab.doctor_with(&[]).codes().contains(&"unwanted")
    });
    run.is_whole().then_some((name, run))
}

#[test]
fn a_run_whose_deletion_the_agent_missed_is_ended_only_by_its_id() {
    // 1.6 keeps the allocation until its node is down. The client then registers again, and notices.
    with_nomad_from((1, 11), |lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let staged = (1..=5).find_map(|attempt| forgotten_run(lab, &nomad, attempt));
        let (name, run) = staged.expect("the client noticed every deletion");

        let [finding] = node.found(&[], [("unwanted", &*name)]);
        assert_says(&finding, "warning", "no such allocation");
        node.opsctl(&["reap", "--all", "--yes"]).exits(0).says("only by its id");
        node.opsctl(&["reap", "--pid", &run.main().to_string(), "--yes"]).exits(4);
        assert!(run.is_whole());
        node.follow(&finding).exits(0).says("again by its restart policy");
        assert!(run.is_gone());

        // A purge within its kill timeout is no fault.
        let slow = Task::stubborn(lab, "slow").in_task("kill_timeout = \"30s\"");
        nomad.submit(&slow.hcl());
        let stopping = slow.run(1);
        node.diagnosed(&[]);
        nomad.server.cli(&["job", "stop", "-purge", "-detach", "slow"]).exits(0);
        node.assert_healthy();
        assert!(is_alive(&stopping.members[0]));
    });
}

#[test]
fn a_lost_run_of_a_dead_agent_is_ended_only_once_its_replacement_runs() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        let server = format!("--server=127.0.0.1:{}", nomad.server.port);
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        nomad.client.stop(Signal::Kill);

        let [alone] = node.found(&[&server], [("unwanted", "web")]);
        assert_says(&alone, "warning", "may be the only copy");
        node.opsctl(&["reap", alone["id"].as_str().unwrap(), &server, "--yes"]).exits(4);

        let other = nomad.add_client("other");
        let new = task.run(2);
        other.wait_until_running(1);
        let [twice] = node.found(&[&server], [("unwanted", "web")]);
        assert_says(&twice, "critical", "is running on node");
        node.opsctl(&["reap", "--all", &server, "--yes"]).exits(3);
        node.opsctl(&["reap", twice["id"].as_str().unwrap(), "--yes"]).exits(3);
        assert!(old.is_whole());
        node.follow(&twice).exits(0);
        assert!(old.is_gone() && !is_alive(&old.executor) && new.is_whole());
    });
}
