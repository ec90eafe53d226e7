//! One archive of what somebody else needs in order to understand a node.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{deaths, stored};
use crate::diagnose::Report;
use crate::model::text::{printable, size};
use crate::model::{Problem, TaskRef, redact_text};
use crate::os::{self, Folder};

/// Everything is in this folder, so that unpacking scatters nothing.
const FOLDER: &str = "opsctl-bundle";
const SNAPSHOT: &str = "snapshot.json";
const TASK_LIMIT: usize = 20;
const TASK_LOG_BYTES: u64 = 64 << 10;
const LOG_BYTES: u64 = 1 << 20;
pub const WARNING: &str = "Secrets are masked as far as they can be recognised. The logs may hold \
                           more, so read them before you pass this on.";

/// Whatever is added to it is masked.
pub struct Bundle {
    files: Vec<(String, String)>,
    /// One line for each file that it holds or lacks.
    contents: Vec<String>,
    /// Those that opsctl itself was given.
    secrets: Vec<String>,
}

impl Bundle {
    /// With the snapshot, and with the ends of the agent's log and of the logs of the tasks that
    /// have a finding.
    pub fn of(report: &Report, secrets: Vec<String>) -> Self {
        let mut bundle = Self { files: Vec::new(), contents: Vec::new(), secrets };
        let json =
            stored::encode(report.snapshot()).map(|it| String::from_utf8_lossy(&it).into_owned());
        bundle.insert(SNAPSHOT, "what was seen; --from opens it, and this archive too", json);
        bundle.add_log(
            "logs/agent.log",
            "the end of the agent's log",
            deaths::agent_log(report.observation(), LOG_BYTES),
        );
        bundle.add_task_logs(report);
        bundle
    }

    pub fn add_text(&mut self, name: &str, what: &str, text: &str) {
        self.insert(name, what, Ok(redact_text(text)));
    }

    pub fn add_json(&mut self, name: &str, what: &str, document: &impl Serialize) {
        let json = serde_json::to_value(document).map(|it| format!("{:#}\n", masked(it)));
        self.insert(name, what, json.map_err(io::Error::from));
    }

    pub fn add_audit_log(&mut self, name: &str, path: &Path) {
        let end = os::open_without_waiting(path).and_then(|file| os::read_end(file, LOG_BYTES));
        let records = |end: Vec<u8>| {
            let records =
                end.split(|&it| it == b'\n').filter_map(|it| serde_json::from_slice(it).ok());
            records.map(|record| format!("{}\n", masked(record))).collect()
        };
        self.insert(name, "the latest records of the audit log", end.map(records));
    }

    fn add_task_logs(&mut self, report: &Report) {
        let (analysis, mut seen) = (&report.analysis, BTreeSet::new());
        let tasks = report.findings.iter().filter_map(|finding| {
            let alloc = finding.alloc_id.clone()?;
            let all = analysis
                .allocation(&alloc)
                .into_iter()
                .flat_map(|it| &it.tasks)
                .map(|it| it.name.clone());
            let names: Vec<_> = finding.task.clone().map_or_else(|| all.collect(), |it| vec![it]);
            Some(names.into_iter().map(move |name| TaskRef { alloc: alloc.clone(), name }))
        });
        let tasks: Vec<_> = tasks.flatten().filter(|task| seen.insert(task.clone())).collect();
        for task in tasks.iter().take(TASK_LIMIT) {
            let of_runs =
                analysis.attribution.runs_of(task).filter_map(|run| run.alloc_dir.as_ref());
            let folder = analysis.observation.alloc_dirs.iter().chain(of_runs).next();
            for stream in ["stdout", "stderr"] {
                let folder =
                    folder.ok_or(io::Error::other("its folder is not known to be on this host"));
                let log = folder.and_then(|folder| task_log(folder.as_ref(), task, stream));
                let name =
                    format!("logs/{}.{}.{stream}", plain(task.alloc.short()), plain(&task.name));
                self.add_log(&name, "the end of a task's log", log);
            }
        }
        if tasks.len() > TASK_LIMIT {
            self.contents
                .push(format!("left out: the logs of {} further tasks", tasks.len() - TASK_LIMIT));
        }
    }

    fn add_log(&mut self, name: &str, what: &str, log: io::Result<Vec<u8>>) {
        self.insert(name, what, log.map(|it| redact_text(&String::from_utf8_lossy(&it))));
    }

    fn insert(&mut self, name: &str, what: &str, text: io::Result<String>) {
        match text {
            Ok(text) => {
                let text =
                    self.secrets.iter().fold(text, |text, it| text.replace(it, "[redacted]"));
                self.contents.push(format!("{name} ({}): {what}", size(text.len() as u64)));
                self.files.push((name.to_owned(), text));
            }
            Err(error) => {
                self.contents.push(format!("left out: {name}: {}", printable(&error.to_string())))
            }
        }
    }

    pub fn contents(&self) -> &[String] {
        &self.contents
    }

    /// Replaces `path` in one step, with a file that only its owner can read.
    pub fn write(&self, path: &Path) -> Result<(), Problem> {
        stored::write_private(path, self.archive())
    }

    fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        let list =
            ("README.txt".to_owned(), format!("{}\n\n{WARNING}\n", self.contents.join("\n")));
        for (name, text) in [&list].into_iter().chain(&self.files) {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(Timestamp::now().as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish()
    }
}

/// The snapshot in a bundle. No more than `limit` bytes are unpacked.
pub(super) fn snapshot_in(bundle: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let mut archive = tar::Archive::new(GzDecoder::new(bundle).take(limit));
    for entry in archive.entries()? {
        let (mut entry, mut snapshot) = (entry?, Vec::new());
        if entry.path()?.file_name() == Some(SNAPSHOT.as_ref()) {
            return entry.read_to_end(&mut snapshot).map(|_| snapshot);
        }
    }
    Err(io::Error::other(format!("it holds no {SNAPSHOT}")))
}

/// A task can put links in its folder, and so no link is followed.
fn task_log(alloc_dir: &Path, task: &TaskRef, stream: &str) -> io::Result<Vec<u8>> {
    let steps = [&*plain(task.alloc.as_str()), "alloc", "logs"].map(str::to_owned);
    let logs = steps
        .iter()
        .try_fold(Folder::open(alloc_dir)?, |folder, step| folder.child(step.as_ref()))?;
    let prefix = format!("{}.{stream}.", task.name);
    let number = |name: &OsStr| name.to_str()?.strip_prefix(&prefix)?.parse::<u64>().ok();
    let names = std::fs::read_dir(logs.path())?
        .map(|it| Ok(it?.file_name()))
        .collect::<io::Result<Vec<_>>>()?;
    let latest = names.iter().filter(|it| number(it).is_some()).max_by_key(|it| number(it));
    os::read_end(logs.file(latest.ok_or(io::ErrorKind::NotFound)?)?, TASK_LOG_BYTES)
}

/// Others' text, as one step of a path.
fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn masked(value: Value) -> Value {
    match value {
        Value::String(text) => redact_text(&text).into(),
        Value::Array(items) => items.into_iter().map(masked).collect(),
        Value::Object(keys) => keys.into_iter().map(|(key, it)| (key, masked(it))).collect(),
        other => other,
    }
}
