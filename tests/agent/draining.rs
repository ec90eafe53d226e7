//! Emptying the node.

use serde_json::{Value, json};

use super::harness::{Agent, SECOND, alive, batch, job_of, service, task, with};
use crate::support::{Postgres, isolated, wait_until};

fn drain(agent: &Agent, body: Value) {
    agent.call("PUT", &format!("node/{}/drain", agent.node_id()), body);
}

fn drain_status(agent: &Agent) -> Value {
    agent.get(&format!("node/{}", agent.node_id()))["LastDrain"]["Status"].clone()
}

#[test]
fn a_drain_takes_services_then_batch_work_then_system_jobs_and_they_return_when_it_is_undone() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&service("web", "exec sleep 1000"));
        agent.run(&batch("work", r#"until [ -e "$HOME/done" ]; do sleep 0.02; done"#));
        agent.run(&job_of("system", "system", vec![task("t", "exec sleep 1000")]));
        agent.wait_supervised(3);

        drain(&agent, json!({ "DrainSpec": { "Deadline": 3600 * SECOND } }));
        agent.wait_finished("web");
        agent.restart();
        assert_eq!([agent.statuses("work"), agent.statuses("system")], [["running"]; 2]);
        assert_eq!(drain_status(&agent), "draining");

        lab.write("done", "");
        wait_until("the drain to end", || drain_status(&agent) == "complete");
        assert_eq!((agent.runs(), agent.executors()), (vec![], vec![]));
        assert_eq!(agent.get("job/web")["StatusDescription"], "the node is ineligible");

        drain(&agent, json!({ "DrainSpec": null, "MarkEligible": true }));
        agent.wait_supervised(2);
        assert_eq!(agent.statuses("web"), ["complete", "running"]);
        assert_eq!(agent.statuses("work"), ["complete"]);
    });
}

#[test]
fn a_forced_drain_is_complete_only_when_a_stubborn_task_is_gone() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let stubborn = batch("work", r#"trap '' INT TERM; touch "$HOME/up"; exec sleep 1000"#);
        agent.run(&with(stubborn, "Tasks/0/KillTimeout", SECOND / 2));
        agent.run(&job_of("system", "system", vec![task("t", "exec sleep 1000")]));
        let mains: Vec<_> = agent.wait_supervised(2).iter().filter_map(|run| run.main).collect();
        wait_until("the trap", || lab.dir().join("up").exists());

        drain(&agent, json!({ "DrainSpec": { "Deadline": -1, "IgnoreSystemJobs": true } }));
        wait_until("the drain to end", || drain_status(&agent) == "complete");
        assert_eq!(alive(&mains), 1);
        assert_eq!(agent.statuses("system"), ["running"]);
    });
}

#[test]
fn a_drain_shuts_postgres_down_in_good_order() {
    if !Postgres::is_available() {
        return;
    }
    isolated(|lab| {
        let agent = Agent::start(lab);
        let server = Postgres::create(lab, "db");
        let file = lab.write("job.hcl", server.task().hcl());
        agent.lab.opsctl(&["job", "run", "--detach", file.to_str().unwrap()]).exits(0);
        server.wait_until_ready();
        assert_eq!(server.state(), "in production");

        agent.lab.opsctl(&["drain", "--yes"]).exits(0);
        assert_eq!(server.state(), "shut down");
    });
}
