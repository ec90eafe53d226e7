//! On real Nomad.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use opsctl::fleet::JOB_ID;
use opsctl::model::Signal;
use serde_json::{Value, json};

use super::{assert_reason, node, statuses};
use crate::support::{
    Finished, Lab, Nomad, NomadOptions, Task, alone, eventually, is_alive, pids, signal,
    wait_until, with_nomad,
};

/// The block of docs/fleet.md that starts with this comment, so that the manual is what is tested.
fn documented(comment: &str) -> &'static str {
    let page = include_str!("../../docs/fleet.md");
    page[page.find(comment).unwrap()..].split("```").next().unwrap()
}

fn fleet_doctor(lab: &Lab, flags: &[&str]) -> Finished {
    let program = lab.program().to_str().unwrap();
    lab.opsctl(&[&["fleet", "doctor", "--json", "--program", program], flags].concat())
}

fn has_job(nomad: &Nomad) -> bool {
    nomad.server.api("jobs").as_array().unwrap().iter().any(|job| job["ID"] == JOB_ID)
}

#[test]
fn of_three_clients_behind_acls_one_has_an_orphan_and_one_is_stopped() {
    alone();
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { acls: true, ..NomadOptions::default() });
        let task = Task::family(lab, "web");
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        let [_calm, stopped] = ["calm", "stopped"].map(|name| nomad.add_client(name));
        let admin = |words: &str| nomad.server.cli(&words.split(' ').collect::<Vec<_>>()).exits(0);
        for name in ["operator", "job"] {
            lab.write(&format!("{name}.hcl"), documented(&format!("# {name}.hcl")));
        }
        admin("acl policy apply operator operator.hcl");
        let token = admin("acl token create -policy operator -json").json()["SecretID"].clone();
        let token = token.as_str().unwrap();
        let operator = &nomad.server.lab.with("NOMAD_TOKEN", token);

        let shown = fleet_doctor(operator, &[]).exits(4).says("sysbatch");
        assert!(!shown.stdout.contains(token) && !shown.stderr.contains(token));
        assert!(shown.stderr.contains(" doctor --json ") && !shown.stderr.contains("TaskGroups"));
        operator.opsctl(&["fleet", "doctor", "--dry-run"]).exits(0).says("TaskGroups");
        assert_eq!(fleet_doctor(operator, &["--dry-run"]).exits(0).json()["job"]["ID"], JOB_ID);
        fleet_doctor(operator, &["--yes", "--read-only"]).exits(4);
        assert!(!has_job(&nomad));
        let blind = fleet_doctor(operator, &["--yes"]).exits(3).json();
        assert_reason(&blind, "calm", "Permission denied");

        admin(&format!("acl policy apply -namespace default -job {JOB_ID} fleet-doctor job.hcl"));
        fleet_doctor(operator, &["--yes"]).exits(0);

        old.kill_executor();
        let new = task.run(2);
        stopped.stop(Signal::Kill);
        let found = fleet_doctor(operator, &["--yes"]).exits(2).json();
        let expected = json!({"client": "critical", "stopped": "unchecked", "calm": "healthy"});
        assert_eq!(statuses(&found), expected, "{found:#}");
        assert_reason(&found, "stopped", "down");
        assert_eq!([&found["nodes"][0]["name"], &found["nodes"][1]["name"]], ["client", "stopped"]);
        let findings = node(&found, "client")["findings"].as_array().unwrap().iter();
        let orphans: Vec<_> = findings.filter(|finding| finding["code"] == "orphan").collect();
        assert_eq!(orphans.len(), 1);
        assert_eq!(pids(orphans[0]["pids"].as_array().unwrap()), old.pids());
        assert_eq!((&found["complete"], &found["findings"]), (&json!(false), &json!([])));
        assert!(!has_job(&nomad) && old.is_whole() && new.is_whole());
    });
}

#[test]
fn a_node_that_cannot_report_is_unchecked_and_the_job_never_stays() {
    with_nomad(|lab| {
        let client = "client {\n node_class = \"db\"\n}";
        let nomad =
            Nomad::start_with(lab, NomadOptions { client, tls: true, ..Default::default() });
        let server = &nomad.server.lab;
        let chosen = ["--yes", "--class", "db,web", "--datacenter", "dc1", "--pool", "default"];
        assert_eq!(statuses(&fleet_doctor(server, &chosen).exits(0).json())["client"], "healthy");
        fleet_doctor(server, &["--yes", "--class", "web"]).exits(64);

        let with = |program: &str, flags: &[&str]| {
            let words = ["fleet", "doctor", "--json", "--yes", "--program", program];
            server.opsctl_command(&[&words, flags].concat())
        };
        let absent = Finished::of(&mut with("/no/opsctl", &[])).exits(3).json();
        assert_reason(&absent, "client", "did not start");
        let mute = Finished::of(&mut with("/bin/true", &[])).exits(3).json();
        assert_reason(&mute, "client", "empty");

        let slow = lab
            .write("slow", format!("#!/bin/sh\n: >{}/began\nexec sleep 1000", lab.dir().display()));
        fs::set_permissions(&slow, fs::Permissions::from_mode(0o755)).unwrap();
        let slow = slow.to_str().unwrap();
        let waiting = lab.spawn(&mut with(slow, &[]), "interrupted.json");
        wait_until("the slow node to begin", || lab.dir().join("began").exists());
        fleet_doctor(server, &["--yes"]).exits(4).says("another run");
        assert!(has_job(&nomad));
        signal(&waiting, Signal::Int);
        wait_until("opsctl to end", || !is_alive(&waiting));
        assert_reason(&lab.read("interrupted.json").parse().unwrap(), "client", "interrupted");
        assert!(!has_job(&nomad));

        let late = Finished::of(&mut with(slow, &["--timeout", "1s"])).exits(3).json();
        assert_reason(&late, "client", "no report within 1s");

        // What a run that was killed long ago has left.
        let mut left: Value = late["job"].clone();
        left["Meta"]["expires"] = "2020-01-01T00:00:00Z".into();
        lab.write("left.json", json!({"Job": left}).to_string());
        nomad.server.cli(&["job", "run", "-detach", "-json", "left.json"]).exits(0);
        nomad.client.cli(&["node", "eligibility", "-self", "-disable"]).exits(0);
        assert_reason(&fleet_doctor(server, &["--yes"]).exits(3).json(), "client", "ineligible");
        assert!(!has_job(&nomad));
    });
}

#[test]
fn saved_reports_show_one_instance_alive_on_two_nodes() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let task = Task::plain(lab, "db");
        nomad.submit(&task.hcl());
        let old = task.run(1);
        let allocation = nomad.client.wait_until_running(1).remove(0);
        let other = nomad.add_client("other");

        // The agent loses its state, so the run outlives the stop of its allocation.
        nomad.client.cli(&["node", "eligibility", "-self", "-disable"]).exits(0);
        nomad.client.stop(Signal::Kill);
        fs::remove_file(nomad.client.data_dir().join("client/state.db")).unwrap();
        nomad.client.resume();
        nomad
            .server
            .cli(&["alloc", "stop", "-detach", allocation["ID"].as_str().unwrap()])
            .exits(0);
        task.run(2);
        other.wait_until_running(1);
        assert!(old.is_whole());

        let merge = |flags: &[&str]| {
            lab.opsctl(&[&["fleet", "doctor", "--from", "reports"], flags].concat())
        };
        lab.write("reports/unreachable.json", "");
        let merged = eventually("the duplicate", || {
            lab.write("reports/a.json", nomad.opsctl(&["doctor", "--json"]).stdout);
            other.lab.opsctl(&["doctor", "--save", "reports/b.json"]).exits(0);
            Some(merge(&["--json"]).json()).filter(|it| it["findings"] != json!([]))
        });
        let expected =
            json!({"client": "critical", "other": "healthy", "unreachable": "unchecked"});
        assert_eq!(statuses(&merged), expected, "{merged:#}");
        assert_eq!(merged["findings"][0]["nodes"], json!(["client", "other"]));
        merge(&[]).exits(2).says("CRITICAL  db.main[0] is alive on 2 nodes");
        assert_reason(&merge(&["--json", "--max-age", "1ms"]).json(), "other", "old");
        lab.opsctl(&["fleet", "doctor", "--from", "client.d"]).exits(64).says("holds no report");
    });
}
