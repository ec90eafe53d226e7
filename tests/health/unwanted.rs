//! Supervised runs that the scheduler has given up.

use opsctl::model::Signal;

use super::assert_says;
use crate::support::{Nomad, Task, is_alive, signal, wait_until, with_nomad, with_nomad_as_root};

#[test]
fn a_run_whose_deletion_the_agent_missed_is_ended_only_by_its_id() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        // A service would report its health later, and any such change makes the client notice.
        let other = || Task::plain(lab, "other").batch();
        let forgotten = Task::plain(lab, "forgotten").without_restarts();
        let slow = Task::stubborn(lab, "slow").in_task("kill_timeout = \"15s\"");
        for task in [&forgotten, &other(), &slow] {
            nomad.submit(&task.hcl());
        }
        let (run, stopping) = (forgotten.run(1), slow.run(1));
        let running = nomad.client.wait_until_running(3);
        let id =
            running.iter().find(|it| it["JobID"] == "forgotten").unwrap()["ID"].as_str().unwrap();

        // A purge within its kill timeout is no fault.
        nomad.server.cli(&["job", "stop", "-purge", "-detach", "slow"]).exits(0);
        node.assert_healthy();
        signal(&stopping.members[0], Signal::Kill);
        wait_until("the purged job to end", || {
            let allocations = nomad.server.api("allocations");
            let mut all = allocations.as_array().unwrap().iter();
            all.all(|it| it["JobID"] != "slow" || it["ClientStatus"] == "complete")
        });

        // Nomad's issue 28394: the deletion falls between two of the client's blocking queries.
        signal(&nomad.client.process(), Signal::Stop);
        nomad.submit(
            &other().in_group("ephemeral_disk { size = 300 }\nshutdown_delay = \"1ms\"").hcl(),
        );
        wait_until("the update", || {
            nomad.server.api("job/other/allocations")[0]["JobVersion"] == 1
        });
        nomad.server.cli(&["job", "stop", "-purge", "-detach", "forgotten"]).exits(0);
        wait_until("the allocation to be collected", || {
            nomad.server.cli(&["system", "gc"]);
            nomad.server.try_api(&format!("allocation/{id}")).is_none()
        });
        signal(&nomad.client.process(), Signal::Cont);

        let [finding] = node.found(&[], [("unwanted", "forgotten")]);
        assert_says(&finding, "warning", "no such allocation");
        node.opsctl(&["reap", "--all", "--yes"]).exits(0).says("only by its id");
        node.opsctl(&["reap", "--pid", &run.main().to_string(), "--yes"]).exits(4);
        assert!(run.is_whole());
        node.follow(&finding).exits(0).says("again by its restart policy");
        assert!(run.is_gone());
        node.found(&[], []);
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
