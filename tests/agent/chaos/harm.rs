//! The faults that are not signals: floods, shortages, and damage to files.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::{Chaos, SERVICES};
use crate::agent::harness::{files_in, kill};

pub const PIDS_CGROUP: &str = "/sys/fs/cgroup/pids/chaos";
pub const DESCRIPTORS: u32 = 512;

pub enum Shortage {
    Disk,
    Pids,
    Descriptors,
    Clients(Vec<UnixStream>),
}

impl Chaos {
    pub(super) fn harm(&mut self) {
        let is_root = self.agent.lab.is_root();
        match self.below(16) {
            0..3 => self.flood(),
            3..5 if is_root => self.cause("disk filled", Shortage::Disk),
            5..7 if is_root => self.cause("PIDs exhausted", Shortage::Pids),
            7 => self.cause("descriptors exhausted", Shortage::Descriptors),
            8 => self.cause("idle clients", Shortage::Clients(Vec::new())),
            9 if self.below(4) == 0 => self.cut_every_file(),
            _ => self.damage_one_file(),
        }
    }

    fn flood(&mut self) {
        self.agent.lab.write("flood", "");
        self.count("log flooded");
    }

    fn cause(&mut self, fault: &'static str, mut shortage: Shortage) {
        match &mut shortage {
            Shortage::Disk => {
                let filler = File::options().create(true).append(true).open(self.filler());
                let megabyte = vec![1; 1 << 20];
                let fill = |mut file| {
                    (0..).try_for_each(|_: u32| io::Write::write_all(&mut file, &megabyte))
                };
                filler.and_then(fill).unwrap_err();
            }
            Shortage::Pids => fs::write(format!("{PIDS_CGROUP}/pids.max"), "0").unwrap(),
            Shortage::Descriptors => self.allow_descriptors(3),
            Shortage::Clients(clients) => {
                let connect = |_| UnixStream::connect(self.agent.data.join("agent.sock")).ok();
                clients.extend((0..DESCRIPTORS / 4).map_while(connect));
            }
        }
        let until = Instant::now() + Duration::from_millis(self.below(700) as u64);
        self.shortages.push((until, shortage));
        self.count(fault);
    }

    /// Ends the shortages that are `over`, and those whose time is up.
    pub(super) fn relieve(&mut self, over: fn(&Shortage) -> bool) {
        let is_over = |(until, it): &mut (Instant, _)| over(it) || *until < Instant::now();
        for (_, shortage) in self.shortages.extract_if(.., is_over).collect::<Vec<_>>() {
            match shortage {
                Shortage::Disk => _ = fs::remove_file(self.filler()),
                Shortage::Pids => fs::write(format!("{PIDS_CGROUP}/pids.max"), "max").unwrap(),
                Shortage::Descriptors => self.allow_descriptors(DESCRIPTORS),
                Shortage::Clients(clients) => drop(clients),
            }
        }
    }

    pub(super) fn filler(&self) -> std::path::PathBuf {
        self.agent.data.with_file_name("filler")
    }

    fn allow_descriptors(&self, limit: u32) {
        if crate::support::is_alive(&self.agent.process) {
            let arguments =
                [format!("--nofile={limit}:"), format!("--pid={}", self.agent.process.pid)];
            self.agent.lab.command("prlimit").args(arguments).output().unwrap();
        }
    }

    /// Any file of a service's run, the log of its floods, or the agent's lock.
    fn damage_one_file(&mut self) {
        let Some(folder) = self.pick(&self.run_folders()) else { return };
        let alloc = folder.iter().rev().nth(2).unwrap();
        let logs = self.agent.data.join("alloc").join(alloc).join("alloc/logs");
        let mut paths = files_in(&logs);
        paths.retain(|path| path.to_str().unwrap().contains(".stderr."));
        paths
            .extend(["record", "spec.json", "origin.json", "stdout"].map(|name| folder.join(name)));
        paths.extend([folder.clone(), self.agent.data.join("agent.lock")]);
        let path = self.pick(&paths).unwrap();
        if path == folder {
            self.erased.push(folder.file_name().unwrap().to_str().unwrap().to_owned());
        }
        let damaged = match self.below(2) {
            0 if path.is_file() => cut_in_half(&path),
            _ => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        };
        if damaged.is_ok() {
            self.count("file deleted or cut");
        }
    }

    /// No agent can know what was wanted after this, so the jobs are judged first and then run again.
    fn cut_every_file(&mut self) {
        self.judge_jobs();
        kill(&[self.agent.process]);
        let executors = self.agent.executors();
        kill(&executors[..self.below(executors.len() + 1)]);
        let state = self.agent.data.join("state.jsonl");
        for path in files_in(&self.agent.data.join("runs")).iter().chain([&state]) {
            let _ = cut_in_half(path);
        }
        self.count("all files cut");
        SERVICES.iter().for_each(|name| self.run_service(name));
    }
}

fn cut_in_half(path: &std::path::Path) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.set_len(file.metadata()?.len() / 2)
}
