//! What plans predict of Nomad's scheduler, against what it then does.

use opsctl::model::Signal;
use serde_json::json;

use crate::support::{Lab, Nomad, Task, signal, wait_until, with_nomad};

fn each_kind(lab: &Lab) -> [Task; 4] {
    let task = |name| Task::plain(lab, name);
    [task("service"), task("batch").batch(), task("system").system(), task("once").sysbatch()]
}

#[test]
fn alloc_stop_has_every_kind_of_job_replaced_or_says_that_it_is_not() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let [service, batch, system, sysbatch] = each_kind(lab);
        [&service, &batch, &system, &sysbatch].iter().for_each(|task| nomad.submit(&task.hcl()));
        nomad.client.wait_until_running(4);
        for task in [&service, &batch, &system] {
            nomad.opsctl(&["alloc", "stop", &task.name, "--yes"]).exits(0).says("a new allocation");
            task.run(2);
        }
        nomad.client.wait_until_running(4);
        nomad.opsctl(&["alloc", "stop", "system", "--yes", "--detach"]).exits(0);
        system.run(3);

        nomad.opsctl(&["alloc", "stop", "once", "--yes"]).exits(0).says("does not replace");
        wait_until("the job to end", || nomad.server.api("job/once")["Status"] == "dead");
        assert_eq!(sysbatch.starts(), 1);
        let sysbatch = sysbatch.in_job("meta { again = \"1\" }");
        nomad.submit(&sysbatch.hcl());
        sysbatch.run(2);
    });
}

#[test]
fn the_advice_for_a_missing_process_cures_it_for_every_kind_of_job() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, tasks) = (&nomad.client.lab, each_kind(lab));
        tasks.iter().for_each(|task| nomad.submit(&task.hcl()));
        nomad.client.wait_until_running(4);
        let runs = tasks.each_ref().map(|task| task.run(1));
        nomad.client.stop(Signal::Kill);
        std::fs::remove_file(nomad.client.data_dir().join("client/state.db")).unwrap();
        nomad.client.resume();
        runs.iter().for_each(|run| signal(&run.members[0], Signal::Kill));

        let doctor = node.diagnosed(&["missing-process", "leaked-helper"]);
        let missing = doctor.findings().iter().filter(|it| it["code"] == "missing-process");
        assert_eq!(missing.clone().count(), 4);
        for finding in missing {
            let next = finding["next"].as_array().unwrap().iter().skip(1);
            let words: Vec<_> = next.map(|it| it.as_str().unwrap()).chain(["--yes"]).collect();
            node.opsctl(&words).exits(0);
            let warns = finding["evidence"].to_string().contains("does not replace");
            assert_eq!(warns, finding["job"] == "once");
        }
        tasks[..3].iter().for_each(|task| drop(task.run(2)));
        node.diagnosed(&["leaked-helper"]);
    });
}

#[test]
fn a_drain_says_what_will_be_left_down_and_then_what_is() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let only = |name, attribute: &str, value: &str| {
            let constraint = format!(
                "constraint {{\n attribute = \"${{{attribute}}}\"\n value = \"{value}\"\n}}"
            );
            Task::plain(lab, name).in_job(&constraint)
        };
        nomad.client.cli(&["node", "meta", "apply", "disk=ssd"]).exits(0);
        let others = [
            only("pinned", "node.unique.id", &nomad.client.node_id()),
            only("fast", "meta.disk", "ssd"),
        ];
        each_kind(lab).iter().chain(&others).for_each(|task| nomad.submit(&task.hcl()));
        nomad.client.wait_until_running(6);
        nomad
            .opsctl(&["drain", "--dry-run"])
            .exits(0)
            .says("service.main is left down: no other node is ready");

        let second = nomad.add_client("second");
        let keeps_batch = !Nomad::is_at_least(lab, 1, 11);
        nomad
            .opsctl(&["drain", "--dry-run"])
            .says("service.main moves to another node")
            .says(
                "pinned.main is left down: no other node meets the constraint `${node.unique.id} =",
            )
            .says("fast.main is left down: no other node meets the constraint `${meta.disk} = ssd`")
            .says("system.main is a system job: it does not move")
            .says(if keeps_batch { "if it is stopped, it moves" } else { "it is not run again" });

        let document = nomad.opsctl(&["drain", "--force", "--yes", "--json"]).exits(0).json();
        let unplaced = ["batch.main[0]", "fast.main[0]", "pinned.main[0]"];
        assert_eq!(document["outcome"]["unplaced"], json!(unplaced[usize::from(keeps_batch)..]));
        wait_until("the service to move", || {
            let moved = second.api(&format!("node/{}/allocations", second.node_id()));
            moved.as_array().unwrap().iter().any(|it| it["JobID"] == "service")
        });
    });
}
