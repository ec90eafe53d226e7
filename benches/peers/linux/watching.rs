//! The rows that measure `watch`, on Nomad among many other processes.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::meter::{self, millis};
use super::reading::{PROCESSES_PER_TASK, add_sleepers};
use super::rows::{Figures, Peer};
use super::sandbox::{Sandbox, spawn, wait_until};
use super::supervising::Running;
use super::supervisors::{Nomad, Supervisor};

/// A whole number of the pauses between two looks, and half of one, so that no look is cut in two.
const WARM_UP: Duration = Duration::from_secs(30);
const AT_REST: Duration = Duration::from_mins(3);
const DEATHS: usize = 5;

pub fn idle_cpu(sandbox: &Sandbox) -> Figures {
    measure(sandbox, |watch| {
        let before = meter::cpu(watch);
        sleep(AT_REST);
        (meter::cpu(watch) - before).as_secs_f64() / AT_REST.as_secs_f64() * 100.0
    })
}

pub fn memory(sandbox: &Sandbox) -> Figures {
    measure(sandbox, |watch| {
        sleep(AT_REST / 3);
        meter::field(&format!("/proc/{watch}/status"), "VmRSS:").unwrap() as f64 / 1024.0
    })
}

/// The slowest of several, from the kill until the event is in the history's file.
pub fn death(sandbox: &Sandbox) -> Figures {
    measure(sandbox, |_| {
        let mut status = sandbox.command(&sandbox.opsctl);
        status.args(["alloc", "status", "--json"]).env("NOMAD_ADDR", Nomad::url());
        let status: Value =
            serde_json::from_slice(&status.stdout(Stdio::piped()).output().unwrap().stdout)
                .unwrap();
        let time = |deaths: usize| {
            let executor =
                status["allocations"][deaths]["tasks"][0]["executor_pid"].as_i64().unwrap();
            let start = Instant::now();
            kill_process(Pid::from_raw(executor as i32).unwrap(), Signal::KILL).unwrap();
            wait_until("the record", || {
                recorded(sandbox).matches("\"executor-died\"").count() > deaths
            });
            millis(start.elapsed())
        };
        (0..DEATHS).map(time).fold(0.0, f64::max)
    })
}

fn measure(sandbox: &Sandbox, figure: impl FnOnce(Pid) -> f64) -> Figures {
    if Peer::Nomad.program().is_none() {
        return Figures::default();
    }
    let tasks = sandbox.size.div_ceil(PROCESSES_PER_TASK);
    Running::start(sandbox, &Nomad, tasks);
    wait_until("Nomad to list its tasks", || Nomad.reports_running(sandbox, tasks));
    add_sleepers(sandbox, &["sleep"]);
    let mut watch = sandbox.command(&sandbox.opsctl);
    watch.args([
        "watch",
        "--heal-all",
        "--publish",
        "--metrics-file=metrics",
        "--history-dir=history",
    ]);
    let watch = spawn(
        watch.env("NOMAD_ADDR", Nomad::url()).current_dir(&sandbox.folder).stdout(Stdio::null()),
    );
    let metrics = || fs::read_to_string(sandbox.folder.join("metrics")).unwrap_or_default();
    wait_until("a healthy verdict", || metrics().contains("\nopsctl_doctor_status 0\n"));
    sleep(WARM_UP);
    Figures { ours: Some(figure(watch)), peer: None }
}

fn recorded(sandbox: &Sandbox) -> String {
    let files = fs::read_dir(sandbox.folder.join("history/events")).unwrap().flatten();
    files.map(|it| fs::read_to_string(it.path()).unwrap()).collect()
}
