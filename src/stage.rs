//! Builds observations for tests, modelled on what real Nomad produces.

use jiff::Timestamp;

use crate::diagnose::{Options, Report, diagnose};
use crate::model::{
    Agent, Allocation, ClientStatus, DesiredStatus, Holdings, Host, Identity, LocalSocket,
    Locality, Observation, Output, Pid, Process, Scheduler, Snapshot, TaskState, TaskStatus, Ticks,
    UserId,
};

pub(crate) const ALLOC: &str = "aaaaaaaa-0000-4000-8000-000000000000";
pub(crate) const NOBODY: UserId = UserId(65534);

/// A local root agent, pid 10, with one running allocation of one task, `web`. Each process's start
/// time, in ticks, equals its PID.
pub(crate) struct Stage(pub Observation);

impl Stage {
    pub(crate) fn new() -> Self {
        let task =
            TaskStatus { name: "web".into(), state: TaskState::Running, ..TaskStatus::default() };
        let taken = Timestamp::from_second(1_000_000).unwrap();
        let allocation = Allocation {
            id: ALLOC.into(),
            name: "shop.front[0]".into(),
            namespace: "default".into(),
            job: "shop".into(),
            group: "front".into(),
            scheduler: Scheduler::Service,
            count: 1,
            desired_status: DesiredStatus::Run,
            client_status: ClientStatus::Running,
            created: taken,
            modified: taken,
            tasks: vec![task],
            ..Allocation::default()
        };
        let mut stage = Self(Observation {
            taken,
            host: Host { now: Ticks(100_000), ticks_per_second: 100, ..Host::default() },
            agent: Some(Agent::default()),
            alloc_dirs: vec!["/data/alloc".into()],
            allocations: Some(vec![allocation]),
            ..Observation::default()
        });
        stage.process(1, 0, 1);
        let agent = stage.process(10, 1, 10);
        (agent.name, agent.command) = ("nomad".into(), vec!["nomad".into(), "agent".into()]);
        stage.0.locality = Locality::Local { process: agent.identity, user: UserId::ROOT };
        stage
    }

    /// The report for two observations, ten seconds apart, that both show this state.
    pub(crate) fn report(&self) -> Report {
        let mut earlier = self.0.clone();
        earlier.host.now.0 -= 1000;
        diagnose(Snapshot { earlier: Some(earlier), latest: self.0.clone() }, &Options::default())
    }

    pub(crate) fn allocation(&mut self) -> &mut Allocation {
        &mut self.0.allocations.as_mut().unwrap()[0]
    }

    /// Adds a process, in the process group of its session's leader.
    pub(crate) fn process(&mut self, pid: u32, parent: u32, session: u32) -> &mut Process {
        self.0.processes.push(Process {
            identity: Identity { pid: Pid(pid), started: Ticks(pid.into()), ..Identity::default() },
            parent: Pid(parent),
            group: Pid(session),
            session: Pid(session),
            holdings: Some(Box::default()),
            ..Process::default()
        });
        self.get(pid)
    }

    pub(crate) fn get(&mut self, pid: u32) -> &mut Process {
        self.0.processes.iter_mut().find(|process| process.pid() == Pid(pid)).unwrap()
    }

    pub(crate) fn holdings(&mut self, pid: u32) -> &mut Holdings {
        self.get(pid).holdings.as_mut().unwrap()
    }

    pub(crate) fn executor(&mut self, pid: u32) -> &mut Process {
        let config = format!(r#"{{"LogFile":"/data/alloc/{ALLOC}/web/executor.out"}}"#);
        self.process(pid, 10, pid).command = vec!["nomad".into(), "executor".into(), config];
        let socket = |listening| LocalSocket { path: "/tmp/plugin1".into(), listening };
        self.holdings(pid).sockets = vec![socket(true), socket(false)];
        self.get(pid)
    }

    /// Adds a process in the cgroup that all runs of the task share.
    pub(crate) fn member(&mut self, pid: u32, parent: u32, session: u32) -> &mut Process {
        let process = self.process(pid, parent, session);
        process.cgroups = vec![format!("/nomad/{ALLOC}.web")];
        process
    }

    /// Adds an executor, and its main process with the next PID.
    pub(crate) fn run(&mut self, executor: u32) {
        self.executor(executor);
        self.member(executor + 1, executor, executor).group = Pid(executor + 1);
    }

    pub(crate) fn log(&mut self, pid: u32, opening: u32) {
        let path = format!("/data/alloc/{ALLOC}/alloc/logs/.web.stdout.fifo");
        self.get(pid).outputs =
            vec![Output { descriptor: 1, path, opening: Some(opening), folder: None }];
    }

    pub(crate) fn task_variables(&mut self, pid: u32) {
        let shared = format!("/data/alloc/{ALLOC}/alloc");
        let task_variables =
            [("NOMAD_ALLOC_ID", ALLOC), ("NOMAD_TASK_NAME", "web"), ("NOMAD_ALLOC_DIR", &shared)];
        self.holdings(pid).task_variables =
            task_variables.map(|(name, value)| (name.into(), value.into())).into();
        self.holdings(pid).directory = Some(format!("/data/alloc/{ALLOC}/web"));
    }

    pub(crate) fn kill(&mut self, pid: u32) {
        self.0.processes.retain(|process| process.pid() != Pid(pid));
        let children = self.0.processes.iter_mut().filter(|process| process.parent == Pid(pid));
        children.for_each(|child| child.parent = Pid::INIT);
    }
}
