use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::model::job::{Group, Task};

const GROUP: &str = "/TaskGroups/0";
const TASK: &str = "/TaskGroups/0/Tasks/0";

/// The smallest job, with members added to the objects that the pointers name.
fn job_with(additions: &[(&str, Value)]) -> Value {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}});
    let mut job = json!({"ID": "j", "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
    for (pointer, members) in additions {
        let object = job.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        object.extend(members.as_object().unwrap().clone());
    }
    job
}

fn only_error(pointer: &str, members: Value) -> JobProblem {
    let rejected =
        decode(&job_with(&[(pointer, members.clone())])).expect_err(&members.to_string());
    assert_eq!(rejected.problems.len(), 1, "{members}: {rejected}");
    rejected.problems[0].clone()
}

#[test]
fn the_smallest_job_gets_the_defaults() {
    let accepted = decode(&job_with(&[])).unwrap();
    let kind = JobKind::Service;
    let group = Group::new("g", kind, vec![Task::new("t", kind, "true", vec![])]);
    assert_eq!(accepted.job, Job::new("j", kind, vec![group]));
    assert_eq!(accepted.warnings, []);
}

#[test]
fn a_policy_changes_only_the_settings_that_it_names() {
    let json = job_with(&[
        ("", json!({"Update": {"MaxParallel": 3}})),
        (GROUP, json!({"RestartPolicy": {"Attempts": 7}, "Update": {"MinHealthyTime": 5}})),
        (TASK, json!({"RestartPolicy": {"Delay": 9}})),
    ]);
    let group = &decode(&json).unwrap().job.groups[0];
    let restart = group.tasks[0].restart;
    assert_eq!((restart.attempts, restart.delay), (7, Duration::from_nanos(9)));
    assert_eq!(restart.interval, Duration::from_mins(30));
    assert_eq!(group.update.max_parallel, 3);
    assert_eq!(group.update.min_healthy_time, Duration::from_nanos(5));
}

#[test]
fn the_innermost_meta_decides_what_follows_the_loss_of_an_executor() {
    let levels = [("", "reap"), (GROUP, "hold"), (TASK, "restart")];
    let additions = levels.map(|(at, policy)| (at, json!({"Meta": {"on_executor_loss": policy}})));
    for (depth, expected) in OnExecutorLoss::ALL.into_iter().enumerate() {
        let job = decode(&job_with(&additions[..depth])).unwrap().job;
        assert_eq!(job.groups[0].tasks[0].on_executor_loss, expected);
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_path() {
    let template =
        |extra: (&str, &str)| json!({"Templates": [{"DestPath": "a", extra.0: extra.1}]});
    let ports = json!([{"Label": "a", "Value": 1}, {"Label": "b", "Value": 1}]);
    for (at, members, path) in [
        ("", json!({"Type": "cron"}), "/Type"),
        ("", json!({"ID": "../x"}), "/ID"),
        ("", json!({"Namespace": "a/b"}), "/Namespace"),
        ("", json!({"ParameterizedJob": {}}), "/ParameterizedJob"),
        ("", json!({"TaskGroups": []}), "/TaskGroups"),
        ("", json!({"Meta": {"on_executor_loss": "x"}}), "/Meta/on_executor_loss"),
        (GROUP, json!({"Count": 1001}), "/Count"),
        (GROUP, json!({"Count": -1}), "/Count"),
        (GROUP, json!({"MaxRunDuration": -5}), "/MaxRunDuration"),
        (
            GROUP,
            json!({"Networks": [{"DynamicPorts": [{"Label": "a", "To": 80000}]}]}),
            "/Networks/0/DynamicPorts/0/To",
        ),
        (GROUP, json!({"Cuont": 2}), "/Cuont"),
        (GROUP, json!({"Update": {"Canary": 1}}), "/Update/Canary"),
        (GROUP, json!({"ReschedulePolicy": {"Attempts": 2}}), "/ReschedulePolicy"),
        (GROUP, json!({"Networks": [{"Mode": "bridge"}]}), "/Networks/0/Mode"),
        (
            GROUP,
            json!({"Networks": [{"ReservedPorts": ports}]}),
            "/Networks/0/ReservedPorts/1/Value",
        ),
        (
            GROUP,
            json!({"Services": [{"Provider": "nomad", "Connect": {"Native": true}}]}),
            "/Services/0/Connect",
        ),
        (GROUP, json!({"Constraints": vec![json!({"LTarget": "a"}); 1001]}), "/Constraints"),
        (TASK, json!({"Name": ".."}), "/Name"),
        (TASK, json!({"Driver": "docker"}), "/Driver"),
        (TASK, json!({"Vault": {"Policies": null}}), "/Vault"),
        (TASK, json!({"Identity": {"Env": true}}), "/Identity"),
        (TASK, json!({"KillSignal": "SIGNOPE"}), "/KillSignal"),
        (TASK, json!({"KillTimeout": "5s"}), "/KillTimeout"),
        (TASK, json!({"Env": {"A=B": "c"}}), "/Env/A=B"),
        (TASK, template(("EmbeddedTmpl", "{{ key }}")), "/Templates/0/EmbeddedTmpl"),
        (TASK, template(("DestPath", "../other/x")), "/Templates/0/DestPath"),
        (TASK, template(("DestPath", "../../x")), "/Templates/0/DestPath"),
        (TASK, template(("DestPath", "${NOMAD_ALLOC_DIR}/../../x")), "/Templates/0/DestPath"),
        (TASK, template(("Perms", "4755")), "/Templates/0/Perms"),
    ] {
        assert_eq!(only_error(at, members).path, format!("{at}{path}"));
    }
}

#[test]
fn a_value_in_quotes_is_told_so() {
    for (at, members) in [(GROUP, json!({"Count": "2"})), (TASK, json!({"Leader": "true"}))] {
        assert!(only_error(at, members).message.ends_with("without quotes"));
    }
}

#[test]
fn a_tasks_network_may_have_no_port_and_a_port_may_map_to_itself() {
    let networks = |network| json!({"Networks": [network]});
    let port = networks(json!({"ReservedPorts": [{"Label": "a", "Value": 80, "To": 80}]}));
    decode(&job_with(&[(TASK, json!({"Resources": networks(json!({"MBits": 1}))}))])).unwrap();
    assert!(only_error(TASK, json!({"Resources": port})).message.contains("move it to the group"));
    let job = decode(&job_with(&[(GROUP, port)])).unwrap().job;
    assert_eq!(job.groups[0].ports[0].fixed, Some(80));
}

#[test]
fn a_message_names_the_task_and_cannot_carry_escapes() {
    let problem = only_error(TASK, json!({"Driver": "\u{1b}[2J"}));
    let expected = r#"group "g", task "t": the embedded agent runs only raw_exec, not "\u{1b}[2J""#;
    assert_eq!(problem.to_string(), expected);
}

#[test]
fn what_only_concerns_a_cluster_is_a_warning() {
    let json = job_with(&[
        ("", json!({"Region": "eu", "Constraints": [{"Operand": "distinct_hosts"}]})),
        (GROUP, json!({"Spreads": [{}], "Services": [{"Name": "web"}]})),
    ]);
    let paths: Vec<_> = decode(&json).unwrap().warnings.into_iter().map(|w| w.path).collect();
    let expected =
        ["/Constraints/0", "/TaskGroups/0/Services/0", "/TaskGroups/0/Spreads", "/Region"];
    assert_eq!(paths, expected);
}

#[test]
fn a_flood_of_warnings_does_not_hide_an_error() {
    let json = job_with(&[
        (TASK, json!({"Services": vec![json!({}); 500]})),
        ("", json!({"ParameterizedJob": {}})),
    ]);
    let rejected = decode(&json).unwrap_err();
    assert_eq!(rejected.errors().count(), 1);
    assert!(rejected.problems.len() < 60);
}

#[test]
fn a_job_survives_encoding() {
    let template =
        json!({"DestPath": "a", "EmbeddedTmpl": "{{{ x", "LeftDelim": "[[", "Perms": "600"});
    let network =
        json!({"DynamicPorts": [{"Label": "a"}], "ReservedPorts": [{"Label": "b", "Value": 80}]});
    for kind in ["service", "batch", "system"] {
        let json = job_with(&[
            ("", json!({"Type": kind, "Meta": {"on_executor_loss": "hold"}})),
            ("", json!({"Constraints": [{"LTarget": "${attr.a}", "Operand": "is_set"}]})),
            (GROUP, json!({"Networks": [network], "ShutdownDelay": 3})),
            (TASK, json!({"Templates": [template], "User": "www", "KillSignal": "sigterm"})),
            (TASK, json!({"Resources": {"MemoryMaxMB": -1}})),
            (TASK, json!({"Config": {"command": "a", "args": [1, ""], "work_dir": "/srv"}})),
        ]);
        let job = decode(&json).unwrap().job;
        let again = decode(&encode(&job)).unwrap();
        assert_eq!((again.job, again.warnings), (job, vec![]));
    }
}

#[test]
fn a_policy_set_in_code_is_encoded_as_meta() {
    let mut job = decode(&job_with(&[])).unwrap().job;
    job.groups[0].tasks[0].on_executor_loss = OnExecutorLoss::Hold;
    let again = decode(&encode(&job)).unwrap().job;
    assert_eq!(again.groups[0].tasks[0].on_executor_loss, OnExecutorLoss::Hold);
}
