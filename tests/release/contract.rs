//! A contract is a list of facts that were true of the release, grouped into named cases.
//!
//! A test collects the same facts from the current build. It may find more, but never fewer.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use super::{fixture, record};
use crate::support::Lab;

/// The keys whose values scripts branch on. For other keys only the type is a fact.
const ENUMERATED: &str = "schema format event changed dry_run complete outcome ending kind code \
                          severity nodes[].status verdict fate role signal level standing";

/// Lists that may be empty on another host or in a later release.
const OPTIONAL_LISTS: &str = "DiskStats unchecked left_alone follows notes";

#[derive(Default)]
pub struct Contract {
    pub cases: BTreeMap<String, BTreeSet<String>>,
}

impl Contract {
    pub fn released(file: &str) -> Self {
        Self::parse(&fs::read_to_string(fixture(file)).unwrap())
    }

    fn parse(text: &str) -> Self {
        let (mut contract, mut case) = (Self::default(), "");
        for line in text.lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix("# ") {
                Some(name) => case = name,
                None => contract.add(case, line),
            }
        }
        contract
    }

    pub fn add(&mut self, case: &str, fact: impl Into<String>) {
        self.cases.entry(case.to_owned()).or_default().insert(fact.into());
    }

    /// Adds `.path.to[].key TYPE` for each value in a JSON document.
    pub fn add_json(&mut self, case: &str, document: &Value) {
        self.add_value(case, "", document);
    }

    fn add_value(&mut self, case: &str, path: &str, value: &Value) {
        let is_among = |keys: &str| keys.split(' ').any(|key| path.ends_with(&format!(".{key}")));
        let kind = match value {
            // A null may get a value in a later release, except where it means success.
            Value::Null if !is_among("error") => return self.add(case, path),
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) if is_among(OPTIONAL_LISTS) => "array",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_value(case, &format!("{path}[]"), item));
                "array"
            }
            Value::Object(entries) => {
                for (key, entry) in entries {
                    // A map may have PIDs as its keys.
                    let key = if key.parse::<u32>().is_ok() { "*" } else { key };
                    self.add_value(case, &format!("{path}.{key}"), entry);
                }
                "object"
            }
        };
        let path = if path.is_empty() { "." } else { path };
        match is_among(ENUMERATED) && !value.is_array() && !value.is_object() && !value.is_null() {
            true => self.add(case, format!("{path} {kind} {value}")),
            false => self.add(case, format!("{path} {kind}")),
        }
    }

    /// Adds the type of each metric in Prometheus's text format, and the names of its labels.
    pub fn add_metrics(&mut self, case: &str, text: &str) {
        let label = regex_lite::Regex::new(r#"(\w+)="((?:[^"\\]|\\.)*)""#).unwrap();
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("# HELP")) {
            if let Some(declared) = line.strip_prefix("# TYPE ") {
                self.add(case, declared);
                continue;
            }
            let name = line.split(['{', ' ']).next().unwrap();
            self.add(case, format!("{name} sample"));
            for [key, value] in label.captures_iter(line).map(|found| found.extract().1) {
                match ["code", "severity", "kind", "status", "standing"].contains(&key) {
                    true => self.add(case, format!("{name} label {key} {value}")),
                    false => self.add(case, format!("{name} label {key}")),
                }
            }
        }
    }

    /// The facts of this contract that `current` lacks.
    fn broken_by(&self, current: &Self) -> Vec<String> {
        let mut broken = Vec::new();
        for (case, facts) in &self.cases {
            let found = || current.cases.get(case).into_iter().flatten();
            let about = |subject: &str| {
                found().filter(|it| it.split(' ').next() == Some(subject)).collect::<Vec<_>>()
            };
            for fact in facts {
                let now = about(fact.split(' ').next().unwrap());
                // A fact of one word says only that the key exists.
                if !now.iter().any(|it| *it == fact || !fact.contains(' ')) {
                    let now = if now.len() == 1 { now[0] } else { "missing" };
                    broken.push(format!("{case}: released `{fact}`, now `{now}`"));
                }
            }
        }
        broken
    }

    /// Fails unless every released fact in `file` is among these. While recording, writes the file.
    #[track_caller]
    pub fn check(&self, file: &str) {
        if record::program().is_some() {
            return record::write(file, self.text());
        }
        Self::released(file).assert_kept_by(self);
    }

    #[track_caller]
    pub fn assert_kept_by(&self, current: &Self) {
        assert!(!self.cases.is_empty(), "the contract is empty");
        let broken = self.broken_by(current);
        assert!(broken.is_empty(), "this breaks the release:\n{}", broken.join("\n"));
    }

    fn text(&self) -> String {
        let case = |(name, facts): (&String, &BTreeSet<String>)| {
            facts.iter().fold(format!("# {name}\n"), |text, fact| text + fact + "\n")
        };
        self.cases.iter().map(case).collect::<Vec<_>>().join("\n")
    }

    /// Runs `opsctl --json WORDS`, and adds its exit code and its document.
    #[track_caller]
    pub fn run(&mut self, case: &str, lab: &Lab, words: &str) -> Value {
        assert!(!self.cases.contains_key(case), "two cases are named {case}");
        let finished =
            lab.opsctl(&["--json"].into_iter().chain(words.split(' ')).collect::<Vec<_>>());
        let document = finished.json();
        println!("{case}: exit {:?}, error {}", finished.code, document["error"]);
        self.add(case, format!("exit {}", finished.code.unwrap()));
        self.add_json(case, &document);
        document
    }
}

#[test]
fn a_contract_allows_new_keys_and_nothing_else() {
    let of = |json: &str| {
        let mut contract = Contract::default();
        contract.add_json("case", &json.parse().unwrap());
        contract
    };
    let json = r#"{"changed": true, "error": null, "job": null, "tasks": [{"pid": 1}]}"#;
    let released = Contract::parse(&of(json).text());
    let breaks = |old, new| released.broken_by(&of(&json.replace(old, new))).len();
    assert_eq!(breaks(r#""pid": 1"#, r#""pid": 2, "new": 3"#), 0);
    assert_eq!(breaks(r#""job": null"#, r#""job": {"id": "web"}"#), 0);
    for (old, new) in [
        (r#""job""#, r#""jobs""#),
        (r#""pid": 1"#, r#""pid": "1""#),
        (r#""pid": 1"#, r#""pid": null"#),
        (r#""error": null"#, r#""error": {}"#),
        ("true", "false"),
    ] {
        assert_eq!(breaks(old, new), 1, "{old} became {new}");
    }
    assert!(!released.broken_by(&Contract::default()).is_empty());
}
