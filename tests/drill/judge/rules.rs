//! What a sound node is. Each rule complains of whatever differs from it in one sample.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::super::jobs::{Habit, Job, Kind, MAIN, Place, Task};
use super::super::node::Node;
use super::api::{Allocation, Cluster, Silence};
use super::host::{Host, Pid, Process, Role, Run};

/// What `doctor` is given as `--pending-after`.
pub const PENDING_AFTER: Duration = Duration::from_secs(4);
/// How long an agent may take to notice something, and its API to show it.
pub const LAG: Duration = Duration::from_secs(2);
pub const FAILURES_IN_A_LOOP: u64 = 3;
/// A younger run may be about to fail.
const STARTED: Duration = Duration::from_secs(1);
/// After failures, a run is trusted once it has outlived any that a failing check ends.
const RECOVERED: Duration = Duration::from_secs(7);

pub struct Complaint {
    /// The same text for as long as it is the same trouble.
    pub reason: String,
    pub run: Option<Pid>,
    /// The allocation's id and the task's name.
    pub task: Option<(String, String)>,
    /// For this long it is a normal wait, and the node is sound.
    pub excused_for: Duration,
    /// From then on the node is unsound. In between there is no verdict.
    pub limit: Limit,
}

#[derive(Clone, Copy)]
pub enum Limit {
    Time(Duration),
    Failures { so_far: u64 },
    Never,
}

impl Complaint {
    fn new(reason: String, limit: Limit) -> Self {
        Self { reason, run: None, task: None, excused_for: Duration::ZERO, limit }
    }

    fn after(limit: Duration, reason: String) -> Self {
        Self::new(reason, Limit::Time(limit))
    }

    /// A wait that `cause` explains, and that may then take `--pending-after` more.
    fn overdue(cause: Duration, reason: String) -> Self {
        Self::after(cause + PENDING_AFTER + LAG, reason)
    }

    fn excused(self, excused_for: Duration) -> Self {
        Self { excused_for, ..self }
    }

    fn about(self, allocation: &str, task: &str) -> Self {
        Self { task: Some((allocation.to_owned(), task.to_owned())), ..self }
    }

    pub fn failures(&self) -> u64 {
        if let Limit::Failures { so_far } = self.limit { so_far } else { 0 }
    }
}

pub fn complaints(node: &Node, host: &Host, cluster: &Result<Cluster, Silence>) -> Vec<Complaint> {
    let mut complaints = Vec::from_iter(disk_has_room(node));
    match cluster {
        Ok(cluster) => complaints.extend(Sample { node, host, cluster }.complaints()),
        Err(Silence::Certain(reason)) => {
            complaints.push(Complaint::after(Duration::ZERO, reason.clone()));
        }
        Err(Silence::Request(error)) => {
            complaints.push(Complaint::after(2 * LAG, format!("the API fails: {}", error.kind())));
        }
    }
    complaints
}

fn disk_has_room(node: &Node) -> Option<Complaint> {
    let disk = rustix::fs::statvfs(&node.data).unwrap();
    if disk.f_bavail == 0 || disk.f_favail == 0 {
        return Some(Complaint::after(Duration::ZERO, "the disk is full".to_owned()));
    }
    let is_low = disk.f_bavail < disk.f_blocks / 2 || disk.f_favail < disk.f_files / 2;
    is_low.then(|| Complaint::new("the disk is nearly full".to_owned(), Limit::Never))
}

struct Sample<'a> {
    node: &'a Node,
    host: &'a Host,
    cluster: &'a Cluster,
}

impl Sample<'_> {
    fn complaints(&self) -> Vec<Complaint> {
        let mut all = Vec::new();
        if !self.cluster.is_ready {
            all.push(Complaint::after(10 * LAG, "the node is not ready".to_owned()));
        }
        let jobs: BTreeMap<_, _> = self.node.jobs.iter().map(|job| (&job.id, job)).collect();
        for job in jobs.into_values() {
            if job.kind != Kind::Batch && self.cluster.wanted_jobs.contains(&job.id) {
                all.extend(self.job_has_its_allocations(job));
                all.extend(self.job_stays_up(job));
            }
            for allocation in self.cluster.allocations_of(&job.id).filter(|it| it.is_here) {
                all.extend(self.allocation_is_as_wanted(job, allocation));
            }
        }
        for run in &self.host.runs {
            let blame = |complaint| {
                Complaint { run: Some(run.id), ..complaint }.about(&run.allocation, &run.task)
            };
            all.extend(self.run_is_sound(run).into_iter().map(blame));
        }
        all.extend(self.host.processes.iter().filter_map(|it| self.helper_is_needed(it)));
        all
    }

    fn job_has_its_allocations(&self, job: &Job) -> Option<Complaint> {
        let all = || self.cluster.allocations_of(&job.id);
        let counts = |it: &&Allocation| it.is_live() && (it.is_here || job.kind != Kind::System);
        if all().filter(counts).count() >= job.count {
            return None;
        }
        let newest: BTreeMap<_, _> = all().map(|it| (&it.name, it)).collect();
        if let Some(failed) = newest.values().find(|it| it.is_here && it.status == "failed") {
            let reason = format!("{} ({}) has failed and is not replaced", failed.name, failed.id);
            return Some(Complaint::after(LAG, reason));
        }
        // Nothing more is expected of a node that has been taken out of service.
        let reason = format!("{} lacks an allocation", job.id);
        self.cluster.is_eligible.then(|| Complaint::overdue(job.longest_stop(), reason))
    }

    /// Each retry looks like a start in progress, so only their number shows a loop.
    fn job_stays_up(&self, job: &Job) -> Option<Complaint> {
        let all = || self.cluster.allocations_of(&job.id);
        let so_far = all().map(|it| it.restarts() + u64::from(it.status == "failed")).sum();
        let has_recovered = |allocation: &Allocation| {
            job.tasks.iter().filter(|task| task.is_lasting()).all(|task| {
                let run = self.current_run(allocation, task);
                run.and_then(|run| run.main.as_ref()).is_some_and(|main| main.age > RECOVERED)
            })
        };
        let recovered = all().filter(|it| it.is_live() && has_recovered(it)).count();
        let is_expected =
            self.cluster.is_eligible || all().filter(|it| it.is_live()).count() > recovered;
        let reason = format!("{} keeps failing", job.id);
        (so_far >= 2 && recovered < job.count && is_expected)
            .then(|| Complaint::new(reason, Limit::Failures { so_far }))
    }

    fn allocation_is_as_wanted(&self, job: &Job, allocation: &Allocation) -> Vec<Complaint> {
        let name = format!("{} ({})", allocation.name, allocation.id);
        if allocation.has_ended() {
            return Vec::new();
        }
        if !allocation.is_wanted {
            let reason = format!("{name} is still stopping since {}", allocation.progress());
            let stop = Complaint::overdue(job.longest_stop(), reason).excused(job.longest_stop());
            // Each retry of a poststop task looks like progress.
            let so_far = allocation.restarts();
            let retries = Complaint::new(format!("{name} cannot stop"), Limit::Failures { so_far });
            return [stop].into_iter().chain((so_far >= 3).then_some(retries)).collect();
        }
        // A replacement waits for its predecessor, so its clock starts again when that one moves.
        let stopping = self.cluster.allocations_of(&job.id).filter(|it| !it.is_wanted);
        let predecessor = stopping.last().map(|it| format!(", after {}", it.progress()));
        let since = allocation.progress() + &predecessor.unwrap_or_default();
        let is_done = |task: &Task| job.kind == Kind::Batch && allocation.is_task_dead(task.name);
        let absent = |task: &&Task| self.current_run(allocation, task).is_none() && !is_done(task);
        let complaint = |task: &Task| {
            let delay = job.restart_delay.unwrap_or_default();
            let reason = format!("{} of {name} does not run since {since}", task.name);
            let is_first_retry = allocation.is_restarting(task.name) && allocation.restarts() <= 1;
            // Nomad adds up to a quarter to the delay.
            Complaint::overdue(delay * 5 / 4 + job.longest_stop(), reason)
                .excused(if is_first_retry { delay } else { Duration::ZERO })
                .about(&allocation.id, task.name)
        };
        job.tasks.iter().filter(|task| task.is_lasting()).filter(absent).map(complaint).collect()
    }

    fn current_run(&self, allocation: &Allocation, task: &Task) -> Option<&Run> {
        let mut runs = self.host.runs.iter().filter(|run| run.executor.is_some());
        runs.rfind(|run| run.allocation == allocation.id && run.task == task.name)
    }

    fn run_is_sound(&self, run: &Run) -> Vec<Complaint> {
        let name = format!("run {} of {} in {}", run.id, run.task, run.allocation);
        let at_once = |trouble: String| Complaint::after(LAG, format!("{name} {trouble}"));
        let halted = |it: &Process| Some(at_once(format!("has {} {}", it.pid, it.halt?)));
        let mut all: Vec<_> =
            run.processes.iter().chain(&run.executor).filter_map(halted).collect();
        if run.is_adopted {
            return all;
        }
        let allocation = self.cluster.allocation(&run.allocation).filter(|it| it.is_here);
        let id = allocation.map_or(&run.job, |it| &it.job);
        let job = self.node.jobs.iter().find(|job| job.id == *id);
        let stop = job.map_or(Duration::from_secs(5), Job::longest_stop);
        let (Some(main), Some(job)) = (&run.main, job) else {
            all.push(Complaint::after(stop + LAG, format!("{name} has left processes behind")));
            return all;
        };
        let task = job.tasks.iter().find(|task| task.name == run.task).unwrap();
        if main.age < STARTED {
            all.push(Complaint::new(format!("{name} has only just started"), Limit::Never));
        }
        if !allocation.is_some_and(Allocation::is_live) {
            all.push(Complaint::overdue(stop, format!("{name} is not wanted")).excused(stop));
        }
        let is_restarting = allocation.is_some_and(|it| it.is_restarting(&run.task));
        match &run.executor {
            None => all.push(at_once("has no executor".to_owned())),
            // After its restart delay, Nomad takes a running container back by its name.
            Some(Process { role: Role::Shim, .. }) if is_restarting && !self.agent_holds(run) => {
                let delay = job.restart_delay.unwrap_or_default() * 5 / 4;
                all.push(Complaint::overdue(delay, format!("{name} is not taken back")));
            }
            Some(_) if !self.agent_holds(run) => {
                all.push(at_once("is unknown to the agent".to_owned()));
            }
            Some(executor) => all.extend(log_trouble(run, task, executor).map(at_once)),
        }
        all.extend(self.network_trouble(run, job).map(|it| at_once(it.to_owned())));
        if let Some(twin) = self.twin_of(run) {
            all.push(at_once(format!("runs beside run {}", twin.id)));
        }
        all
    }

    fn network_trouble(&self, run: &Run, job: &Job) -> Option<&'static str> {
        let proxies = || self.host.proxies_of(run).filter(|it| it.halt.is_none()).count();
        match job.place {
            Place::Container if run.task == MAIN && proxies() < 2 => Some("lacks a proxy"),
            Place::Bridge if !run.has_network() => Some("has no network"),
            _ => None,
        }
    }

    fn agent_holds(&self, run: &Run) -> bool {
        let Some(executor) = &run.executor else { return false };
        match &executor.role {
            Role::Shim => run.docker_loggers.iter().any(Process::has_a_client),
            Role::Executor { run: Some(id) } => self.cluster.recorded_runs.contains(id),
            _ => executor.has_a_client(),
        }
    }

    /// Another copy that is supervised and wanted, or adopted. An orphan, or a run that overstays
    /// its stop, is at fault by itself, and its replacement is not. No other rule judges an adopted run.
    fn twin_of(&self, run: &Run) -> Option<&Run> {
        let slot = |run: &Run| {
            let allocation = self.cluster.allocation(&run.allocation);
            Some((&allocation.filter(|it| it.is_live() || run.is_adopted)?.name, run.task.clone()))
        };
        let mut others = self.host.runs.iter().filter(|it| it.id != run.id);
        others.find(|it| {
            slot(it).is_some() && slot(it) == slot(run) && (it.is_adopted || self.agent_holds(it))
        })
    }

    fn helper_is_needed(&self, helper: &Process) -> Option<Complaint> {
        let is_needed = match helper.role {
            Role::Executor { .. } => {
                let mut executors = self.host.runs.iter().filter_map(|run| run.executor.as_ref());
                executors.any(|it| it.pid == helper.pid)
                    || self.host.processes.iter().any(|it| it.parent == helper.pid)
            }
            Role::Logmon => self.logmon_is_needed(helper),
            _ => true,
        };
        let reason = format!("{:?} {} serves nothing", helper.role, helper.pid);
        (!is_needed).then(|| Complaint::overdue(LAG, reason))
    }

    /// A logmon stays between a task's runs, and after the last for as long as the allocation does.
    /// A restarted agent takes hold only of those whose task may run again.
    fn logmon_is_needed(&self, logmon: &Process) -> bool {
        let files = logmon.open_files();
        let mut logs = files.iter().filter_map(|file| file.split_once("/alloc/logs/"));
        let is_kept = |(folder, log): (&str, &str)| {
            let allocation = folder.rsplit('/').next().and_then(|id| self.cluster.allocation(id));
            let task = log.split('.').next().unwrap_or_default();
            allocation.is_some_and(|it| {
                !it.has_ended() && (it.is_task_dead(task) || logmon.has_a_client())
            })
        };
        self.host.runs.iter().flat_map(|run| &run.logmons).any(|it| it.pid == logmon.pid)
            || logs.any(is_kept)
    }
}

/// Follows a run's output to its log file. On the embedded agent the executor copies it.
fn log_trouble(run: &Run, task: &Task, executor: &Process) -> Option<String> {
    let is_nomad = matches!(executor.role, Role::Executor { run: None } | Role::Shim);
    if run.docker_loggers.iter().any(|it| it.halt.is_some()) {
        return Some("has a docker_logger that cannot run".to_owned());
    }
    let copiers = if is_nomad { &run.logmons[..] } else { std::slice::from_ref(executor) };
    if copiers.is_empty() {
        return Some("has no logmon".to_owned());
    }
    let Some(copier) = copiers.iter().find(|it| it.halt.is_none()) else {
        return Some("has nothing that copies its output".to_owned());
    };
    let name = format!("/{}/alloc/logs/{}.stdout.", run.allocation, run.task);
    let is_log = |file: &String| file.contains(&name) && !file.ends_with(" (deleted)");
    let Some(log) = copier.open_files().into_iter().find(is_log) else {
        return Some("has no log file".to_owned());
    };
    let still_for = fs::metadata(log).ok()?.modified().ok()?.elapsed().ok()?;
    (task.habits.contains(&Habit::Logs) && still_for > LAG)
        .then(|| "writes lines that do not reach its log".to_owned())
}
