//! The rows about keeping tasks running.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions};

use super::meter::{self, Cost, millis};
use super::sandbox::{Sandbox, kill, spawn, wait_until};
use super::supervisors::{Opsctl, Supervisor};

const REPEATS: usize = 9;
const ROUNDS_OF_CHECKS: usize = 30;
/// Ten seconds after its start each allocation is saved as healthy, which is not idleness.
const HEALTHY_WITHIN: Duration = Duration::from_secs(14);
const IDLE_WINDOW: Duration = Duration::from_secs(20);
/// A supervisor is at rest once it has used under a twentieth of a core for this long.
const REST: Duration = Duration::from_millis(300);

/// A supervisor whose tasks all run.
pub struct Running<'a> {
    sandbox: &'a Sandbox,
    pub daemon: Pid,
    tasks: Vec<Pid>,
    took: Duration,
    /// The part of that since the daemon had its job.
    job_took: Duration,
}

impl<'a> Running<'a> {
    pub fn start(sandbox: &'a Sandbox, supervisor: &dyn Supervisor, count: usize) -> Self {
        let mut command = supervisor.prepare(sandbox, count);
        let launched = Instant::now();
        let daemon = supervisor.launch(sandbox, &mut command, count);
        let submitted = Instant::now();
        let (tasks, times): (_, Vec<_>) = (0..count).map(|_| sandbox.next_task()).unzip();
        let last = times[count - 1];
        Self { sandbox, daemon, tasks, took: last - launched, job_took: last - submitted }
    }

    pub fn at_rest(sandbox: &'a Sandbox, supervisor: &dyn Supervisor, count: usize) -> Self {
        let running = Self::start(sandbox, supervisor, count);
        running.rest();
        running
    }

    /// For Nomad, which never comes to rest with a hundred tasks.
    fn healthy(sandbox: &'a Sandbox, supervisor: &dyn Supervisor) -> Self {
        let running = Self::start(sandbox, supervisor, sandbox.size);
        wait_until("its API", || supervisor.reports_running(sandbox, sandbox.size));
        sleep(HEALTHY_WITHIN);
        running
    }

    fn rest(&self) {
        wait_until("the supervisor to come to rest", || self.load(REST) < 0.05);
    }

    /// The part of one core that supervision uses over the next `window`.
    fn load(&self, window: Duration) -> f64 {
        load_of(&self.sandbox.supervision(&self.tasks), window)
    }

    fn helper_kib_per_task(&self) -> f64 {
        self.helpers().into_iter().map(meter::pss_kib).sum::<u64>() as f64 / self.tasks.len() as f64
    }

    /// All supervision except the daemon.
    fn helpers(&self) -> Vec<Pid> {
        let mut all = self.sandbox.supervision(&self.tasks);
        all.retain(|&process| process != self.daemon);
        all
    }
}

fn load_of(processes: &[Pid], window: Duration) -> f64 {
    let used = || processes.iter().copied().map(meter::cpu).sum::<Duration>();
    let (before, start) = (used(), Instant::now());
    sleep(window);
    used().abs_diff(before).div_duration_f64(start.elapsed())
}

pub fn memory_per_task(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    Running::at_rest(sandbox, supervisor, sandbox.size).helper_kib_per_task()
}

pub fn memory_of_daemon(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    meter::pss_kib(Running::at_rest(sandbox, supervisor, sandbox.size).daemon) as f64 / 1024.0
}

pub fn memory_with_checks(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    let running = Running::at_rest(sandbox, supervisor, sandbox.size);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    Opsctl::add_checks(sandbox, server.local_addr().unwrap().port());
    for mut peer in server.incoming().flatten().take(ROUNDS_OF_CHECKS * sandbox.size) {
        let _ = peer.read(&mut [0; 4096]);
        let _ = peer.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
    }
    meter::pss_kib(running.daemon) as f64 / 1024.0
}

pub fn idle_cpu(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    let running = Running::at_rest(sandbox, supervisor, sandbox.size);
    sleep(HEALTHY_WITHIN);
    running.load(IDLE_WINDOW) * 100.0
}

pub fn start(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    Running::start(sandbox, supervisor, sandbox.size).took.as_secs_f64()
}

pub fn idle_cpu_of_helpers(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    load_of(&Running::healthy(sandbox, supervisor).helpers(), IDLE_WINDOW) * 100.0
}

pub fn memory_of_helpers(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    Running::healthy(sandbox, supervisor).helper_kib_per_task()
}

pub fn start_of_job(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    Running::start(sandbox, supervisor, sandbox.size).job_took.as_secs_f64()
}

pub fn reattach(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    let Running { mut daemon, tasks, .. } = Running::start(sandbox, supervisor, sandbox.size);
    let mut command = supervisor.prepare(sandbox, sandbox.size);
    let mut restart = || {
        wait_until("its API", || supervisor.reports_running(sandbox, sandbox.size));
        kill(daemon);
        rustix::process::waitpid(Some(daemon), WaitOptions::empty()).unwrap();
        wait_until("it to let go", || !supervisor.holds(sandbox, daemon, sandbox.size));
        let launched = Instant::now();
        daemon = spawn(&mut command);
        wait_until("it to reattach", || supervisor.holds(sandbox, daemon, sandbox.size));
        millis(launched.elapsed())
    };
    let time = meter::median((0..5).map(|_| restart())).unwrap();
    let is_alive = |&task| rustix::process::test_kill_process(task).is_ok();
    assert!(tasks.iter().all(is_alive), "a task did not survive");
    time
}

pub fn replace(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    let mut running = Running::start(sandbox, supervisor, sandbox.size);
    let replace = |turn: usize| {
        running.rest();
        let task = &mut running.tasks[turn % sandbox.size];
        let killed = Instant::now();
        kill(*task);
        let started;
        (*task, started) = sandbox.next_task();
        millis(started - killed)
    };
    meter::median((0..REPEATS).map(replace)).unwrap()
}

pub fn readopt(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    let running = Running::start(sandbox, supervisor, sandbox.size);
    let readopt = |turn: usize| {
        running.rest();
        let (runs, mut index) = Opsctl::runs(sandbox, 0).unwrap();
        let lost = &runs[turn % sandbox.size];
        let killed = Instant::now();
        kill(Pid::from_raw(lost.executor.unwrap().pid.0.cast_signed()).unwrap());
        wait_until("a new executor", || {
            let runs;
            (runs, index) = Opsctl::runs(sandbox, index).unwrap();
            let run = runs.iter().find(|run| run.id == lost.id).unwrap();
            run.executor.is_some() && run.executor != lost.executor
        });
        millis(killed.elapsed())
    };
    meter::median((0..REPEATS).map(readopt)).unwrap()
}

pub fn log_time(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    log_a_gibibyte(sandbox, supervisor).wall.as_secs_f64()
}

pub fn log_cpu(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> f64 {
    log_a_gibibyte(sandbox, supervisor).cpu.as_secs_f64()
}

/// The time that each task takes to write 1 GiB, and the CPU time that supervision needs for it.
fn log_a_gibibyte(sandbox: &Sandbox, supervisor: &dyn Supervisor) -> Cost {
    let lines = sandbox.write("lines", &format!("{}\n", "x".repeat(127)).repeat((64 << 20) / 128));
    let (lines, go) = (lines.display(), sandbox.folder.join("go"));
    sandbox.write_task(&format!(
        "announce\nuntil [ -e {} ]; do sleep 0.01; done\nannounce\n\
         for _ in $(seq 16); do dd if={lines} bs=8K status=none; done\nannounce",
        go.display()
    ));
    let running = Running::at_rest(sandbox, supervisor, sandbox.size);
    let processes = sandbox.supervision(&running.tasks);
    let used = || processes.iter().copied().map(meter::cpu).sum::<Duration>();
    let before = used();
    sandbox.write("go", "");
    let times: Vec<_> = (0..2 * sandbox.size).map(|_| sandbox.next_task().1).collect();
    running.rest();
    Cost { wall: times[times.len() - 1] - times[0], cpu: used().saturating_sub(before) }
}
