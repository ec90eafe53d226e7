//! A made-up Nomad node, the same on every run: for screen snapshots, and for the benchmark.

use jiff::Timestamp;
use opsctl::model::{
    Agent, AllocId, Allocation, ClientStatus, DesiredStatus, Holdings, Host, Identity, LocalSocket,
    Locality, Node, Observation, Pid, Port, Process, Protocol, Scheduler, TaskEvent, TaskState,
    TaskStatus, Ticks, UserId,
};

const AGENT: u32 = 10;

/// Every process starts at the tick that is its PID.
#[derive(Clone)]
pub(crate) struct Staged(pub Observation);

impl Staged {
    pub(crate) fn new() -> Self {
        let id = "6f1c2a9e-0000-4000-8000-000000000000";
        let (name, status) = ("web-3".to_owned(), "ready".to_owned());
        let mut staged = Self(Observation {
            taken: Timestamp::from_second(1_800_000_000).unwrap(),
            host: Host {
                name: name.clone(),
                now: Ticks(800_000),
                ticks_per_second: 100,
                users: [(UserId::ROOT, "root".to_owned())].into(),
                ..Host::default()
            },
            address: Some("http://127.0.0.1:4646".into()),
            agent: Some(Agent {
                version: "1.11.3".into(),
                node_id: Some(id.into()),
                ..Agent::default()
            }),
            node: Some(Node { id: id.into(), name, status, eligible: true, ..Node::default() }),
            alloc_dirs: vec!["/data/alloc".into()],
            allocations: Some(Vec::new()),
            ..Observation::default()
        });
        staged.process(1, 0, 1, &["/sbin/init"]);
        let agent = staged.process(AGENT, 1, AGENT, &["/usr/bin/nomad", "agent"]).identity;
        staged.0.locality = Locality::Local { process: agent, user: UserId::ROOT };
        staged
    }

    /// A running allocation with the one task `main`.
    pub(crate) fn allocation(&mut self, job: &str, index: u32, count: u32) -> AllocId {
        let number = self.0.listed().len() as u32 + 1;
        let id = format!("{:08x}-0000-4000-8000-000000000000", number.wrapping_mul(0x9e37_79b9));
        let time = self.0.taken - jiff::SignedDuration::from_secs(8000);
        let started =
            TaskEvent { time, kind: "Started".into(), message: "Task started".into(), cause: None };
        let task = TaskStatus {
            name: "main".into(),
            state: TaskState::Running,
            started: Some(time),
            events: vec![started],
            ..TaskStatus::default()
        };
        let node_id = self.0.node.as_ref().unwrap().id.clone();
        self.0.allocations.get_or_insert_default().push(Allocation {
            node_id,

            id: AllocId(id.clone()),
            name: format!("{job}.app[{index}]"),
            namespace: "default".into(),
            job: job.into(),
            group: "app".into(),
            scheduler: Scheduler::Service,
            count,
            desired_status: DesiredStatus::Run,
            client_status: ClientStatus::Running,
            created: time,
            modified: time,
            tasks: vec![task],
            ..Allocation::default()
        });
        AllocId(id)
    }

    /// An executor, and with the PIDs after its own, the main process and its workers.
    pub(crate) fn run(&mut self, alloc: &AllocId, executor: u32, program: &str, workers: u32) {
        let config = format!(r#"{{"LogFile":"/data/alloc/{alloc}/main/executor.out"}}"#);
        let socket = |listening| LocalSocket { path: "/tmp/plugin1".into(), listening };
        let holdings =
            Holdings { sockets: vec![socket(true), socket(false)], ..Holdings::default() };
        self.process(executor, AGENT, executor, &["/usr/bin/nomad", "executor", &config])
            .holdings = Some(holdings.into());
        let main = executor + 1;
        for pid in main..=main + workers {
            let (parent, role) = if pid == main { (executor, "serve") } else { (main, "worker") };
            let member = self.process(pid, parent, executor, &[program, role]);
            (member.group, member.cgroups) = (Pid(main), vec![format!("/nomad/{alloc}.main")]);
        }
        let address = ([127, 0, 0, 1], 20_000 + executor as u16).into();
        let ports = vec![Port { protocol: Protocol::Tcp, address }];
        self.get(main).holdings = Some(Holdings { ports, ..Holdings::default() }.into());
    }

    pub(crate) fn process(
        &mut self,
        pid: u32,
        parent: u32,
        session: u32,
        command: &[&str],
    ) -> &mut Process {
        self.0.processes.push(Process {
            identity: Identity { pid: Pid(pid), started: Ticks(pid.into()), ..Identity::default() },
            parent: Pid(parent),
            group: Pid(session),
            session: Pid(session),
            command: command.iter().map(|&word| word.to_owned()).collect(),
            memory_bytes: u64::from(pid % 97 + 3) << 20,
            threads: 1,
            holdings: Some(Box::default()),
            ..Process::default()
        });
        self.0.processes.last_mut().unwrap()
    }

    pub(crate) fn get(&mut self, pid: u32) -> &mut Process {
        self.0.processes.iter_mut().rfind(|process| process.pid() == Pid(pid)).unwrap()
    }

    pub(crate) fn kill(&mut self, pid: u32) {
        self.0.processes.retain(|process| process.pid() != Pid(pid));
        let children = self.0.processes.iter_mut().filter(|process| process.parent == Pid(pid));
        children.for_each(|child| child.parent = Pid::INIT);
    }

    /// A second passes, in which each process uses as many percent as its PID leaves over 7.
    pub(crate) fn observe(&mut self) -> Observation {
        self.0.host.now.0 += 100;
        self.0.taken += jiff::SignedDuration::from_secs(1);
        for process in &mut self.0.processes {
            process.cpu_ms += u64::from(process.pid().0 % 7) * 10;
        }
        self.0.clone()
    }
}
