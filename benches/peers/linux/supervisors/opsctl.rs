//! The embedded agent.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use opsctl::model::RunRecord;
use rustix::process::Pid;
use serde_json::{Value, json};

use super::{Supervisor, job};
use crate::linux::http::{self, Reply};
use crate::linux::sandbox::{Sandbox, eventually, spawn};

pub struct Opsctl;

impl Opsctl {
    pub fn client(sandbox: &Sandbox, arguments: &[&str]) -> Command {
        let mut command = sandbox.command(&sandbox.opsctl);
        command.args(arguments).env("OPSCTL_ADDR", format!("unix://{}", socket(sandbox).display()));
        command
    }

    /// Gives each task an HTTP check of this port, every second.
    pub fn add_checks(sandbox: &Sandbox, port: u16) {
        let second = 1_000_000_000;
        let check = json!({ "Type": "http", "Interval": second, "Timeout": second });
        let mut job = job(sandbox, sandbox.size);
        job["Job"]["TaskGroups"][0]["Services"] =
            json!([{ "PortLabel": port.to_string(), "Checks": [check] }]);
        call(sandbox, "jobs", Some(&job)).unwrap();
    }

    /// The runs and the state's index, once that is beyond `seen`.
    pub fn runs(sandbox: &Sandbox, seen: u64) -> Option<(Vec<RunRecord>, u64)> {
        let reply = call(sandbox, &format!("opsctl/runs?index={seen}"), None)?;
        Some((serde_json::from_value(reply.body).unwrap(), reply.index))
    }
}

impl Supervisor for Opsctl {
    fn prepare(&self, sandbox: &Sandbox, _: usize) -> Command {
        let mut command = sandbox.command(&sandbox.opsctl);
        command
            .args(["agent", "--memory", "10000000", "--data-dir"])
            .arg(sandbox.folder.join("data"));
        command
    }

    fn launch(&self, sandbox: &Sandbox, command: &mut Command, count: usize) -> Pid {
        let agent = spawn(command);
        eventually("the agent to take the job", || {
            call(sandbox, "jobs", Some(&job(sandbox, count)))
        });
        agent
    }

    fn reports_running(&self, sandbox: &Sandbox, count: usize) -> bool {
        let supervised = |runs: Vec<RunRecord>| runs.iter().filter_map(|run| run.executor).count();
        Self::runs(sandbox, 0).is_some_and(|(runs, _)| supervised(runs) == count)
    }

    /// The API alone would not do: a new agent lists what its predecessor has saved.
    fn holds(&self, sandbox: &Sandbox, daemon: Pid, count: usize) -> bool {
        let open = fs::read_dir(format!("/proc/{daemon}/fd")).into_iter().flatten().flatten();
        let open: Vec<_> = open.map(|entry| entry.path()).collect();
        let is_pidfd = |path: &&PathBuf| {
            fs::read_link(path).is_ok_and(|link| link.to_string_lossy().contains("pidfd"))
        };
        open.len() >= count
            && open.iter().filter(is_pidfd).count() >= count
            && self.reports_running(sandbox, count)
    }
}

fn socket(sandbox: &Sandbox) -> PathBuf {
    sandbox.folder.join("data/agent.sock")
}

fn call(sandbox: &Sandbox, path: &str, body: Option<&Value>) -> Option<Reply> {
    http::call(UnixStream::connect(socket(sandbox)).ok()?, path, body)
}
