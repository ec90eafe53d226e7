//! What the agent makes of its data folder, whatever has happened to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use opsctl::model::Signal;
use serde_json::{Value, json};

use super::harness::{Agent, alive, batch, family, kill, mount_disk, service, wait_gone};
use crate::support::{Lab, isolated, isolated_as_root, wait_until};

const UNTIL_TOLD: &str =
    r#"echo >>"$HOME/$NOMAD_JOB_ID"; until [ -e "$HOME/go" ]; do sleep 0.02; done"#;

#[test]
fn batch_work_that_ends_while_the_agent_is_down_is_not_run_again() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&batch("seen", UNTIL_TOLD));
        let seen = agent.only_run();
        agent.run(&batch("unseen", UNTIL_TOLD));
        let unseen = agent.wait_supervised(2).into_iter().find(|run| run.id != seen.id).unwrap();
        kill(&[agent.process, unseen.executor.unwrap()]);
        lab.write("go", "");
        wait_gone(&[seen.executor.unwrap()]);
        wait_until("the orphan to be collected", || {
            opsctl::os::process(unseen.main.unwrap().pid).unwrap().is_none()
        });

        agent.revive();
        assert_eq!(
            [agent.wait_finished("seen"), agent.wait_finished("unseen")],
            [["complete"], ["failed"]]
        );
        assert!(agent.events("unseen").contains("unknown exit status"));
        agent.restart();
        agent.run(&batch("seen", UNTIL_TOLD));
        assert_eq!((agent.runs(), lab.read("seen") + &lab.read("unseen")), (vec![], "\n\n".into()));
    });
}

#[test]
fn a_damaged_state_is_kept_aside_and_what_runs_is_found_again() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let path = agent.data.join("state.jsonl");
        let empty = fs::read(&path).unwrap();
        agent.run(&family("adopt"));
        agent.run(&batch("done", r#"echo >>"$HOME/done""#));
        agent.wait_finished("done");
        let (first, run, node) = (agent.family(0), agent.only_run(), agent.node_id());

        type Damage<'a> = &'a dyn Fn(Vec<u8>) -> Option<Vec<u8>>;
        let truncated = |bytes: Vec<u8>| Some(bytes[..bytes.len() / 2].to_vec());
        let damages: [Damage; 4] =
            [&truncated, &|it| Some(vec![0; it.len()]), &|_| Some(empty.clone()), &|_| None];
        for (number, damage) in (1..).zip(damages) {
            agent.end(Signal::Kill);
            let damaged = damage(fs::read(&path).unwrap());
            damaged
                .as_ref()
                .map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it))
                .unwrap();
            agent.revive();
            assert_eq!(fs::read(path.with_extension(format!("damaged-{number}"))).ok(), damaged);
            assert_eq!((agent.only_run(), agent.node_id()), (run.clone(), node.clone()));
        }

        let report = agent.lab.opsctl(&["doctor"]).exits(1);
        report.says("starts and restarts nothing for job family");

        kill(&first[..1]);
        wait_until("the refusal to start", || {
            agent.waiting("family").contains("state was damaged")
        });
        assert_eq!((alive(&first), agent.runs()), (0, vec![]));
        agent.run(&family("adopt"));
        agent.family(1);
        agent.lab.diagnosed(&[]);
        assert_eq!((lab.read("overlaps"), lab.read("done")), (String::new(), "\n".into()));
    });
}

#[test]
fn a_run_whose_folder_and_executor_are_gone_is_still_not_started_twice() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let first = agent.family(0);
        kill(&[agent.process, agent.only_run().executor.unwrap()]);
        fs::remove_dir_all(agent.data.join("runs")).unwrap();
        agent.revive();
        assert_eq!(agent.only_run().main, Some(first[0]));
        agent.stop("family");
        assert_eq!((alive(&first), agent.families().len()), (0, 1));
    });
}

#[test]
fn on_a_full_disk_requests_are_refused_and_tasks_stay_supervised() {
    isolated_as_root(|lab| {
        mount_disk(lab, "size=1m");
        let mut agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let (first, run) = (agent.family(0), agent.only_run());
        fs::write(agent.data.join("filler"), vec![1; 1 << 20]).unwrap_err();

        let large = service("large", &format!("exec sleep 1000 #{}", "x".repeat(5000)));
        let (status, why) = agent.try_call("PUT", "jobs", &json!({ "Job": large })).unwrap();
        assert!(status == 503 && why.contains("No space left"), "{status} {why}");
        kill(&[run.executor.unwrap()]);
        assert_eq!(agent.only_run().main, run.main);
        agent.restart();
        assert_eq!(agent.only_run().main, run.main);
        kill(&first[..1]);
        wait_gone(&first);

        fs::remove_file(agent.data.join("filler")).unwrap();
        agent.family(1);
        agent.restart();
        assert_eq!(agent.get("jobs").as_array().unwrap().len(), 1);
        assert!(lab.read("overlaps").is_empty() && !agent.log().contains("cannot be trusted"));
    });
}

#[test]
fn a_folder_that_is_in_use_exposed_or_of_a_later_version_is_refused() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let second = || lab.opsctl(&["agent", "--data-dir", "data"]).exits(4);
        second().says("another agent is using");
        agent.get("agent/self");
        agent.end(Signal::Int);

        lab.write("data/state.jsonl", "{\"format\":2}\n");
        second().says("state format 2");
        fs::set_permissions(&agent.data, fs::Permissions::from_mode(0o777)).unwrap();
        second().says("anyone can write");
    });
}

#[test]
fn the_socket_is_private_may_have_a_long_path_and_comes_back_when_deleted() {
    isolated(|lab| {
        let agent = Agent::start_in(lab, lab.dir().join("long ".repeat(40)).join("data"), &[]);
        let socket = agent.data.join("agent.sock");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        fs::remove_file(&socket).unwrap();
        wait_until("the socket", || agent.try_call("GET", "jobs", &Value::Null).is_ok());
        agent.run(&batch("work", "true"));
        assert_eq!(agent.wait_finished("work"), ["complete"]);
    });
}

#[test]
fn a_purged_job_leaves_no_folder() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let first = agent.family(0);
        agent.call("DELETE", "job/family?purge=true", Value::Null);
        assert_eq!(agent.get("jobs"), json!([]));
        let is_empty = |name| fs::read_dir(agent.data.join(name)).unwrap().count() == 0;
        wait_until("the folders to go", || is_empty("alloc") && is_empty("runs"));
        assert_eq!(alive(&first), 0);
    });
}

#[test]
fn the_agent_reports_to_systemd_to_prometheus_and_to_a_json_log() {
    isolated(|lab| {
        let systemd = UnixDatagram::bind(lab.dir().join("notify")).unwrap();
        let lab = lab.with("NOTIFY_SOCKET", lab.dir().join("notify").display());
        let agent = Agent::start_with(&lab, &["--json"]);
        let mut message = [0; 7];
        systemd.recv(&mut message).unwrap();
        assert_eq!(&message, b"READY=1");

        agent.run(&service("web", "exec sleep 1000"));
        kill(&[agent.only_run().executor.unwrap()]);
        let run = agent.only_run();
        let metrics = agent.try_call("GET", "metrics", &Value::Null).unwrap().1;
        for line in [
            r#"opsctl_agent_allocations{namespace="default",job="web",job_id="web",status="running"} 1"#,
            r#"opsctl_agent_runs{standing="supervised"} 1"#,
            "opsctl_agent_executors_lost_total 1",
            "opsctl_agent_restarts_total 0",
        ] {
            assert!(metrics.lines().any(|found| found == line), "no {line} in\n{metrics}");
        }
        agent.end(Signal::Term);
        let log: Vec<Value> =
            agent.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let lost = log.iter().find(|line| line["message"] == "Executor Lost").unwrap();
        assert_eq!((&lost["level"], &lost["alloc"]), (&json!("WARN"), &json!(run.alloc_id)));
    });
}

/// A copy of a data folder that an earlier version left on another boot.
fn unpack(lab: &Lab, fixture: &str) {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/state").join(fixture);
    let script = r#"cp -R "$0" data && chmod -R go-w data && sed -i "s|/var/lib/opsctl|$PWD/data|g" data/runs/*/*/*/spec.json"#;
    assert!(lab.command("sh").args(["-c", script]).arg(from).status().unwrap().success());
}

#[test]
fn a_data_folder_of_format_1_opens_with_all_that_it_held() {
    isolated(|lab| {
        unpack(lab, "1");
        let agent = Agent::start(lab);
        agent.wait_supervised(3);
        for (job, statuses) in [
            ("web", &["complete", "complete", "running", "running"][..]),
            ("held", &["running"]),
            ("stopped", &["complete"]),
            ("done", &["complete"]),
            ("done-meanwhile", &["complete"]),
            ("interrupted", &["failed"]),
        ] {
            assert_eq!(agent.statuses(job), statuses, "{job}");
        }
        assert_eq!(agent.get("job/web")["Version"], 1);
        assert!(agent.events("interrupted").contains("Ended by a reboot"));
        let held = agent.allocations("held")[0]["ID"].as_str().unwrap().to_owned();
        wait_until("the log", || agent.stdout(&held) == "up\nunattended\nup\n");
        assert!(!agent.log().contains("cannot be trusted"));
    });
}

#[test]
fn the_run_folders_of_format_1_are_enough_to_find_their_jobs() {
    isolated(|lab| {
        unpack(lab, "1");
        fs::remove_file(lab.dir().join("data/state.jsonl")).unwrap();
        let agent = Agent::start(lab);
        assert_eq!(agent.statuses("web"), ["pending"; 2]);
        assert_eq!(
            (agent.statuses("done-meanwhile"), agent.runs()),
            (vec!["complete".into()], vec![])
        );
    });
}
