//! Reading what `doctor --json` says.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Finished, Lab, eventually};

#[derive(Debug)]
pub struct Doctor {
    pub exit: i32,
    pub document: Value,
}

impl Lab {
    pub fn doctor(&self) -> Doctor {
        self.doctor_with(&[])
    }

    pub fn doctor_with(&self, flags: &[&str]) -> Doctor {
        let finished = self.opsctl(&[&["doctor", "--json"], flags].concat());
        Doctor { exit: finished.code.unwrap(), document: finished.json() }
    }

    /// Waits until the codes are exactly these: an agent takes its time to react to a fault.
    #[track_caller]
    pub fn diagnosed(&self, codes: &[&str]) -> Doctor {
        self.diagnosed_with(&[], codes)
    }

    #[track_caller]
    pub fn diagnosed_with(&self, flags: &[&str], codes: &[&str]) -> Doctor {
        let mut shown = None;
        eventually(&format!("the findings {codes:?}"), || {
            let doctor = self.doctor_with(flags);
            let seen = Some(doctor.codes().join(" "));
            if doctor.codes().into_iter().collect::<BTreeSet<_>>()
                == codes.iter().copied().collect()
            {
                return Some(doctor);
            }
            if std::mem::replace(&mut shown, seen) != Some(doctor.codes().join(" ")) {
                println!("not yet: {:#}", doctor.document);
            }
            None
        })
    }

    /// Waits for one report that has a finding for each `(code, job)`, and gives them in that order.
    #[track_caller]
    pub fn found<const N: usize>(&self, flags: &[&str], wanted: [(&str, &str); N]) -> [Value; N] {
        let mut shown = None;
        eventually(&format!("the findings {wanted:?}"), || {
            let doctor = self.doctor_with(flags);
            let find = |(code, job): (&str, &str)| {
                let is_it =
                    |it: &&Value| it["code"] == code && it["job"].as_str().unwrap_or("") == job;
                doctor.findings().iter().find(is_it).cloned()
            };
            let found: Option<Vec<_>> = wanted.into_iter().map(find).collect();
            let seen = Some(doctor.codes().join(" "));
            if found.is_none() && std::mem::replace(&mut shown, seen.clone()) != seen {
                println!("not yet: {:#}", doctor.document);
            }
            found?.try_into().ok()
        })
    }

    /// Runs the command that a finding suggests.
    pub fn follow(&self, finding: &Value) -> Finished {
        let words = finding["next"].as_array().unwrap().iter().skip(1);
        let mut words: Vec<_> = words.map(|word| word.as_str().unwrap()).collect();
        let acts = words[0] == "reap" || matches!(words.get(1), Some(&("stop" | "restart")));
        words.extend(acts.then_some("--yes"));
        self.opsctl(&words)
    }

    /// With `OPSCTL_TEST_RECORD` set, saves what is seen now in `fixtures/snapshots`, with this
    /// host's names and folders replaced.
    pub fn record(&self, name: &str, flags: &[&str]) {
        if std::env::var_os("OPSCTL_TEST_RECORD").is_none() {
            return;
        }
        let doctor = self.doctor_with(&[&["--save=recorded.json"], flags].concat());
        let agent = |key: &str| doctor.document["agent"][key].as_str().unwrap();
        let nomad = std::env::var("OPSCTL_TEST_NOMAD").unwrap_or("/usr/bin/nomad".into());
        let text = (self.read("recorded.json"))
            .replace(&nomad, "/usr/bin/nomad")
            .replace(self.program().to_str().unwrap(), "/usr/bin/opsctl")
            .replace(self.dir().to_str().unwrap(), "/srv/lab")
            .replace(
                &format!("\"name\":\"{}\",\"boot\"", agent("host")),
                "\"name\":\"lab\",\"boot\"",
            );
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/snapshots");
        std::fs::write(format!("{folder}/{name}-{}.json", agent("version")), text + "\n").unwrap();
    }

    /// Asserts, with no waiting, that the node is healthy and that all was checked.
    #[track_caller]
    pub fn assert_healthy(&self) {
        let doctor = self.doctor();
        assert_eq!((doctor.exit, doctor.codes()), (0, vec![]), "{:#}", doctor.document);
    }
}

impl Doctor {
    pub fn findings(&self) -> &[Value] {
        self.document["findings"].as_array().unwrap()
    }

    /// Those of the faults: information is left out.
    pub fn codes(&self) -> Vec<&str> {
        let faults = self.findings().iter().filter(|finding| finding["severity"] != "info");
        faults.map(|finding| finding["code"].as_str().unwrap()).collect()
    }

    #[track_caller]
    pub fn finding(&self, code: &str) -> &Value {
        let found = self.findings().iter().find(|finding| finding["code"] == code);
        found.unwrap_or_else(|| panic!("no {code} in {:#}", self.document))
    }

    #[track_caller]
    pub fn id(&self, code: &str) -> &str {
        self.finding(code)["id"].as_str().unwrap()
    }

    /// The arguments of the command that the finding suggests, with `--yes`.
    #[track_caller]
    pub fn next(&self, code: &str) -> Vec<&str> {
        let words = self.finding(code)["next"].as_array().unwrap().iter().skip(1);
        words.map(|word| word.as_str().unwrap()).chain(["--yes"]).collect()
    }

    /// Those of all findings with this code, sorted.
    pub fn pids(&self, code: &str) -> Vec<u64> {
        let findings = self.findings().iter().filter(|finding| finding["code"] == code);
        pids(findings.flat_map(|finding| finding["pids"].as_array().unwrap()))
    }
}

/// Sorted. Each value is a PID, or an object with one.
pub fn pids<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<u64> {
    let mut pids: Vec<_> =
        values.into_iter().map(|it| it.get("pid").unwrap_or(it).as_u64().unwrap()).collect();
    pids.sort_unstable();
    pids
}
