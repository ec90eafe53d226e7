//! Files that the release wrote: snapshots, an audit log and a data folder.

use std::fs;

use serde_json::Value;

use super::contract::Contract;
use super::fixture;
use super::record::subject;
use crate::agent::harness::Agent;
use crate::support::{Finished, Lab, isolated, wait_until};

/// Copies a fixture into the lab, where another user can read it and the test can change it.
fn copy(lab: &Lab, name: &str) {
    Finished::of(lab.command("cp").arg("-R").arg(fixture(name)).arg(".")).exits(0);
    Finished::of(lab.command("chmod").args(["-R", "go-w", name])).exits(0);
}

#[test]
fn released_snapshots_give_the_same_findings_with_the_same_ids() {
    isolated(|lab| {
        copy(lab, "snapshots");
        let (folder, mut contract) = (lab.dir().join("snapshots"), Contract::default());
        let (lab, mut ids) = (&subject(lab), Contract::default());
        for entry in fs::read_dir(&folder).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let from = format!("--from={}", folder.join(&name).display());
            let doctor = lab.doctor_with(&[&from, "--pending-after=0s"]);
            ids.add(&name, format!("exit {}", doctor.exit));
            for finding in doctor.findings() {
                ids.add(&name, format!("{} {}", finding["id"].as_str().unwrap(), finding["pids"]));
            }
            let status = lab.opsctl(&["alloc", "status", "--json", &from]).json();
            for allocation in status["allocations"].as_array().unwrap() {
                let tasks = allocation["tasks"].as_array().unwrap().iter();
                for process in tasks.flat_map(|task| task["processes"].as_array().unwrap()) {
                    ids.add(&name, format!("pid-{} of run {}", process["pid"], process["run"]));
                }
            }
            for entry in doctor.document["unchecked"].as_array().unwrap() {
                contract.add_json("an entry of unchecked", entry);
            }
            contract.add_json("doctor", &doctor.document);
            contract.add_json("alloc status", &status);
            let metrics = lab.opsctl(&["doctor", "--format=prometheus", &from]).stdout;
            contract.add_metrics("doctor --format=prometheus", &metrics);
        }
        let [before, after] =
            ["before-upgrade", "after-upgrade"].map(|it| format!("{}/{it}.json", folder.display()));
        let gate = format!("doctor --from {before} --target-version 1.11.3");
        contract.run("doctor --target-version", lab, &gate);
        contract.run(
            "doctor --baseline",
            lab,
            &format!("doctor --from {after} --baseline {before}"),
        );
        contract.run(
            "fleet doctor --from",
            lab,
            &format!("fleet doctor --from {}", folder.display()),
        );
        contract.cases.extend(ids.cases);
        contract.check("snapshots.txt");
    });
}

#[test]
fn the_released_audit_log_is_understood_and_only_added_to() {
    isolated(|lab| {
        let released = fs::read_to_string(fixture("audit.jsonl")).unwrap();
        let mut records = released.lines().map(|line| line.parse::<Value>().unwrap());
        let reap = records.find(|record| record["plan"]["command"][1] == "reap").unwrap();
        let rerun = ["reap", reap["plan"]["findings"][0].as_str().unwrap(), "--yes"];
        let agent = Agent::start(lab);
        // Only the log tells a finding that has been dealt with from a mistyped one.
        agent.lab.opsctl(&rerun).exits(64);
        copy(lab, "audit.jsonl");
        agent.lab.opsctl(&rerun).exits(0);
        agent.lab.opsctl(&["drain", "--yes"]).exits(0);
        let log = lab.read("audit.jsonl");
        assert!(log.strip_prefix(&released).is_some_and(|added| added.contains("drain")), "{log}");
    });
}

/// The folder was written on another boot, so opening it is like starting after a reboot.
fn unpack_data_folder(lab: &Lab) {
    copy(lab, "data");
    let relocate = r#"sed -i "s|/srv/lab|$PWD|g" data/runs/*/*/*/spec.json"#;
    Finished::of(lab.command("sh").args(["-c", relocate])).exits(0);
}

#[test]
fn the_released_data_folder_opens_with_all_that_it_held() {
    isolated(|lab| {
        unpack_data_folder(lab);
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
            wait_until(job, || agent.statuses(job) == statuses);
        }
        let web = agent.get("job/web");
        assert_eq!((&web["Version"], &web["Meta"]["release"]), (&1.into(), &"two".into()));
        let newest = agent.allocations("web").pop().unwrap();
        wait_until("the variable and the template", || {
            agent.stdout(newest["ID"].as_str().unwrap()) == "hello from a template\n".repeat(2)
        });
        assert!(!agent.log().contains("cannot be trusted"), "{}", agent.log());
    });
}

#[test]
fn the_released_run_folders_are_enough_to_find_their_jobs() {
    isolated(|lab| {
        unpack_data_folder(lab);
        fs::remove_file(lab.dir().join("data/state.jsonl")).unwrap();
        let agent = Agent::start(lab);
        assert_eq!(agent.statuses("web"), ["pending"; 2]);
        assert_eq!(agent.statuses("done-meanwhile"), ["complete"]);
    });
}
