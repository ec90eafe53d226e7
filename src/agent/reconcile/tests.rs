//! The reconciler against a simulated node, under random requests, exits, losses and reboots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Agenda, Context, Effect, Now, Request, Turn, collect};
use crate::agent::facts::Facts;
use crate::agent::state::{Allocation, JobKey, RunKey, State};
use crate::agent::state::{DesiredState, DrainSpec, Phase, RunState, Slot, Verdict};
use crate::executor::{MainExit, RunResult};
use crate::model::job::{
    Group, Hook, Job, JobKind, Lifecycle, OnExecutorLoss, Periodic, Port, Task,
};
use crate::model::{BootId, ClientStatus, Identity};
use crate::os::Exit;
use crate::supervise::{Order, RunEvent};

/// What is really there, as opposed to what the state says.
struct Process {
    slot: Slot,
    order: Order,
    /// It is meant to have a duplicate.
    abandoned: bool,
}

struct Node {
    facts: Facts,
    state: State,
    agenda: Agenda,
    uptime: Duration,
    wall: Timestamp,
    turns: u64,
    disk_full: bool,
    alive: BTreeMap<RunKey, Process>,
    ever: BTreeSet<RunKey>,
}

impl Node {
    fn new() -> Self {
        let (state, agenda, alive, ever) = Default::default();
        let (facts, uptime) = (Facts::example(), Duration::ZERO);
        let wall = Timestamp::UNIX_EPOCH;
        Self { facts, state, agenda, uptime, wall, turns: 0, disk_full: false, alive, ever }
    }

    fn turn<T>(&mut self, act: impl FnOnce(&mut Turn) -> T) -> T {
        self.turns += 1;
        let now = Now { wall: self.wall, uptime: self.uptime };
        let seed = self.turns << 32;
        let context = Context::new(&self.facts, now, seed, self.disk_full.then_some("full"));
        let mut turn = Turn::begin(self.state.clone(), self.agenda.clone(), context);
        let result = act(&mut turn);
        let effects;
        (self.state, self.agenda, effects) = turn.finish();
        effects.into_iter().for_each(|effect| self.perform(effect));
        self.check();
        result
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Order(_, Order::Signal(_)) => {}
            Effect::Order(key, order) if self.ever.insert(key.clone()) => {
                assert!(order == Order::Run && !self.disk_full);
                let slot = self.state.allocations[&key.alloc].slot.clone();
                self.alive.insert(key, Process { slot, order, abandoned: false });
            }
            Effect::Order(key, order) => {
                let task = &self.state.allocations[&key.alloc].tasks[&key.task];
                let process = self.alive.get_mut(&key).expect("an order for a run that is over");
                assert!(process.order != Order::Stop || order == Order::Stop);
                process.order = order;
                process.abandoned = task.abandoned.iter().any(|run| run.id == key.id);
            }
            Effect::Discard(key) => assert!(!self.alive.contains_key(&key)),
            Effect::Remove(id) => assert!(self.alive.keys().all(|key| key.alloc != id)),
        }
    }

    /// What must hold after every turn.
    fn check(&self) {
        let state = &self.state;
        assert!(state.is_whole());
        let on_record: BTreeSet<_> = state.runs().map(|(key, _)| key).collect();
        assert!(on_record.iter().eq(self.alive.keys()), "the record and the node disagree");

        let mut filled = BTreeSet::new();
        for (key, process) in self.alive.iter().filter(|(_, process)| !process.abandoned) {
            assert!(filled.insert((&process.slot, &key.task)), "two runs of one slot");
            assert!(state.allocations[&key.alloc].admitted);
        }
        let (mut slots, mut ports, mut memory) = (BTreeSet::new(), BTreeSet::new(), 0);
        for allocation in state.allocations.values() {
            if allocation.admitted {
                assert!(slots.insert(&allocation.slot));
                assert!(allocation.ports.values().all(|port| ports.insert(port)));
                memory += state.group_of(allocation).unwrap().memory_mb();
            }
            let starting = allocation.tasks.values().any(|task| task.run().is_some());
            let pending = allocation.status() == ClientStatus::Pending;
            assert!(!pending || starting || allocation.waiting.is_some(), "a wait with no reason");
        }
        assert!(memory <= self.facts.memory_mb);
    }

    fn request(&mut self, request: Request) {
        let before = self.turn(|turn| {
            turn.settle();
            turn.state.clone()
        });
        let refused = !self.disk_full && self.turn(|turn| turn.request(request)).is_err();
        assert!(!refused || self.state == before, "a refused request changed something");
    }

    fn run(&mut self, job: Job) {
        self.request(Request::RunJob { job: Box::new(job), if_revision: None });
    }

    fn observe(&mut self, key: &RunKey, event: RunEvent) {
        self.turn(|turn| turn.observe(key, event));
    }

    fn end(&mut self, key: &RunKey, exit: Exit, interrupted: bool) {
        self.alive.remove(key);
        self.observe(
            key,
            RunEvent::Ended(RunResult {
                main_exit: MainExit::Exited(exit),
                interrupted,
                had_oom_kill: false,
            }),
        );
    }

    /// Does for a run what it was last told.
    fn obey(&mut self, key: &RunKey) {
        let main = Identity::default();
        match self.alive[key].order {
            Order::Stop => self.end(key, Exit::Signal(2), true),
            Order::Leave => self.observe(key, RunEvent::Alive { main, executor: None }),
            _ => self.observe(key, RunEvent::Alive { main, executor: Some(main) }),
        }
    }

    fn obey_all(&mut self) {
        self.keys().iter().for_each(|key| self.obey(key));
    }

    fn keys(&self) -> Vec<RunKey> {
        self.alive.keys().cloned().collect()
    }

    fn wait(&mut self, seconds: u64) {
        self.uptime += Duration::from_secs(seconds);
        self.wall += Duration::from_secs(seconds);
        // Only what is on the agenda gets a turn, so that a missing timer shows.
        if self.agenda.next().is_some_and(|at| at <= self.uptime) {
            self.turn(|_| ());
        }
    }

    fn restart(&mut self, reboot: bool) {
        self.agenda = Agenda::default();
        if reboot {
            (self.alive, self.uptime) = Default::default();
        }
        let boot = BootId(self.state.node.boot.0 + u128::from(reboot));
        self.turn(|turn| turn.restore(boot, &BTreeMap::new()));
    }

    /// The tasks that are done for good, unless an operator says otherwise.
    fn done(&self) -> BTreeSet<(Slot, String)> {
        let is_batch =
            |it: &&Arc<Allocation>| self.state.revision(it.revision).job.kind == JobKind::Batch;
        let wanted = |it: &&Arc<Allocation>| it.stop.is_none() && it.next.is_none();
        let settled = |it: &&Arc<Allocation>| {
            let unknown = it.tasks["main"].verdict() == Some(Verdict::Unknown);
            (it.status() == ClientStatus::Complete || unknown)
                && self.state.jobs[&it.slot.job].revision == it.revision
        };
        let allocations = self.state.allocations.values().filter(is_batch).filter(wanted);
        allocations.filter(settled).map(|it| (it.slot.clone(), "main".to_owned())).collect()
    }

    fn step(&mut self, step: Step) {
        let (done, by_operator) = (self.done(), matches!(step, Step::Run(_) | Step::Ask(..)));
        let pick = |number: usize| self.keys().get(number % self.alive.len().max(1)).cloned();
        match step {
            Step::Run(job) => self.run(*job),
            Step::Ask(what, number) => self.ask(what, number),
            Step::Obey(number) => pick(number).iter().for_each(|key| self.obey(key)),
            Step::ObeyAll => self.obey_all(),
            Step::Exit(number, exit) => {
                pick(number).iter().for_each(|key| self.end(key, exit, false))
            }
            Step::Lose(number) => {
                if let Some(key) = pick(number).filter(|key| self.alive[key].order != Order::Stop) {
                    self.obey(&key);
                    self.observe(&key, RunEvent::ExecutorLost { frozen: false });
                }
            }
            Step::Wait(seconds) => self.wait(seconds),
            Step::Restart { reboot } => self.restart(reboot),
            Step::Disk { full } => self.set_disk(full),
        }
        let again = |(key, it): (&RunKey, &Process)| {
            !it.abandoned && done.contains(&(it.slot.clone(), key.task.clone()))
        };
        assert!(by_operator || !self.alive.iter().any(again), "finished work runs again");
    }

    fn set_disk(&mut self, full: bool) {
        self.disk_full = full;
        self.turn(|_| ());
    }

    fn ask(&mut self, what: u8, number: usize) {
        let nth = |count: usize| number % count.max(1);
        let job = self.state.jobs.keys().nth(nth(self.state.jobs.len())).cloned();
        let alloc = self.state.allocations.keys().nth(nth(self.state.allocations.len())).cloned();
        let run = self.alive.keys().nth(nth(self.alive.len())).map(|key| key.id.clone());
        let flag = number.is_multiple_of(3);
        let deadline = flag.then_some(Duration::from_secs(20));
        let request = match what {
            0 => job.map(|job| Request::StopJob { job, purge: flag }),
            1 => alloc.map(Request::StopAllocation),
            2 => alloc.map(|alloc| Request::Restart { alloc, task: None, hooks: flag }),
            3 => Some(Request::Drain(DrainSpec { deadline, ..DrainSpec::default() })),
            4 | 5 => Some(Request::CancelDrain { mark_eligible: true }),
            6..9 => run.map(|run| Request::Adopt { run, replace: !flag }),
            9 => run.map(Request::Release),
            _ => Some(Request::Collect),
        };
        request.into_iter().for_each(|request| self.request(request));
    }

    /// Lets time pass with no further fault. Work succeeds, and an operator ends what is held.
    fn calm_down(&mut self) {
        self.set_disk(false);
        self.request(Request::CancelDrain { mark_eligible: true });
        let mut quiet = 0;
        for _ in 0..500 {
            let before = self.state.index;
            for key in self.keys() {
                self.obey(&key);
                let Some(process) = self.alive.get(&key) else { continue };
                let allocation = &self.state.allocations[&key.alloc];
                let batch = self.state.revision(allocation.revision).job.kind == JobKind::Batch;
                let finite = key.task == "main" && batch || ["init", "clean"].contains(&&*key.task);
                if finite || process.order == Order::Leave {
                    self.end(&key, Exit::Code(0), false);
                }
            }
            self.wait(4000);
            quiet = if self.state.index == before { quiet + 1 } else { 0 };
            if quiet == 2 {
                return assert_eq!(self.agenda.next(), None, "an idle agent has no timer");
            }
        }
        panic!("the node never comes to rest");
    }

    fn running(&self, job: &JobKey) -> Vec<&Allocation> {
        let all = self.state.allocations.values().map(Arc::as_ref);
        all.filter(|it| it.slot.job == *job && it.status() == ClientStatus::Running).collect()
    }
}

#[derive(Clone, Debug)]
enum Step {
    Run(Box<Job>),
    Ask(u8, usize),
    Obey(usize),
    ObeyAll,
    Exit(usize, Exit),
    Lose(usize),
    Wait(u64),
    Restart { reboot: bool },
    Disk { full: bool },
}

fn job(kind: JobKind, count: u32, version: u8, policy: OnExecutorLoss, hooks: bool) -> Job {
    let task = |name: &str, lifecycle: Option<(Hook, bool)>| {
        let mut task = Task::new(name, kind, "true", vec![version.to_string()]);
        task.lifecycle = lifecycle.map(|(hook, sidecar)| Lifecycle { hook, sidecar });
        (task.on_executor_loss, task.restart.attempts) = (policy, version.into());
        task.shutdown_delay = Duration::from_secs(version.into());
        task
    };
    let mut tasks = vec![task("main", None)];
    if hooks {
        tasks.push(task("init", Some((Hook::Prestart, false))));
        tasks.push(task("proxy", Some((Hook::Prestart, true))));
        tasks.push(task("clean", Some((Hook::Poststop, false))));
    }
    let ports = vec![Port { label: "http".into(), fixed: None, to: None }];
    Job::new(kind.as_str(), kind, vec![Group { count, ports, ..Group::new("g", kind, tasks) }])
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use prop::sample::select;
    let kind = select(vec![JobKind::Service, JobKind::Batch, JobKind::System]);
    let jobs = (kind, 0..4u32, 0..2u8, select(OnExecutorLoss::ALL.to_vec()), any::<bool>());
    let exit = select(vec![Exit::Code(0), Exit::Code(1), Exit::Unknown]);
    let step = prop_oneof![
        3 => jobs.prop_map(|(k, count, v, policy, hooks)| Step::Run(job(k, count, v, policy, hooks).into())),
        5 => (0..11u8, 0..60usize).prop_map(|(what, number)| Step::Ask(what, number)),
        3 => (0..60usize).prop_map(Step::Obey),
        4 => Just(Step::ObeyAll),
        6 => (0..60usize, exit).prop_map(|(number, exit)| Step::Exit(number, exit)),
        4 => (0..60usize).prop_map(Step::Lose),
        3 => (1..40u64).prop_map(Step::Wait),
        1 => any::<bool>().prop_map(|reboot| Step::Restart { reboot }),
        1 => prop::bool::weighted(0.2).prop_map(|full| Step::Disk { full }),
    ];
    prop::collection::vec(step, 1..80)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_promises_hold_throughout_and_services_end_up_as_asked(steps in steps()) {
        let mut node = Node::new();
        steps.into_iter().for_each(|step| node.step(step));
        node.calm_down();
        for (key, job) in &node.state.jobs {
            let spec = &node.state.revision(job.revision).job;
            let running = node.running(key);
            match (job.desired, spec.kind) {
                (DesiredState::Run, JobKind::Service) => {
                    prop_assert_eq!(running.len(), spec.groups[0].count as usize);
                    prop_assert!(running.iter().all(|it| it.revision == job.revision));
                }
                (DesiredState::Run, JobKind::System) => prop_assert!(running.len() <= 1),
                _ => prop_assert!(node.state.allocations_of(key).all(Allocation::is_gone)),
            }
        }
        prop_assert!(node.state.runs().all(|(_, run)| run.state == RunState::Supervised));
    }

    #[test]
    fn each_due_time_is_launched_at_most_once_whatever_the_clock_does(
        steps in prop::collection::vec((0..5u8, 1..200u64), 1..40),
    ) {
        let (crons, time_zone) = (vec!["* * * * *".to_owned()], "UTC".to_owned());
        let periodic = Some(Periodic { crons, time_zone, prohibit_overlap: false, enabled: true });
        let version = |it| Job { periodic: periodic.clone(), ..job(JobKind::Batch, 1, it, OnExecutorLoss::Adopt, false) };
        let mut node = Node::new();
        node.run(version(0));
        let mut launched_until = Timestamp::MIN;
        for (what, seconds) in steps {
            let (before, due) = (node.ever.len(), node.state.jobs[&JobKey::of(&version(0))].launches.next);
            match what {
                0 => node.wall -= Duration::from_secs(seconds),
                1 => node.restart(true),
                2 => node.run(version(seconds as u8 % 2)),
                _ => node.wait(seconds),
            }
            node.keys().iter().for_each(|key| node.end(key, Exit::Code(0), false));
            if node.ever.len() > before {
                prop_assert_eq!(node.ever.len(), before + 1);
                prop_assert!(due.is_some_and(|due| launched_until < due && due <= node.wall));
                launched_until = node.wall;
            }
        }
        let before = node.ever.len();
        node.wait(86_400);
        prop_assert_eq!(node.ever.len(), before + 1, "a day of missed times is one launch");
    }

    #[test]
    fn an_update_never_takes_down_more_than_max_parallel(
        count in 1..6u32,
        max_parallel in 1..4u32,
        order in prop::collection::vec((0..60usize, 0..8u64), 0..60),
    ) {
        let version = |version| {
            let mut job = job(JobKind::Service, count, version, OnExecutorLoss::Adopt, false);
            job.groups[0].update.max_parallel = max_parallel;
            job
        };
        let mut node = Node::new();
        node.run(version(0));
        node.calm_down();
        node.run(version(1));
        for (number, seconds) in order {
            let serving = |it: &&Arc<Allocation>| it.healthy && it.stop.is_none();
            prop_assert!(node.state.allocations.values().filter(serving).count() as u32 + max_parallel >= count);
            node.step(Step::Obey(number));
            node.wait(seconds);
        }
    }
}

#[test]
fn an_unchanged_job_changes_nothing_and_a_new_count_restarts_nothing() {
    let web = |count| job(JobKind::Service, count, 0, OnExecutorLoss::Adopt, false);
    let mut node = Node::new();
    node.run(web(2));
    node.calm_down();
    let before = node.state.clone();
    node.run(web(2));
    assert_eq!(node.state, before);
    node.run(web(3));
    node.calm_down();
    assert_eq!((node.alive.len(), node.ever.len()), (3, 3));
}

#[test]
fn a_shorter_restart_delay_applies_to_a_task_that_is_waiting() {
    let mut web = job(JobKind::Service, 1, 0, OnExecutorLoss::Adopt, false);
    let restart = &mut web.groups[0].tasks[0].restart;
    (restart.attempts, restart.delay) = (1, Duration::from_secs(3600));
    let mut node = Node::new();
    node.run(web.clone());
    node.calm_down();
    node.end(&node.keys()[0], Exit::Code(1), false);
    node.wait(60);
    assert_eq!(node.alive.len(), 0);
    web.groups[0].tasks[0].restart.delay = Duration::from_secs(1);
    node.run(web);
    node.wait(2);
    assert_eq!((node.alive.len(), node.state.allocations.len()), (1, 1));
}

#[test]
fn an_update_that_fails_goes_no_further() {
    let web = |version| job(JobKind::Service, 3, version, OnExecutorLoss::Adopt, false);
    let mut node = Node::new();
    node.run(web(0));
    node.calm_down();
    let old = node.keys();
    node.run(web(1));
    for _ in 0..20 {
        node.obey_all();
        for key in node.keys().iter().filter(|key| !old.contains(key)) {
            node.end(key, Exit::Code(1), false);
        }
        node.wait(4000);
    }
    assert_eq!(old.iter().filter(|key| node.alive.contains_key(key)).count(), 2);
}

#[test]
fn thousands_of_failures_leave_a_short_record_and_a_reboot_revives_none() {
    let mut node = Node::new();
    node.run(job(JobKind::Service, 2, 0, OnExecutorLoss::Adopt, false));
    for _ in 0..1000 {
        node.keys().iter().for_each(|key| node.end(key, Exit::Code(1), false));
        node.wait(4000);
    }
    assert_eq!(node.state.allocations.len(), collect::PAST_ALLOCATIONS_PER_JOB + 2);
    node.restart(true);
    let revived = |it: &&Arc<Allocation>| matches!(it.tasks["main"].phase, Phase::Live(_));
    assert_eq!(
        (node.state.allocations.values().filter(revived).count(), node.ever.len()),
        (2, 2004)
    );
}

#[test]
fn a_task_is_not_signalled_before_its_shutdown_delay_has_passed() {
    let mut web = job(JobKind::Service, 1, 2, OnExecutorLoss::Adopt, false);
    web.groups[0].shutdown_delay = Duration::from_secs(3);
    let mut node = Node::new();
    node.run(web.clone());
    node.calm_down();
    node.request(Request::StopJob { job: JobKey::of(&web), purge: false });
    let orders = [4, 1].map(|seconds| {
        node.wait(seconds);
        node.alive.values().next().unwrap().order
    });
    assert_eq!(orders, [Order::Run, Order::Stop]);
}

#[test]
fn a_schedule_that_a_wrong_clock_has_silenced_says_so_and_can_be_reset() {
    let (crons, time_zone) = (vec!["@hourly".to_owned()], "UTC".to_owned());
    let periodic = Some(Periodic { crons, time_zone, prohibit_overlap: true, enabled: true });
    let tick = Job { periodic, ..job(JobKind::Batch, 1, 0, OnExecutorLoss::Adopt, false) };
    let (mut node, key) = (Node::new(), JobKey::of(&tick));
    let why = |node: &Node| node.state.why_stalled(&node.state.jobs[&key], node.wall);
    node.run(tick.clone());
    node.wait(1_000_000);
    node.end(&node.keys()[0], Exit::Code(0), false);
    node.wall = Timestamp::UNIX_EPOCH;
    assert!(why(&node).unwrap().contains("in the future"));
    node.request(Request::StopJob { job: key.clone(), purge: false });
    node.run(tick);
    node.wait(3600);
    assert_eq!((node.alive.len(), why(&node)), (1, None));
    node.wait(7200);
    assert!(why(&node).unwrap().contains("has not finished"));
}

#[test]
fn a_version_that_fails_is_rolled_back_once_and_no_further() {
    let version = |version| {
        let mut web = job(JobKind::Service, 1, version, OnExecutorLoss::Adopt, false);
        (web.groups[0].update.auto_revert, web.groups[0].tasks[0].restart.attempts) = (true, 0);
        web
    };
    let mut node = Node::new();
    node.run(version(0));
    node.calm_down();
    node.run(version(1));
    for _ in 0..20 {
        node.obey_all();
        node.keys().iter().for_each(|key| node.end(key, Exit::Code(1), false));
        node.wait(60);
    }
    let current = node.state.revision(node.state.jobs.values().next().unwrap().revision);
    assert_eq!((current.version, &current.job), (2, &version(0)));
}
