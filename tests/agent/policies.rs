//! What happens when an executor is lost, and what an operator can do about it.

use opsctl::model::{RunRecord, RunStanding, Signal};
use serde_json::{Value, json};

use super::harness::{Agent, alive, family, kill, service, wait_gone, with};
use crate::support::{eventually, isolated, signal, wait_until};

/// Kills the only run's executor, and waits until the agent has given the run this standing.
fn orphan(agent: &Agent, standing: RunStanding) -> RunRecord {
    let run = agent.only_run();
    kill(&[run.executor.unwrap()]);
    eventually("the agent to notice", || {
        agent.runs().into_iter().find(|it| it.id == run.id && it.standing == standing)
    })
}

fn post(agent: &Agent, run: &RunRecord, action: &str, body: Value) -> u16 {
    agent.try_call("POST", &format!("opsctl/runs/{}/{action}", run.id), &body).unwrap().0
}

#[test]
fn reap_ends_the_tree_before_it_restarts() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("reap"));
        let first = agent.family(0);
        kill(&[agent.only_run().executor.unwrap()]);
        agent.family(1);
        assert_eq!((alive(&first), &*lab.read("overlaps")), (0, ""));
    });
}

#[test]
fn a_held_run_blocks_its_slot_until_its_last_process_is_gone() {
    isolated(|lab| {
        let mut agent = Agent::start_with(&lab.unprivileged(), &["--no-cgroups"]);
        agent.run(&family("hold"));
        let first = agent.family(0);
        let held = orphan(&agent, RunStanding::Held);

        kill(&first[..2]);
        agent.restart();
        assert_eq!(agent.runs(), [held]);
        assert!(agent.waiting("family").contains("is held"));

        kill(&first[2..]);
        agent.family(1);
        assert!(!agent.events("family").contains("Adopted"), "{}", agent.events("family"));
        assert_eq!(agent.lab.read("overlaps"), "");
    });
}

#[test]
fn a_held_run_can_be_adopted_and_is_ended_with_its_job() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("hold"));
        let first = agent.family(0);
        let held = orphan(&agent, RunStanding::Held);

        assert_eq!(post(&agent, &held, "adopt", Value::Null), 200);
        assert_eq!((agent.only_run().main, alive(&first)), (held.main, 3));

        orphan(&agent, RunStanding::Held);
        agent.stop("family");
        assert_eq!((alive(&first), agent.families().len()), (0, 1));
    });
}

#[test]
fn restart_makes_a_duplicate_and_the_first_copy_can_take_its_slot_back() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("restart"));
        let first = agent.family(0);
        let abandoned = orphan(&agent, RunStanding::Abandoned);
        let second = agent.family(1);
        assert_eq!((alive(&first), lab.read("overlaps")), (3, format!("{}\n", second[0].pid)));

        assert_eq!(post(&agent, &abandoned, "adopt", json!({ "replace": false })), 409);
        assert_eq!(alive(&second), 3);
        assert_eq!(post(&agent, &abandoned, "adopt", json!({ "replace": true })), 200);
        assert_eq!((alive(&first), alive(&second)), (3, 0));
        assert_eq!(agent.only_run().main, Some(first[0]));

        orphan(&agent, RunStanding::Abandoned);
        let third = agent.family(2);
        kill(&first);
        assert_eq!(agent.only_run().main, Some(third[0]));
    });
}

#[test]
fn an_abandoned_run_returns_to_an_allocation_that_its_rival_has_failed() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let job =
            service("web", r#"exec flock -n -F "$HOME/lock" sh -c 'echo up; exec sleep 1000'"#);
        let job = with(job, "Meta", json!({ "on_executor_loss": "restart" }));
        agent.run(&with(job, "RestartPolicy/Attempts", 0));
        wait_until("the lock", || agent.stdout(agent.only_run().alloc_id.as_str()) == "up\n");
        let abandoned = orphan(&agent, RunStanding::Abandoned);
        assert_eq!(agent.wait_finished("web"), ["failed"]);

        assert_eq!(post(&agent, &abandoned, "adopt", Value::Null), 200);
        assert_eq!(agent.only_run().main, abandoned.main);
        assert_eq!(agent.statuses("web"), ["running"]);
    });
}

#[test]
fn a_released_run_outlives_its_job_and_keeps_its_output() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", "while echo tick; do sleep 0.02; done"));
        let run = agent.only_run();
        assert_eq!(post(&agent, &run, "release", Value::Null), 200);
        assert_eq!(agent.runs()[0].standing, RunStanding::Held);
        agent.call("DELETE", "job/web", Value::Null);

        let written = || agent.stdout(run.alloc_id.as_str()).len();
        let before = written();
        wait_until("more output", || written() > before + 50);
        assert_eq!((alive(&[run.main.unwrap()]), agent.executors().len()), (1, 0));

        kill(&[run.main.unwrap()]);
        assert_eq!(agent.wait_finished("web"), ["complete"]);
    });
}

#[test]
fn a_frozen_executor_is_replaced() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let first = agent.family(0);
        let frozen = agent.only_run().executor.unwrap();
        signal(&frozen, Signal::Stop);
        wait_gone(&[frozen]);
        assert_eq!((agent.only_run().main, alive(&first)), (Some(first[0]), 3));
        assert!(agent.events("family").contains("froze"));
    });
}

#[test]
fn an_executor_that_freezes_before_it_supervises_is_replaced_too() {
    isolated(|lab| {
        let agent = Agent::start(&super::crashes::with_crash_points(lab));
        agent.run(&family("adopt"));
        let (family, run) = (agent.family(0), agent.only_run());
        lab.write("crash/executor-born", "freeze");
        kill(&[run.executor.unwrap()]);
        let next = crate::support::eventually("the next executor", || agent.executors().pop());

        assert_eq!((agent.only_run().main, alive(&family)), (Some(family[0]), 3));
        assert_eq!(alive(&[next]), 0);
    });
}
