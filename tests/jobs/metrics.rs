//! The embedded agent's metrics, as Prometheus takes them in.

use serde_json::Value;

use crate::agent::harness::{Agent, service};
use crate::support::isolated;

#[test]
fn a_job_has_a_label_that_prometheus_does_not_rename() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", "exec sleep 1000"));
        agent.only_run();
        let metrics = agent.try_call("GET", "metrics", &Value::Null).unwrap().1;
        let of_job: Vec<_> = metrics.lines().filter(|it| it.contains(r#"job="web""#)).collect();
        assert!(!of_job.is_empty(), "{metrics}");
        assert!(of_job.iter().all(|it| it.contains(r#"job_id="web""#)), "{metrics}");
    });
}
