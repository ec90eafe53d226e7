//! Replays of `fixtures/snapshots`, which real Nomad runs recorded.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Finished, Lab, isolated};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/snapshots");

fn fixture(name: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{name}.json"))
}

fn from(name: &str) -> String {
    format!("--from={}", fixture(name).display())
}

#[test]
fn every_recorded_fault_replays_to_its_findings() {
    let duplicate = ["duplicate", "orphan", "dead-executor"];
    let recorded: [(_, _, &[_]); 6] = [
        ("healthy", 0, &[]),
        ("dead-executor", 2, &duplicate),
        ("dead-executor-rootless", 2, &duplicate),
        ("frozen-executor", 2, &["dead-executor", "stuck-pending"]),
        ("left-over-daemons", 2, &["orphan", "orphan"]),
        ("lost-state", 2, &["unmanaged", "missing-process", "leaked-helper", "leaked-helper"]),
    ];
    isolated(|lab| {
        for version in ["1.6.3", "1.11.3"] {
            for (name, exit, codes) in recorded {
                let doctor =
                    lab.doctor_with(&[&from(&format!("{name}-{version}")), "--pending-after=0s"]);
                assert_eq!((doctor.exit, &*doctor.codes()), (exit, codes), "{name} on {version}");
            }
        }
    });
}

#[test]
fn finished_allocations_that_were_restored_are_over_count() {
    isolated(|lab| {
        let doctor = lab.doctor_with(&[&from("over-count-edited")]);
        assert_eq!((doctor.exit, doctor.codes()), (1, vec!["over-count"]));
        let finding = doctor.finding("over-count");
        assert_eq!(finding["summary"], "web.main has 2 instances for a count of 1");
        assert_eq!(finding["cause"], "the agent restored 1 finished allocation");
        assert_eq!(doctor.pids("over-count").len(), 4, "its three processes, and `alloc exec`");
    });
}

#[test]
fn an_allocation_behind_a_finished_predecessor_names_it() {
    isolated(|lab| {
        let doctor = lab.doctor_with(&[&from("stuck-predecessor-edited")]);
        assert_eq!((doctor.exit, doctor.codes()), (1, vec!["stuck-pending"]));
        let finding = doctor.finding("stuck-pending");
        assert!(
            finding["summary"].as_str().unwrap().contains("pending for 3h00m, behind allocation")
        );
        assert_eq!(finding["cause"], "the agent missed the end of its predecessor");
    });
}

#[test]
fn what_people_and_monitors_read_stays_as_it_is() {
    isolated(|lab| {
        let from = from("dead-executor-1.11.3");
        let commands = [
            &["doctor"][..],
            &["doctor", "--format=nagios"],
            &["doctor", "--format=prometheus"],
            &["doctor", "--ignore=duplicate,dead-executor:web,orphan:other"],
            &["alloc", "status"],
            &["alloc", "status", "web"],
        ];
        let shown = commands.map(|words| {
            let mut command = lab.opsctl_command(&[words, &[&from]].concat());
            let finished = Finished::of(command.env_remove("OPSCTL_ENGINE"));
            format!(
                "$ opsctl {}\n{}(exit {})\n",
                words.join(" "),
                finished.stdout,
                finished.code.unwrap()
            )
        });
        insta::assert_snapshot!("reports", shown.join("\n"));
    });
}

pub fn assert_fits(schema: &str, document: &Value) {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("urn:opsctl", include_str!("../../docs/schema.json").parse().unwrap())
        .unwrap();
    let index = compiler.compile(&format!("urn:opsctl#/$defs/{schema}"), &mut schemas).unwrap();
    schemas.validate(document, index).unwrap_or_else(|error| panic!("{error:#}\n{document:#}"));
    assert!(schemas.validate(&json!({"schema": 1}), index).is_err());
}

#[test]
fn the_documents_fit_their_schema_also_on_failure() {
    isolated(|lab| {
        for name in ["dead-executor-1.11.3", "lost-state-1.6.3", "absent"] {
            let json =
                |words: &[&str]| lab.opsctl(&[words, &["--json", &from(name)]].concat()).json();
            let doctor = json(&["doctor"]);
            assert_fits("doctor", &doctor);
            assert_fits("alloc-status", &json(&["alloc", "status"]));
            if let Some(pid) = doctor["findings"][0]["pids"][0].as_u64() {
                assert_fits("explain", &json(&["explain", "--pid", &pid.to_string()]));
            }
        }
        assert_fits(
            "envelope",
            &lab.opsctl(&["doctor", "--json", "--no-such-flag"]).exits(64).json(),
        );
        let agent = crate::agent::harness::Agent::start(lab);
        for flag in ["--dry-run", "--yes", "--read-only"] {
            assert_fits("action", &agent.lab.opsctl(&["drain", "--json", flag]).json());
        }
    });
}

#[track_caller]
fn assert_refused(lab: &Lab, content: impl AsRef<[u8]>, why: &str) {
    lab.write("bad.json", content);
    lab.opsctl(&["doctor", "--from=bad.json"]).exits(64).says("bad.json").says(why);
}

#[test]
fn a_damaged_or_foreign_snapshot_is_refused_and_a_resaved_one_is_read() {
    isolated(|lab| {
        let whole = fs::read_to_string(fixture("dead-executor-1.6.3")).unwrap();
        assert_refused(lab, &whole[..whole.len() / 2], "cut short");
        assert_refused(lab, "", "cut short");
        assert_refused(lab, r#"{"Job": {}}"#, "not an opsctl snapshot");
        assert_refused(lab, b"\x1f\x8b\x08\x00\xff", "not an opsctl snapshot");
        assert_refused(lab, r#"{"opsctl_snapshot": 2}"#, "upgrade opsctl");
        fs::File::create(lab.dir().join("huge.json")).unwrap().set_len(1 << 40).unwrap();
        lab.opsctl(&["doctor", "--from=huge.json"]).exits(64).says("at most 256 MiB");

        let utf16: Vec<_> =
            format!("\u{feff}{whole}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        lab.write("resaved.json", utf16);
        assert_eq!(
            lab.doctor_with(&["--from=resaved.json"]).document,
            lab.doctor_with(&[&from("dead-executor-1.6.3")]).document
        );
    });
}

#[test]
fn the_manual_has_every_code_as_the_catalogue_words_it() {
    for code in opsctl::model::Code::ALL {
        let row = format!("| `{code}` | {} |", code.meaning());
        assert!(include_str!("../../docs/diagnosis.md").contains(&row), "{row}");
    }
}
