//! What the kernel shows. A round is sealed, so every process belongs to it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::super::jobs::SCRIPT;

pub type Pid = u32;

pub struct Host {
    pub processes: Vec<Process>,
    /// Oldest first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub age: Duration,
    pub role: Role,
    /// "stopped" or "frozen".
    pub halt: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Task {
        allocation: String,
        task: String,
        run: Pid,
        is_relay: bool,
    },
    /// `run` is the embedded agent's id of the run.
    Executor {
        run: Option<String>,
    },
    Logmon,
    DockerLogger,
    /// The parent of a container's main process, which counts as its executor.
    Shim,
    /// A `docker-proxy`, with its port on the host.
    Proxy(String),
    Engine,
    Launcher,
    Agent,
    /// What `opsctl adopt` starts, with the processes that it stands for.
    StandIn(Vec<Pid>),
    Other,
}

/// One start of a task.
#[derive(Clone, Debug)]
pub struct Run {
    /// The PID of its main process.
    pub id: Pid,
    /// Empty once the main process has ended.
    pub job: String,
    pub allocation: String,
    pub task: String,
    pub main: Option<Process>,
    /// The main process too.
    pub processes: Vec<Process>,
    pub executor: Option<Process>,
    /// Those that hold the other end of its standard output.
    pub logmons: Vec<Process>,
    pub docker_loggers: Vec<Process>,
    pub container: Option<String>,
    pub is_adopted: bool,
}

impl Host {
    pub fn read() -> Self {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let pids = names.filter_map(|name| name.to_str()?.parse().ok());
        let processes: Vec<_> = pids.filter_map(Process::read).collect();
        let mut members = BTreeMap::<_, Vec<Process>>::new();
        for process in &processes {
            if let Role::Task { allocation, task, run, .. } = &process.role {
                // In a container the arguments have the PIDs of its own namespace.
                let id = container_of(process.pid);
                let is_first = |it: &&Process| id.is_some() && container_of(it.pid) == id;
                let run = processes.iter().find(is_first).map_or(*run, |first| first.pid);
                members.entry((run, allocation, task)).or_default().push(process.clone());
            }
        }
        let run = |((id, allocation, task), members): ((Pid, &String, &String), Vec<Process>)| {
            let main = members.iter().find(|it| it.pid == id).cloned();
            let container = container_of(id);
            let fifo = format!("/{allocation}/alloc/logs/.{task}.stdout.fifo");
            let with_fifo = |role: Role| {
                let loggers = processes.iter().filter(|it| it.role == role);
                loggers
                    .filter(|it| it.open_files().iter().any(|file| file.contains(&fifo)))
                    .cloned()
                    .collect()
            };
            Run {
                id,
                job: variable(id, "NOMAD_JOB_ID").unwrap_or_default(),
                allocation: allocation.clone(),
                task: task.clone(),
                executor: main.as_ref().and_then(|main| executor_of(main, &processes)),
                logmons: match container {
                    Some(_) => with_fifo(Role::Logmon),
                    None => logmons_of(id, &processes),
                },
                docker_loggers: with_fifo(Role::DockerLogger),
                container,
                is_adopted: processes.iter().any(|it| it.stands_in_for(&members)),
                processes: members,
                main,
            }
        };
        Self { runs: members.into_iter().map(run).collect(), processes }
    }

    /// One for TCP and one for UDP.
    pub fn proxies_of(&self, run: &Run) -> impl Iterator<Item = &Process> {
        let role = variable(run.id, "NOMAD_HOST_PORT_http").map(Role::Proxy);
        self.processes.iter().filter(move |it| Some(&it.role) == role.as_ref())
    }
}

impl Run {
    pub fn has_network(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/net/dev", self.id))
            .map_or(true, |it| it.contains("eth0"))
    }
}

fn container_of(pid: Pid) -> Option<String> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    Some(cgroups.split_once("/docker/")?.1.get(..64)?.to_owned())
}

fn executor_of(main: &Process, all: &[Process]) -> Option<Process> {
    let run = variable(main.pid, "OPSCTL_RUN_ID");
    let is_candidate = |it: &&Process| run.is_some() || it.pid == main.parent;
    let role = Role::Executor { run: run.clone() };
    all.iter().filter(is_candidate).find(|it| it.role == role || it.role == Role::Shim).cloned()
}

fn logmons_of(main: Pid, all: &[Process]) -> Vec<Process> {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let Some(output) = inode(format!("/proc/{main}/fd/1").as_ref()) else { return Vec::new() };
    let reads_it = |it: &&Process| it.descriptors().any(|link| inode(&link) == Some(output));
    all.iter().filter(|it| it.role == Role::Logmon).filter(reads_it).cloned().collect()
}

fn variable(pid: Pid, name: &str) -> Option<String> {
    let all = fs::read_to_string(format!("/proc/{pid}/environ")).ok()?;
    all.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).map(String::from)
}

impl Process {
    /// `None` if it has ended, even if it is still a zombie.
    pub fn read(pid: Pid) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The fields from the third on, as proc_pid_stat(5) numbers them.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, parent, threads, started) = (fields[0], fields[1], fields[17], fields[19]);
        if matches!(state, "Z" | "X") && threads == "1" {
            return None;
        }
        let uptime = fs::read_to_string("/proc/uptime").unwrap();
        let uptime: f64 = uptime.split(' ').next()?.parse().ok()?;
        let age = uptime - started.parse::<f64>().ok()? / 100.0;
        let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let is_frozen = || [Hierarchy::V1, Hierarchy::V2].iter().any(|it| it.has_frozen(pid));
        Some(Self {
            pid,
            parent: parent.parse().ok()?,
            age: Duration::from_secs_f64(age.max(0.0)),
            role: Role::of(pid, &arguments.trim_end_matches('\0').split('\0').collect::<Vec<_>>()),
            halt: if state == "T" { Some("stopped") } else { is_frozen().then_some("frozen") },
        })
    }

    fn descriptors(&self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// The name of a deleted one ends in " (deleted)".
    pub fn open_files(&self) -> Vec<String> {
        let targets = self.descriptors().filter_map(|link| fs::read_link(link).ok());
        targets.map(|path| path.display().to_string()).collect()
    }

    /// Whether it has accepted a connection on a Unix socket. That is how Nomad holds a helper.
    pub fn has_a_client(&self) -> bool {
        let files = self.open_files();
        fs::read_to_string("/proc/net/unix").unwrap().lines().any(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [.., "03", inode, path] if path.contains("plugin") => {
                    files.contains(&format!("socket:[{inode}]"))
                }
                _ => false,
            }
        })
    }

    fn stands_in_for(&self, members: &[Process]) -> bool {
        let Role::StandIn(adopted) = &self.role else { return false };
        members.iter().any(|member| adopted.contains(&member.pid))
    }
}

impl Role {
    fn of(pid: Pid, arguments: &[&str]) -> Self {
        match arguments[1..] {
            [SCRIPT, role, allocation, task, run, ..] => Self::Task {
                allocation: allocation.to_owned(),
                task: task.to_owned(),
                run: run.parse().unwrap_or(pid),
                is_relay: role == "relay",
            },
            ["executor", settings] if settings.starts_with('{') => Self::Executor { run: None },
            ["executor", folder] => {
                Self::Executor { run: folder.rsplit('/').next().map(Into::into) }
            }
            ["logmon"] => Self::Logmon,
            ["docker_logger"] => Self::DockerLogger,
            ["-namespace", "moby", ..] => Self::Shim,
            ["-proto", _, "-host-ip", _, "-host-port", port, ..] => Self::Proxy(port.to_owned()),
            _ if arguments[0] == "dockerd" => Self::Engine,
            ["launcher", ..] => Self::Launcher,
            ["agent", ..] => Self::Agent,
            ["stand-in", ..] => {
                // A process is named as BOOT:PID:START.
                let pids = arguments.iter().filter_map(|it| it.split(':').nth(1)?.parse().ok());
                Self::StandIn(pids.collect())
            }
            _ => Self::Other,
        }
    }
}

/// A cgroup hierarchy that can freeze.
#[derive(Clone, Copy, Debug)]
pub enum Hierarchy {
    V1,
    V2,
}

impl Hierarchy {
    /// `None` if this host has not mounted the hierarchy.
    pub fn cgroup_of(self, pid: Pid) -> Option<PathBuf> {
        let (controller, mounts) = match self {
            Self::V1 => (":freezer:/", &["/sys/fs/cgroup/freezer"][..]),
            Self::V2 => ("0::/", &["/sys/fs/cgroup/unified", "/sys/fs/cgroup"][..]),
        };
        let mount = mounts.iter().map(Path::new).find(|it| it.join("cgroup.procs").exists())?;
        let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        cgroups.lines().find_map(|line| Some(mount.join(line.split_once(controller)?.1)))
    }

    fn has_frozen(self, pid: Pid) -> bool {
        let (file, sign) = match self {
            Self::V1 => ("freezer.state", "FROZEN"),
            Self::V2 => ("cgroup.events", "frozen 1"),
        };
        let state = self.cgroup_of(pid).and_then(|it| fs::read_to_string(it.join(file)).ok());
        state.is_some_and(|state| state.contains(sign))
    }
}
