//! One test's folder, and the commands that it runs there.

use std::ffi::OsStr;
use std::fs;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use opsctl::model::{Identity, Pid, Signal};
use opsctl::os::{self, Pinned};
use serde_json::Value;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use super::finished::Finished;
use super::wait::eventually;

pub struct Lab {
    dir: PathBuf,
    _removed_at_the_end: tempfile::TempDir,
}

impl Lab {
    pub fn new() -> Self {
        // So that every path in every test has a space, and a letter beyond ASCII.
        let folder = tempfile::Builder::new().prefix("Läb ").tempdir().unwrap();
        Self { dir: os::real_path(folder.path()).unwrap(), _removed_at_the_end: folder }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn data(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub fn socket(&self) -> PathBuf {
        self.data().join("agent.sock")
    }

    /// Empty if the file is not there yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    /// On a console of its own, and with nothing that points at a real agent.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.creation_flags(CREATE_NO_WINDOW).current_dir(&self.dir).stdin(Stdio::null());
        command.env_clear().envs(os::inherited_variables());
        command.env("TEMP", &self.dir).env("TMP", &self.dir).env("LAB", &self.dir);
        command.env("OPSCTL_ADDR", self.socket()).env("OPSCTL_REQUEST_TIMEOUT", "60s");
        command.env("OPSCTL_AUDIT_LOG", self.dir.join("audit.jsonl"));
        command.env("OPSCTL_HISTORY_DIR", self.dir.join("history"));
        command
    }

    /// Runs opsctl to its end.
    pub fn opsctl(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.command(opsctl()).args(arguments))
    }

    /// Starts `command` with its output appended to the file `log`.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Identity {
        let log = fs::File::options().create(true).append(true).open(self.dir.join(log)).unwrap();
        let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let identity = identity_of(Pid(child.id()));
        std::thread::spawn(move || child.wait());
        identity
    }

    /// Waits until `doctor` finds exactly these, and gives its document.
    #[track_caller]
    pub fn diagnosed(&self, codes: &[&str]) -> Value {
        let mut shown = None;
        eventually(&format!("the findings {codes:?}"), || {
            let document = self.opsctl(&["doctor", "--json"]).json();
            let findings = document["findings"].as_array().unwrap().iter();
            let found: Vec<_> =
                findings.map(|it| it["code"].as_str().unwrap().to_owned()).collect();
            if found != codes && shown.replace(found.clone()).is_none_or(|last| last != found) {
                println!("not yet {codes:?}: {document}");
            }
            (found == codes).then_some(document)
        })
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        self.opsctl(&["doctor"]).exits(0).says("healthy");
    }
}

pub fn opsctl() -> PathBuf {
    std::path::absolute(env!("CARGO_BIN_EXE_opsctl")).unwrap()
}

#[track_caller]
pub fn finding<'a>(document: &'a Value, code: &str) -> &'a Value {
    document["findings"].as_array().unwrap().iter().find(|it| it["code"] == code).unwrap()
}

/// Sorted. Each value is a PID, or an object with one.
pub fn pids_in(list: &Value) -> Vec<Pid> {
    let pid = |it: &Value| serde_json::from_value(it.get("pid").unwrap_or(it).clone()).unwrap();
    let mut pids: Vec<_> = list.as_array().unwrap().iter().map(pid).collect();
    pids.sort();
    pids
}

/// Sorted.
pub fn pids_of(processes: &[Identity]) -> Vec<Pid> {
    let mut pids: Vec<_> = processes.iter().map(|process| process.pid).collect();
    pids.sort();
    pids
}

pub fn identity_of(pid: Pid) -> Identity {
    Pinned::open_pid(pid).unwrap().expect("the process is gone").identity()
}

/// How many of them are.
pub fn alive(processes: &[Identity]) -> usize {
    let pinned = processes.iter().filter_map(|process| Pinned::open(process).unwrap());
    pinned.filter(|process| !process.has_exited().unwrap()).count()
}

/// Returns when they have ended.
pub fn kill(processes: &[Identity]) {
    let pinned: Vec<_> = processes.iter().filter_map(|it| Pinned::open(it).unwrap()).collect();
    pinned.iter().for_each(|process| process.signal(Signal::Kill).unwrap());
    assert!(os::wait_for_exits(&pinned, Duration::from_mins(2)).unwrap());
}

/// The live processes with a word on their command line that begins with `start`.
pub fn processes_naming(start: &Path) -> Vec<(Identity, Vec<String>)> {
    let mut table = os::process_table().unwrap();
    table.iter_mut().for_each(|process| os::describe(process).unwrap());
    table.retain(|it| it.command.iter().any(|word| word.starts_with(start.to_str().unwrap())));
    table.into_iter().map(|process| (process.identity, process.command)).collect()
}
