//! Snapshots whose every string tries to steer the terminal, through all that reads `--from`.

use std::collections::BTreeSet;
use std::fs;

use opsctl::diagnose::{Options, Report, diagnose};
use opsctl::model::Snapshot;
use serde_json::{Value, from_value};

use crate::support::{Lab, isolated};
use crate::tui::terminal::Terminal;

const HOSTILE: &str = "\x1b]0;x\x07\u{9b}\r\u{202e}\u{2066}\nFORGED";

fn fixture(name: &str) -> Value {
    let path = format!("{}/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Visits each string with the name of its field, such as `records.id`.
fn visit(value: &mut Value, field: &str, each: &mut impl FnMut(&str, &mut String)) {
    match value {
        Value::String(text) => each(field, text),
        Value::Array(items) => items.iter_mut().for_each(|it| visit(it, field, each)),
        Value::Object(fields) => {
            for (name, it) in fields {
                let is_whole = ["earlier", "latest"].contains(&name.as_str());
                visit(it, &if is_whole { String::new() } else { format!("{field}.{name}") }, each);
            }
        }
        _ => {}
    }
}

fn report(snapshot: &Value) -> Option<Report> {
    let earlier = from_value(snapshot["earlier"].clone()).ok()?;
    let latest = from_value(snapshot["latest"].clone()).ok()?;
    Some(diagnose(Snapshot { earlier, latest }, &Options::default()))
}

/// Adds [`HOSTILE`] to each field in turn, and keeps the change if `is_usable` accepts the report.
fn poisoned(mut snapshot: Value, is_usable: impl Fn(&Report) -> bool) -> Value {
    let mut fields = BTreeSet::new();
    visit(&mut snapshot, "", &mut |field, _| _ = fields.insert(field.to_owned()));
    for wanted in fields {
        let mut changed = snapshot.clone();
        visit(&mut changed, "", &mut |field, text| {
            if field == wanted {
                text.push_str(HOSTILE);
            }
        });
        if report(&changed).is_some_and(|it| is_usable(&it)) {
            snapshot = changed;
        }
    }
    snapshot
}

fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202e}' | '\u{2066}')
}

fn assert_harmless(lab: &Lab, snapshot: &Value) {
    lab.write("fleet/node.json", snapshot.to_string());
    let report = report(snapshot).unwrap();
    let pid = report.analysis.attribution.runs.iter().find_map(|run| run.main);
    let explain = format!("explain --pid={}", pid.map_or(1, |pid| pid.0));
    let mut all = String::new();
    for words in [
        "doctor",
        "doctor --json",
        "doctor --format=nagios",
        "doctor --format=prometheus",
        "doctor --target-version=1.11.3",
        "doctor --target-version=1.11.3 --format=nagios",
        "doctor --baseline=fleet/node.json",
        "alloc status",
        "alloc status -v",
        "alloc status --json",
        "alloc status absent",
        &explain,
        &format!("{explain} --json"),
        "fleet doctor",
        "fleet doctor --json",
    ] {
        let from = if words.starts_with("fleet") { "fleet" } else { "fleet/node.json" };
        let finished = lab.opsctl(&words.split(' ').chain(["--from", from]).collect::<Vec<_>>());
        assert!(matches!(finished.code, Some(0..=3 | 64)), "{words}: {finished:?}");
        let is_forged = |line: &str| line.trim_start().starts_with("FORGED");
        assert!(!finished.stdout.lines().any(is_forged), "{words}: {finished:?}");
        assert!(!finished.stderr.contains("\nFORGED"), "{words}: {finished:?}");
        let shown = finished.stdout + &finished.stderr;
        assert!(!shown.contains(|c| is_obeyed(c) && c != '\n'), "{words}: {shown:?}");
        all += &shown;
    }
    assert!(all.contains(r"\u{1b}]0;x") && all.contains(r"\u001b]0;x"));

    let tui = lab.opsctl_command(&["tui", "--from=fleet/node.json"]);
    let mut screen = Terminal::start(&tui, 200, 50);
    screen.shows(r"\u{1b}").press("\tj\tj\t2345q").ends();
    let drawn = String::from_utf8_lossy(&screen.received);
    assert!(!drawn.contains("\x1b]") && !drawn.contains(|c| is_obeyed(c) && c != '\x1b'));
}

/// With escapes in every field, little is left to report. So a second copy has them only in the
/// fields that leave the runs and the findings as they are.
fn check(lab: &Lab, name: &str) {
    let snapshot = fixture(name);
    let outline = |report: &Report| {
        let codes: Vec<_> = report.findings.iter().map(|it| it.code).collect();
        let runs = report.analysis.attribution.runs.iter();
        (codes, runs.map(|run| (run.main, run.task.is_some())).collect::<Vec<_>>())
    };
    let whole = outline(&report(&snapshot).unwrap());
    assert_harmless(lab, &poisoned(snapshot.clone(), |_| true));
    assert_harmless(lab, &poisoned(snapshot, |report| outline(report) == whole));
}

#[test]
fn nothing_in_a_snapshot_of_nomad_steers_the_terminal() {
    isolated(|lab| check(lab, "snapshots/dead-executor-1.11.3"));
}

#[test]
fn nothing_in_a_snapshot_of_the_embedded_agent_steers_the_terminal() {
    isolated(|lab| check(lab, "released/0.1.0/snapshots/embedded-faults"));
}

#[test]
fn nothing_in_a_snapshot_of_containers_steers_the_terminal() {
    isolated(|lab| check(lab, "snapshots/container-1.11.3"));
}
