//! When two allocations of one slot may run side by side, and when not.

use opsctl::model::Signal;
use serde_json::{Value, json};

use super::harness::Node;
use crate::agent::harness::{FAMILY, SECOND, alive, job_of, service, task, wait_gone, with};
use crate::support::{signal, wait_until, with_nomad};

/// Its main process ends only once it has been asked to, and the file `go` exists.
fn slow_to_stop() -> Value {
    let linger = r#"trap 'until [ -e "$HOME/go" ]; do sleep 0.02; done; exit' INT; wait"#;
    let script = FAMILY.replace("exec sleep 1000", linger);
    with(service("web", &script), "Tasks/0/KillTimeout", 30 * SECOND)
}

/// Such an agent never gets round to stopping the old sidecar.
fn an_agent_can_shut_down_during_the_wait(node: &Node) {
    let mut sidecar = task("t", &FAMILY.replace("/lock", "/sidecar-lock"));
    sidecar["Lifecycle"] = json!({ "Hook": "prestart", "Sidecar": true });
    let script = r#"trap 'until [ -e "$HOME/leave" ]; do sleep 0.02; done; exit' INT
        touch "$HOME/main"; sleep 1000 & wait"#;
    let job = job_of("pair", "service", vec![task("main", script), sidecar]);
    let job = with(job, "Tasks/0/KillTimeout", 30 * SECOND);
    node.run(&job);
    let old = node.family(2);
    wait_until("the main task", || node.lab.dir().join("main").exists());
    node.stop("pair");
    wait_until("the stop", || node.allocations("pair")[0]["DesiredStatus"] == "stop");
    node.run(&job);
    wait_until("the wait", || node.events("pair").contains("Waiting for the run"));

    let agent = node.nomad.client.process();
    signal(&agent, Signal::Term);
    wait_until("the shutdown", || node.lab.read("client.log").contains("client: shutting down"));
    node.lab.write("leave", "");
    wait_gone(&[agent]);
    assert_eq!((alive(&old), alive(&node.family(3)), &*node.lab.read("overlaps")), (0, 3, ""));
}

#[test]
fn a_job_that_is_stopped_and_run_again_waits_for_its_earlier_run() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        node.run(&slow_to_stop());
        let (old, first) = (node.running("web"), node.family(0));
        let waits = format!("Waiting for the run of {}/t to end", &old[..8]);
        let run_again = |allocations| {
            node.stop("web");
            wait_until("the stop", || {
                node.allocations("web").iter().all(|it| it["DesiredStatus"] == "stop")
            });
            node.run(&slow_to_stop());
            wait_until("the wait", || {
                node.allocations("web").len() == allocations && node.events("web").contains(&waits)
            });
        };
        run_again(2);
        // The allocation that waits can be stopped too.
        run_again(3);
        wait_until("the second to end", || node.allocations("web")[1]["ClientStatus"] != "pending");
        assert_eq!((alive(&first[..1]), lab.read("families").lines().count()), (1, 1));

        lab.write("go", "");
        let next = node.family(1);
        assert_eq!((alive(&first), alive(&next), &*lab.read("overlaps")), (0, 3, ""));
        an_agent_can_shut_down_during_the_wait(&node);
    });
}

fn each_failed_allocation_runs_its_poststop_task(node: &Node) {
    let mut cleanup = task("cleanup", r#"echo $$ >>"$HOME/cleanups"; exec sleep 1000"#);
    cleanup["Lifecycle"] = json!({ "Hook": "poststop" });
    for count in [1, 2] {
        let tasks = vec![task("t", &format!("exit {count}")), cleanup.clone()];
        node.run(&with(job_of("failing", "batch", tasks), "RestartPolicy/Attempts", 0));
        wait_until("the cleanup", || node.lab.read("cleanups").lines().count() == count);
        node.wait_for("failing", &["failed"]);
        node.stop("failing");
    }
}

#[test]
fn a_canary_runs_beside_the_old_version_and_a_system_job_replaces_its_own() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        let version = |job: &Value, it: &str| with(job.clone(), "Tasks/0/Env", json!({ "V": it }));
        let mut system = service("everywhere", FAMILY);
        system["Type"] = json!("system");
        let system = with(system, "ReschedulePolicy", Value::Null);
        node.run(&version(&system, "1"));
        let first = node.family(0);
        node.run(&version(&system, "2"));
        let second = node.family(1);
        assert_eq!((alive(&first), &*lab.read("overlaps")), (0, ""));
        node.stop("everywhere");
        wait_gone(&second);

        let update = json!({ "MaxParallel": 1, "Canary": 1, "MinHealthyTime": SECOND / 10 });
        let web = with(service("web", FAMILY), "Update", update);
        node.run(&version(&web, "1"));
        let (_, old) = (node.running("web"), node.family(2));
        node.run(&version(&web, "2"));
        let canary = node.family(3);
        assert_eq!((alive(&old), alive(&canary)), (3, 3));
        wait_until("the promotion", || {
            node.cli(&["job", "promote", "-detach", "web"]).code == Some(0)
        });
        wait_gone(&old);
        assert_eq!(alive(&canary), 3);
        each_failed_allocation_runs_its_poststop_task(&node);
    });
}
