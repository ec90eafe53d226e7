//! Builds observations for tests, modelled on what real Nomad produces.

use jiff::Timestamp;

use crate::diagnose::{Options, Report, diagnose};
use crate::model::{
    Agent, Allocation, CgroupPath, ClientStatus, Container, ContainerView, DesiredStatus, Engine,
    EngineAnswer, EngineKind, Holdings, Host, Identity, LocalSocket, Locality, MountSource, NodeId,
    Observation, Output, Pid, Process, Scheduler, Snapshot, TaskState, TaskStatus, Ticks, UserId,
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

    /// `web` is a healthy container without loggers. Its shim is pid 20 and its main process 21.
    /// `ID` in `cgroup` stands for its id.
    pub(crate) fn with_container(cgroup: &str) -> Self {
        let (mut stage, id) = (Self::new(), "c".repeat(64));
        let mount =
            |path: &str| MountSource { device: (8, 1), path: path.to_owned(), is_deleted: false };
        stage.0.agent.as_mut().unwrap().node_id = Some(NodeId::default());
        stage.0.alloc_source = Some(mount("/data/alloc"));
        stage.allocation().tasks[0].driver = "docker".into();
        stage.process(20, 1, 20).command = vec!["containerd-shim".into(), "-id".into(), id.clone()];
        let binds = ["alloc", "web/local"].map(|it| format!("/data/alloc/{ALLOC}/{it}"));
        let mounts = binds.iter().map(|it| mount(it)).collect();
        let main = stage.process(21, 20, 21);
        main.main_cgroup = Some(CgroupPath::V2(cgroup.replace("ID", &id)));
        main.container = Some(Box::new(ContainerView { mounts, has_network: true }));
        let container = Container {
            id: id.as_str().into(),
            name: format!("web-{ALLOC}"),
            label: Some(ALLOC.into()),
            binds: binds.into(),
            ..Container::default()
        };
        let answer = EngineAnswer::Listed(vec![container]);
        stage.0.engines = vec![Engine { kind: EngineKind::Docker, socket: "/s".into(), answer }];
        stage
    }

    /// What the engine says of that container.
    pub(crate) fn listed(&mut self) -> &mut Container {
        let EngineAnswer::Listed(all) = &mut self.0.engines[0].answer else { unreachable!() };
        &mut all[0]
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
