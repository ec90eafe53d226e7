//! The inside of a throwaway host: its folder, its task, and the commands that run there.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::fs::{CWD, Mode};
use rustix::process::{Pid, Resource, Rlimit, Signal};

use super::meter;

/// Only a failing trial waits this long.
const PATIENCE: Duration = Duration::from_mins(5);
const ANNOUNCEMENTS: &str = "announcements";
const LOG: &str = "output.log";

pub struct Sandbox {
    pub folder: PathBuf,
    pub opsctl: PathBuf,
    pub size: usize,
    /// A script that announces its PID and becomes `sleep`.
    pub task: PathBuf,
    announcements: Receiver<(Pid, Instant)>,
    /// The processes that were here first.
    crew: HashSet<Pid>,
}

impl Sandbox {
    pub fn new(folder: PathBuf, opsctl: PathBuf, size: usize) -> Self {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let fifo = folder.join(ANNOUNCEMENTS);
        rustix::fs::mkfifoat(CWD, &fifo, Mode::RUSR | Mode::WUSR).unwrap();
        // Opened for writing too, so that reading never reaches the end of the file.
        let lines = BufReader::new(File::options().read(true).write(true).open(&fifo).unwrap());
        let (sender, announcements) = mpsc::channel();
        thread::spawn(move || {
            for line in lines.lines() {
                let _ = sender.send((pid(line.unwrap().parse().unwrap()), Instant::now()));
            }
        });
        let (task, crew) = (folder.join("task"), meter::processes().collect());
        let sandbox = Self { folder, opsctl, size, task, announcements, crew };
        sandbox.write_task("announce");
        sandbox
    }

    /// The task runs these lines of shell, in which `announce` sends its PID to [`Self::next_task`].
    pub fn write_task(&self, lines: &str) {
        let announce = format!("echo $$ >{}", self.folder.join(ANNOUNCEMENTS).display());
        let script =
            format!("#!/bin/sh\nannounce() {{ {announce}; }}\n{lines}\nexec sleep 86400\n");
        fs::set_permissions(self.write("task", &script), fs::Permissions::from_mode(0o755))
            .unwrap();
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Starts from a clean environment, so that nothing points at a real agent.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let log = File::options().create(true).append(true).open(self.folder.join(LOG)).unwrap();
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8");
        command.env("HOME", &self.folder).env("TMPDIR", &self.folder).current_dir(&self.folder);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    /// The next task to start, and when it did.
    pub fn next_task(&self) -> (Pid, Instant) {
        self.announcements.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no task starts"))
    }

    /// Every process that is neither a task nor the benchmark's own.
    pub fn supervision(&self, tasks: &[Pid]) -> Vec<Pid> {
        let tasks: HashSet<_> = tasks.iter().collect();
        meter::processes().filter(|pid| !self.crew.contains(pid) && !tasks.contains(pid)).collect()
    }
}

/// Prints the log if the trial fails.
impl Drop for Sandbox {
    fn drop(&mut self) {
        let log = fs::read(self.folder.join(LOG)).unwrap_or_default();
        eprintln!("{}", String::from_utf8_lossy(&log[log.len().saturating_sub(4000)..]));
    }
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed()).unwrap()
}

/// Starts a process that is not waited for. It is reaped when the PID namespace ends, at the
/// latest.
pub fn spawn(command: &mut Command) -> Pid {
    pid(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")).id())
}

/// Every PID in this namespace is the trial's own.
pub fn kill(process: Pid) {
    rustix::process::kill_process(process, Signal::KILL).unwrap();
}

/// Polls until `probe` gives a value. The delay that this adds is at most 2% of the wait, or 0.5
/// ms.
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep((start.elapsed() / 50).max(Duration::from_micros(500)));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
