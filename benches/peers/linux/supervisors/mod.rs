//! How each supervisor is made to run a number of copies of the task.

mod nomad;
mod opsctl;
mod others;

use std::process::Command;

use rustix::process::Pid;
use serde_json::{Value, json};

pub use self::nomad::{Nomad, NomadWithDriver};
pub use self::opsctl::Opsctl;
use super::rows::Peer;
use super::sandbox::{Sandbox, spawn};

pub trait Supervisor {
    /// Writes its configuration, and gives the command that starts it.
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command;

    /// Starts it and has it start the tasks. Gives the daemon's PID.
    fn launch(&self, _: &Sandbox, command: &mut Command, _count: usize) -> Pid {
        spawn(command)
    }

    /// Whether its API says that this many tasks run.
    fn reports_running(&self, _: &Sandbox, _count: usize) -> bool {
        unreachable!("it has no API")
    }

    /// Whether the daemon is attached to the helpers of this many tasks.
    fn holds(&self, _: &Sandbox, _daemon: Pid, _count: usize) -> bool {
        unreachable!("it does not reattach")
    }
}

pub fn of(peer: Peer) -> &'static dyn Supervisor {
    match peer {
        Peer::S6 => &others::S6,
        Peer::S6Log => &others::S6Log,
        Peer::Supervisord => &others::Supervisord,
        Peer::Pm2 => &others::Pm2,
        Peer::Nomad => &Nomad,
        Peer::DockerAndNomad | Peer::Ps | Peer::Htop => unreachable!("it supervises nothing"),
    }
}

/// The request that registers the tasks, with Nomad or the embedded agent.
fn job(sandbox: &Sandbox, count: usize) -> Value {
    const HOUR: u64 = 3_600_000_000_000;
    let task = json!({
        "Name": "task",
        "Driver": "raw_exec",
        "Config": { "command": sandbox.task },
        "Resources": { "CPU": 10, "MemoryMB": 10 },
        "LogConfig": { "MaxFiles": 2, "MaxFileSizeMB": 10 },
    });
    let group = json!({
        "Name": "group",
        "Count": count,
        "RestartPolicy": { "Attempts": 1000, "Interval": HOUR, "Delay": 0, "Mode": "fail" },
        "EphemeralDisk": { "SizeMB": 30 },
        "Tasks": [task],
    });
    json!({ "Job": { "ID": "bench", "Type": "service", "TaskGroups": [group] } })
}
