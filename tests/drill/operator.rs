//! Runs opsctl as an operator would, and reads what it says.

use std::fs::File;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::judge::PENDING_AFTER;
use super::node::within;
use crate::support::Lab;

/// Far longer than any kill timeout of the drill.
const TIME_LIMIT: u64 = 60;

pub struct Output {
    /// `None`: it had to be killed, or a signal ended it.
    pub exit: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Calls `meanwhile` a few times a second while the command runs.
pub fn opsctl(lab: &Lab, arguments: &[String], mut meanwhile: impl FnMut()) -> Output {
    let file = |name| File::create(lab.dir().join(name)).unwrap();
    let mut command = lab.opsctl_command(&[]);
    let mut child =
        command.args(arguments).stdout(file("out")).stderr(file("err")).spawn().unwrap();
    let mut called = Instant::now();
    within(TIME_LIMIT, || {
        if called.elapsed() > Duration::from_millis(400) {
            meanwhile();
            called = Instant::now();
        }
        child.try_wait().unwrap().is_some()
    });
    child.kill().unwrap();
    Output { exit: child.wait().unwrap().code(), stdout: lab.read("out"), stderr: lab.read("err") }
}

pub fn doctor_arguments() -> Vec<String> {
    let pending_after = format!("--pending-after={}s", PENDING_AFTER.as_secs());
    vec!["doctor".to_owned(), "--json".to_owned(), pending_after]
}

pub struct Finding {
    pub id: String,
    /// Its code, job and task, which stay the same when an allocation is replaced.
    pub subject: String,
    pub is_information: bool,
    /// The arguments of the command that it suggests.
    pub next: Vec<String>,
}

/// What a finding's `next` promises.
pub enum Promise {
    /// The finding goes away.
    Cure,
    /// It shows something to a person, and changes nothing.
    Advice,
}

impl Finding {
    pub fn all_in(report: &Value) -> Vec<Self> {
        let read = |finding: &Value| Self {
            id: finding["id"].as_str().unwrap().to_owned(),
            subject: format!("{} of {} {}", finding["code"], finding["job"], finding["task"]),
            is_information: finding["severity"] == "info",
            next: (finding["next"].as_array().unwrap().iter().skip(1))
                .map(|word| word.as_str().unwrap().to_owned())
                .collect(),
        };
        report["findings"].as_array().into_iter().flatten().map(read).collect()
    }

    /// `None` for a command that the drill does not know.
    pub fn promise(&self) -> Option<Promise> {
        match self.next.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["reap" | "adopt" | "drain", ..]
            | ["alloc", "stop" | "restart", ..]
            | ["job", "stop", ..] => Some(Promise::Cure),
            ["explain" | "doctor", ..]
            | ["alloc", "status" | "logs", ..]
            | ["job", "status", ..] => Some(Promise::Advice),
            _ => None,
        }
    }
}
