//! What a seed decides: the jobs of a round, and its faults.

use std::time::Duration;

use super::artifacts::Artifact;
use super::dice::Dice;
use super::disk::Resource;
use super::faults::{Blow, Fault, Part};
use super::jobs::Habit::*;
use super::jobs::{Job, Kind, Need, Place, Stage, Task};
use super::judge::Hierarchy;
use super::node::{Agent, Daemon};

pub struct Plan {
    /// These run, and the node is sound, before the first fault.
    pub jobs: Vec<Job>,
    pub faults: Vec<Fault>,
    /// Whether the embedded agent may use cgroups, or a restarted Docker keeps its containers.
    pub has_option: bool,
}

struct Planner {
    agent: Agent,
    dice: Dice,
    jobs: Vec<Job>,
}

impl Plan {
    pub fn draw(agent: Agent, seed: u64) -> Self {
        let mut planner = Planner { agent, dice: Dice(seed), jobs: Vec::new() };
        let mut choices = healthy_jobs(agent);
        for _ in 0..3 {
            let job = choices.swap_remove(planner.dice.below(choices.len()));
            let job = planner.with_policies(job);
            planner.jobs.push(job);
        }
        let (count, is_harmless) = (1 + planner.dice.below(3), planner.dice.one_in(7));
        let draw = |_| if is_harmless { planner.harmless_event() } else { planner.fault() };
        let faults = (0..count).map(draw).collect();
        Self { faults, has_option: !planner.dice.one_in(3), jobs: planner.jobs }
    }
}

fn healthy_jobs(agent: Agent) -> Vec<Job> {
    let mut jobs = vec![
        Job::new("web", Kind::Service, &[Listens, Logs, HasChild]),
        Job::new("database", Kind::Service, &[Locks, HasChild, HasZombie]),
        Job { count: 2, ..Job::new("pair", Kind::Service, &[Logs]) },
        Job::new("quiet", Kind::Service, &[]),
        Job::new("forking", Kind::Service, &[HasDaemon, HasChild]),
        Job::new("relay", Kind::Service, &[HasRelay]),
        Job::new("slow", Kind::Service, &[IgnoresStop, Logs]),
        Job::new("staged", Kind::Service, &[Logs])
            .with(Task::new("prepare", Stage::Prestart, &[Finishes]))
            .with(Task::new("sidecar", Stage::Sidecar, &[]))
            .with(Task::new("clean", Stage::Poststop, &[Finishes])),
        Job::new("monitor", Kind::System, &[Logs, HasChild]),
        Job::new("report", Kind::Batch, &[Logs]),
    ];
    if agent.is_nomad() {
        let service = |id| Job::new(id, Kind::Service, &[]);
        jobs.push(service("fetched").needing(Need::Artifact(Artifact::Served)));
        jobs.push(service("rendered").needing(Need::Template(r#"{{ env "NOMAD_DC" }}"#)));
    }
    jobs
}

impl Planner {
    fn with_policies(&mut self, job: Job) -> Job {
        let (quick, soon) = (job.restart_delay, job.reschedule_delay);
        let seconds = |seconds| Some(Duration::from_secs(seconds));
        let places = [Place::Host, Place::Container, Place::Container, Place::Bridge];
        Job {
            place: if self.agent == Agent::Docker { self.dice.pick(&places) } else { Place::Host },
            restart_delay: self.dice.pick(&[quick, quick, quick, seconds(6), None, None]),
            reschedule_delay: self.dice.pick(&[soon, soon, seconds(3600), None]),
            on_executor_loss: self.dice.pick(&["adopt", "adopt", "reap", "hold", "restart"]),
            ..job
        }
    }

    /// Mostly the same job, because faults that meet are the hard ones.
    fn target(&mut self) -> String {
        self.jobs[self.dice.pick(&[0, 0, 0, 0, 1, 2])].id.clone()
    }

    fn harmless_event(&mut self) -> Fault {
        match self.dice.below(9) {
            0 => Fault::Nothing,
            1 | 2 => Fault::RestartAgent,
            3 | 4 => Fault::Update(self.target()),
            5 => Fault::StopJob { job: self.target(), purge: self.dice.one_in(2) },
            6 => Fault::Submit(self.short_batch_job()),
            7 => Fault::MakeIneligible,
            _ => Fault::Drain,
        }
    }

    fn fault(&mut self) -> Fault {
        let (job, is_nomad) = (self.target(), self.agent.is_nomad());
        let (v1, v2) = (Blow::Freeze(Hierarchy::V1), Blow::Freeze(Hierarchy::V2));
        let blow = self.dice.pick(&[Blow::Kill, Blow::Kill, Blow::Stop, Blow::Stop, v1, v2]);
        let helper = if is_nomad { Part::Logmon } else { Part::Launcher };
        if self.agent == Agent::Docker && self.dice.one_in(3) {
            return match self.dice.below(8) {
                0 => Fault::Hit(blow, Part::DockerLogger, job),
                1 => Fault::Hit(blow, Part::Proxy, job),
                2 | 3 => Fault::Docker(self.dice.pick(&["pause", "pause", "stop", "kill"]), job),
                4 => Fault::DeleteState { whole_folder: self.dice.one_in(2) },
                _ => Fault::HitDaemon(blow, Daemon::Engine),
            };
        }
        match self.dice.below(32) {
            0..=3 => Fault::Hit(blow, Part::Executor, job),
            4..=6 => Fault::Hit(blow, Part::Main, job),
            7 => Fault::Hit(blow, Part::Child, self.job_with_children().unwrap_or(job)),
            8 | 9 => Fault::Hit(blow, helper, job),
            10 => Fault::FreezeTask(job),
            11 => Fault::Crash { job, for_good: self.dice.one_in(2) },
            12 if is_nomad => Fault::HitDaemon(blow, Daemon::Server),
            12 | 13 => Fault::HitDaemon(blow, Daemon::Agent),
            14 => Fault::DeleteState { whole_folder: self.dice.one_in(3) },
            15 => Fault::DeleteSockets,
            16 | 17 => Fault::DeleteLogs { job, whole_folder: self.dice.one_in(2) },
            18 | 19 => Fault::FillDisk(self.dice.pick(&[Resource::Blocks, Resource::Inodes])),
            20..=23 => Fault::Submit(self.job_that_cannot_start()),
            24 => self.troubled_stop(),
            25 | 26 => Fault::StopJob { job, purge: self.dice.one_in(2) },
            27 if is_nomad && self.dice.one_in(2) => Fault::MissHeartbeats,
            27 if is_nomad => Fault::PurgeUnseen {
                purged: self.jobs[0].id.clone(),
                updated: self.jobs[1].id.clone(),
            },
            27 => Fault::Hit(Blow::Kill, Part::Executor, job),
            _ => self.harmless_event(),
        }
    }

    fn job_with_children(&self) -> Option<String> {
        let parent = self.jobs.iter().find(|job| job.tasks[0].habits.contains(&HasChild));
        parent.map(|job| job.id.clone())
    }

    fn new_id(&mut self, stem: &str) -> String {
        format!("{stem}-{}", self.dice.below(10_000))
    }

    fn short_batch_job(&mut self) -> Job {
        let job =
            Job::new(&self.new_id("batch"), Kind::Batch, &[self.dice.pick(&[Finishes, Fails])]);
        Job { reschedule_delay: None, ..job }
    }

    fn job_that_cannot_start(&mut self) -> Job {
        let kind = self.dice.pick(&[Kind::Service, Kind::Service, Kind::System]);
        let mut job = Job::new(&self.new_id("broken"), kind, &[]);
        let defects = if self.agent.is_nomad() { 9 } else { 4 };
        job = match self.dice.below(defects) {
            0 => job.with(Task::new("prepare", Stage::Prestart, &[Fails])),
            1 => job.with(Task::new("prepare", Stage::Prestart, &[])),
            2 => job.needing(Need::MissingProgram),
            3 => Job::new(&job.id, kind, &[Fails]),
            4 => job.needing(Need::Artifact(Artifact::NotFound)),
            5 => job.needing(Need::Artifact(Artifact::NeverAnswered)),
            6 => job.needing(Need::Template("{{ no_such_function }}")),
            7 => job
                .needing(Need::Template(r#"{{ with nomadVar "nomad/jobs" }}{{ .key }}{{ end }}"#)),
            _ => return job.needing(Need::FailingCheck),
        };
        self.with_policies(job)
    }

    /// Adds a job to the node whose stop is slow, fails or hangs, and stops it.
    fn troubled_stop(&mut self) -> Fault {
        let id = self.new_id("ending");
        let job = Job::new(&id, Kind::Service, &[]);
        self.jobs.push(match self.dice.below(4) {
            0 => Job::new(&id, Kind::Service, &[IgnoresStop]),
            1 => job.with(Task::new("clean", Stage::Poststop, &[Fails])),
            _ => job.with(Task::new("clean", Stage::Poststop, &[])),
        });
        Fault::StopJob { job: id, purge: self.dice.one_in(4) }
    }
}
