//! What counts as this agent's: whose claims are believed, and which runs are another agent's.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::birth::Birth;
use super::helper::{self, Executor};
use super::sign::{self, Bond, Sign};
use super::{Attribution, Link, Logmon, Run, TaskRef};
use crate::model::path::folder_key;
use crate::model::{
    AgentKind, AllocId, Allocation, Locality, Observation, Pid, Process, ProcessTree, RunRecord,
    Unlisted, UserId,
};

pub struct Scope<'a> {
    pub observation: &'a Observation,
    pub tree: &'a ProcessTree<'a>,
    /// Other agents' too: their runs must be told from orphans before they are set aside.
    pub executors: BTreeMap<Pid, Executor>,
    listed: HashMap<&'a AllocId, &'a Allocation>,
    alloc_dirs: HashSet<String>,
    /// The processes that the embedded agent's records point at.
    named: HashMap<Pid, Sign>,
    has_rival_agent: bool,
}

impl<'a> Scope<'a> {
    pub fn new(observation: &'a Observation, tree: &'a ProcessTree<'a>) -> Self {
        let mut scope = Self {
            observation,
            tree,
            executors: BTreeMap::new(),
            listed: observation
                .listed()
                .iter()
                .map(|allocation| (&allocation.id, allocation))
                .collect(),
            alloc_dirs: observation.alloc_dirs.iter().map(|dir| folder_key(dir)).collect(),
            named: named(observation, tree),
            has_rival_agent: has_rival_agent(observation),
        };
        scope.executors = (scope.alive().filter(|process| scope.believes(process)))
            .filter_map(|process| Some((process.pid(), helper::executor(process)?)))
            .filter(|(_, executor)| scope.concerns(executor.kind))
            .collect();
        if scope.alloc_dirs.is_empty() {
            // Nomad in dev mode does not say where its folder is, but its executors do.
            let ours =
                scope.executors.values().filter(|it| scope.listed.contains_key(&it.task.alloc));
            scope.alloc_dirs = ours.map(|executor| folder_key(&executor.alloc_dir)).collect();
        }
        scope
    }

    pub fn alive(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.tree.processes().iter().filter(|process| process.is_alive())
    }

    /// Anybody can start a process that looks like a helper, but not as the agent's user.
    fn believes(&self, process: &Process) -> bool {
        self.observation
            .agent_user()
            .is_none_or(|user| [user, UserId::ROOT].contains(&process.user))
    }

    pub fn concerns(&self, kind: AgentKind) -> bool {
        self.observation.kind().is_none_or(|ours| ours == kind)
    }

    /// `None`: where this agent keeps its allocations is not known.
    pub fn is_our_dir(&self, alloc_dir: &str) -> Option<bool> {
        (!self.alloc_dirs.is_empty()).then(|| self.alloc_dirs.contains(&folder_key(alloc_dir)))
    }

    pub fn allocation(&self, id: &AllocId) -> Option<&'a Allocation> {
        match self.observation.unlisted.get(id) {
            Some(Unlisted::Elsewhere(allocation)) => Some(allocation),
            _ => self.listed.get(id).copied(),
        }
    }

    pub fn driver(&self, task: &TaskRef) -> Option<&'a str> {
        Some(&self.allocation(&task.alloc)?.task(&task.name)?.driver)
    }

    /// Whether the API says that this task's driver has no executor.
    pub fn has_other_driver(&self, task: &TaskRef) -> bool {
        let status = self.allocation(&task.alloc).and_then(|it| it.task(&task.name));
        status.is_some_and(|status| !status.has_executor())
    }

    /// The signs that count. An agent cannot condemn what its own user could not signal.
    pub fn signs(&self, process: &Process) -> Vec<Sign> {
        if self.observation.agent_user().is_some_and(|user| !user.may_signal(process.user)) {
            return Vec::new();
        }
        let is_forged = |sign: &Sign| {
            let is_listed =
                sign.task.as_ref().is_some_and(|it| self.listed.contains_key(&it.alloc));
            is_listed
                && sign.alloc_dir.as_deref().and_then(|dir| self.is_our_dir(dir)) == Some(false)
        };
        // The embedded agent keeps its cgroups in a folder that is named after its node.
        let is_anothers = |sign: &Sign| match (&sign.link, &self.observation.node) {
            (Link::Cgroup(path), Some(node)) if sign.kind == AgentKind::Embedded => {
                !path.contains(&format!("/opsctl-{}/", node.id.short()))
            }
            _ => false,
        };
        let counts = |it: &Sign| self.concerns(it.kind) && !is_forged(it) && !is_anothers(it);
        let marked = sign::claimed_task(process).filter(|(task, _)| self.has_other_driver(task));
        let marked = marked.map(|(task, _)| Sign {
            kind: AgentKind::Nomad,
            task: Some(task),
            alloc_dir: None,
            bond: None,
            link: Link::Marks,
        });
        (self.named.get(&process.pid()).cloned().into_iter())
            .chain(sign::signs(process).filter(counts))
            .chain(marked)
            .chain(self.born_of_a_task(process).map(|(sign, _)| sign))
            .collect()
    }

    pub fn is_windows(&self) -> bool {
        !self.observation.host.platform.is_linux()
    }

    /// `None`: it may be this agent's or another's.
    pub fn owns(&self, run: &Run) -> Option<bool> {
        let executor = run.executor.and_then(|pid| self.tree.get(pid));
        if executor.zip(self.observation.agent_user()).is_some_and(|(it, user)| it.user != user) {
            return Some(false);
        }
        self.owns_task(run.task.as_ref(), run.alloc_dir.as_deref())
    }

    fn owns_task(&self, task: Option<&TaskRef>, alloc_dir: Option<&str>) -> Option<bool> {
        let is_listed = task.is_some_and(|task| self.listed.contains_key(&task.alloc));
        match alloc_dir.and_then(|dir| self.is_our_dir(dir)) {
            Some(false) if is_listed => Some(false),
            _ if is_listed => Some(true),
            Some(is_ours) => Some(is_ours),
            // Nothing can be done about it then, so what the OS proves is reported, whoever's it is.
            None if !self.observation.is_local() => Some(true),
            None => (!self.has_rival_agent).then_some(true),
        }
    }

    pub fn logmons(&self) -> Vec<Logmon> {
        let logmon = |process: &Process| {
            let logs = process.holdings.iter().flat_map(|holdings| &holdings.logs);
            let sign = logs.filter_map(|path| sign::of_log(path)).next();
            let (task, alloc_dir) =
                sign.map(|sign| (sign.task, sign.alloc_dir)).unwrap_or_default();
            let is_ours = self.owns_task(task.as_ref(), alloc_dir.as_deref()) == Some(true)
                && self.observation.agent_user().is_none_or(|user| user == process.user);
            let connected = helper::is_connected(process);
            is_ours.then_some(Logmon { pid: process.pid(), task, connected })
        };
        // On Windows nothing shows whose logs one collects, and so whether it is still needed.
        let are_judged = self.concerns(AgentKind::Nomad) && !self.is_windows();
        let is_logmon = |it: &&Process| are_judged && helper::is_logmon(it);
        self.alive().filter(is_logmon).filter_map(logmon).collect()
    }

    /// With neither cgroups nor logs, the main process of a dead executor looks like anybody's
    /// background job with copied variables. It is no victim, but the node is not cleared either.
    pub fn unproven(&self, attribution: &Attribution) -> Vec<(TaskRef, Pid)> {
        if self.is_windows() {
            return self.unproven_parentless(attribution);
        }
        let would_show = |task: &TaskRef| {
            let current = attribution.current(task).and_then(|run| self.tree.get(run.main?));
            current.is_some_and(|main| sign::signs(main).next().is_some())
        };
        let suspect = |process: &Process| {
            let (task, alloc_dir) = sign::claimed_task(process)?;
            let directory = process.holdings.as_ref()?.directory.as_deref()?;
            let fits = self.is_our_dir(&alloc_dir?) == Some(true)
                && directory.contains(task.alloc.as_str())
                && self.is_detached_main(process)
                && self.observation.agent_user().is_some_and(|user| user.may_signal(process.user))
                && attribution.run_of(process.pid()).is_none()
                && !would_show(&task);
            fits.then_some((task, process.pid()))
        };
        self.alive().filter_map(suspect).collect()
    }

    /// An executor starts the main process in its own session, but in a new process group.
    pub fn is_detached_main(&self, process: &Process) -> bool {
        match self.is_windows() {
            true => self.born_of_a_task(process).is_some_and(|(_, it)| it == Birth::AtStart),
            false => process.group == process.pid() && self.leader(process).is_none(),
        }
    }

    /// The live leader of its session. A session's number is not reused while it has members.
    pub fn leader(&self, process: &Process) -> Option<&'a Process> {
        self.tree.get(process.session).filter(|leader| leader.is_alive())
    }
}

fn named(observation: &Observation, tree: &ProcessTree) -> HashMap<Pid, Sign> {
    let sign = |record: &RunRecord, link| Sign {
        kind: AgentKind::Embedded,
        task: Some(TaskRef { alloc: record.alloc_id.clone(), name: record.task.clone() }),
        alloc_dir: observation.alloc_dirs.first().cloned(),
        bond: Some(Bond::Run(record.id.clone())),
        link,
    };
    let records = || observation.records.iter().flatten();
    let by_mark: HashMap<_, _> = records().filter_map(|it| Some((it.mark?, it))).collect();
    let link = if observation.host.platform.is_linux() { Link::Limit } else { Link::Job };
    let marked = observation.processes.iter().filter_map(|process| {
        Some((process.pid(), sign(by_mark.get(&process.run_mark?)?, link.clone())))
    });
    let mains = records().filter_map(|record| {
        let main =
            record.main.filter(|main| tree.get(main.pid).is_some_and(|it| it.identity.is(main)))?;
        Some((main.pid, sign(record, Link::Named)))
    });
    marked.chain(mains).collect()
}

/// Whether another agent of the same program, with tasks of its own, may be running here.
fn has_rival_agent(observation: &Observation) -> bool {
    let Locality::Local { process: ours, .. } = observation.locality else { return true };
    let name = observation.processes.iter().find(|it| it.pid() == ours.pid).map(|it| &it.name);
    observation.processes.iter().any(|other| {
        let holds = |file: &str| other.locks().iter().any(|lock| lock.path.ends_with(file));
        let only_serves = holds("/raft.db") && !holds("/state.db");
        other.pid() != ours.pid
            && Some(&other.name) == name
            && helper::is_agent(other)
            && !only_serves
    })
}
