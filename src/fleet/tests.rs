use serde_json::json;

use super::*;
use crate::diagnose::Verdict;
use crate::model::{ClientStatus, DesiredStatus, Scheduler, Servers, Severity};
use crate::stage::Stage;

fn instance(id: &str, index: u32, count: u32) -> Instance {
    Instance {
        alloc_id: id.into(),
        namespace: "default".into(),
        job: "shop".into(),
        name: format!("shop.front[{index}]"),
        scheduler: Scheduler::Service,
        count,
        standing: Standing::Wanted,
        ..Instance::default()
    }
}

fn node(name: &str, version: &str, instances: Vec<Instance>) -> NodeResult {
    let version = Some(version.into());
    NodeResult {
        name: name.into(),
        version,
        status: Status::Healthy,
        instances,
        ..NodeResult::default()
    }
}

/// With each instance on a node of its own.
fn found<const N: usize>(instances: [Instance; N]) -> Vec<(ClusterCode, Severity)> {
    let nodes = instances.map(|it| node("same-name", "1.6.3", vec![it]));
    Fleet::new(nodes.into(), None).findings.iter().map(|it| (it.code, it.severity)).collect()
}

#[test]
fn one_instance_on_two_nodes_is_critical_if_a_copy_is_beyond_control() {
    let (old, new) = (instance("a", 0, 2), instance("b", 0, 2));
    assert_eq!(found([old.clone(), new.clone()]), [(ClusterCode::Duplicate, Severity::Warning)]);
    let successor = Instance { previous: Some("a".into()), updating: true, ..new };
    let stray = Instance { standing: Standing::Stray, scheduler: Scheduler::Unknown, ..old };
    assert_eq!(found([stray, successor]), [(ClusterCode::Duplicate, Severity::Critical)]);
}

#[test]
fn handovers_canaries_and_system_jobs_are_no_duplicates() {
    let (old, new) = (|| instance("a", 0, 1), || instance("b", 0, 1));
    assert_eq!(found([Instance { standing: Standing::Stopping, ..old() }, new()]), []);
    assert_eq!(found([old(), Instance { previous: Some("a".into()), ..new() }]), []);
    assert_eq!(found([old(), Instance { updating: true, ..new() }]), []);
    assert_eq!(found([old(), new()].map(|it| Instance { scheduler: Scheduler::System, ..it })), []);
}

#[test]
fn an_excess_that_no_single_node_shows_is_an_over_count() {
    let three = |count| [instance("a", 0, count), instance("b", 1, count), instance("c", 2, count)];
    assert_eq!(found(three(3)), []);
    assert_eq!(found(three(2)), [(ClusterCode::OverCount, Severity::Warning)]);
}

#[test]
fn mixed_versions_are_a_warning_only_where_a_client_is_ahead() {
    let skew = |clients: [&str; 2], server: &str| {
        let servers =
            Servers { versions: [("s".into(), server.into())].into(), ..Servers::default() };
        let fleet = Fleet::new(clients.map(|it| node("n", it, vec![])).into(), Some(Ok(servers)));
        (fleet.findings.first().map(|it| it.severity), fleet.verdict())
    };
    assert_eq!(skew(["1.9.7", "1.9.7+ent"], "1.9.7"), (None, Verdict::Healthy));
    assert_eq!(skew(["1.9.7", "1.10.1"], "1.10.0"), (Some(Severity::Info), Verdict::Healthy));
    assert_eq!(skew(["1.9.7", "1.10.1"], "1.9.7"), (Some(Severity::Warning), Verdict::Warnings));
}

#[test]
fn a_run_stands_as_its_agent_sees_it() {
    let mut stage = Stage::new();
    stage.run(20);
    stage.task_variables(21);
    let standing = |stage: &Stage| instances(&stage.report().analysis)[0].standing;
    assert_eq!(standing(&stage), Standing::Wanted);
    stage.allocation().desired_status = DesiredStatus::Stop;
    assert_eq!(standing(&stage), Standing::Stopping);
    stage.allocation().client_status = ClientStatus::Lost;
    stage.kill(20);
    assert_eq!(standing(&stage), Standing::Stray);
}

#[test]
fn only_a_whole_report_of_the_right_node_makes_it_healthy() {
    let status = |key: &str, value| {
        let mut report = json!({
            "schema": 1, "complete": true, "unchecked": [], "findings": [], "instances": [],
        });
        report[key] = value;
        let node = NodeResult { node_id: Some("ours".into()), ..NodeResult::default() };
        NodeReport::parse(report.to_string().as_bytes()).map(|it| node.reporting(it).status)
    };
    assert_eq!(status("later-key", json!(1)), Ok(Status::Healthy));
    let novel = json!([{"id": "x", "code": "later-code", "severity": "critical", "summary": ""}]);
    assert_eq!(status("findings", novel), Ok(Status::Critical));
    let other = json!({"node_id": "theirs", "host": "", "local": true});
    for (key, value) in [("complete", json!(false)), ("findings", json!(null)), ("agent", other)] {
        assert_eq!(status(key, value), Ok(Status::Unchecked), "{key}");
    }
    assert!(status("schema", json!(2)).is_err());
    assert_eq!(Fleet::new(vec![], None).verdict(), Verdict::Incomplete);
}
