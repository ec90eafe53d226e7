//! What is this agent's, and what is another's.
//!
//! A name, a path or a command line proves nothing: other programs and other agents have the same
//! ones. It takes a fact that ties the process to this very agent.

use std::collections::{BTreeMap, HashMap};

use super::claims::Claims;
use super::evidence::{Evidence, Fingerprint, Owner, TaskFile, undeleted};
use super::records::Records;
use super::workload::{self, Workload, is_launcher, is_logmon};
use super::{Link, TaskRef};
use crate::model::path::folder_key;
use crate::model::{
    AllocId, Allocation, FileId, Observation, Pid, Process, ProcessTree, Unlisted, UserId,
};

pub(super) struct Scope<'a> {
    pub observation: &'a Observation,
    pub tree: &'a ProcessTree<'a>,
    pub workloads: &'static [&'static dyn Workload],
    /// `None` unless the agent is proved to run on this host.
    pub agent: Option<&'a Process>,
    pub records: Records<'a>,
    /// Other agents' too: their tasks must be set aside before anything is called an orphan.
    pub executors: BTreeMap<Pid, Executor>,
    pub logmons: Vec<(&'a Process, Owner, Option<TaskRef>)>,
    pub claims: Claims<'a>,
    listed: HashMap<&'a AllocId, &'a Allocation>,
    /// The spellings of the agent's allocation folder. Empty if it is not known.
    folder_paths: Vec<String>,
    folder: Option<FileId>,
}

pub(super) struct Executor {
    pub owner: Owner,
    pub workload: &'static dyn Workload,
    /// What its command line says.
    pub claim: TaskFile,
}

impl<'a> Scope<'a> {
    pub(super) fn new(observation: &'a Observation, tree: &'a ProcessTree<'a>) -> Self {
        let mut scope = Self {
            observation,
            tree,
            workloads: workload::of(observation),
            agent: observation.agent_process().and_then(|agent| tree.get(agent.pid)),
            records: Records::of(observation),
            executors: BTreeMap::new(),
            logmons: Vec::new(),
            claims: Claims::default(),
            listed: observation.listed().iter().map(|it| (&it.id, it)).collect(),
            folder_paths: observation.alloc_dirs.iter().map(|dir| folder_key(dir)).collect(),
            folder: observation.alloc_folder,
        };
        if scope.folder_paths.is_empty() {
            scope.learn_folder();
        }
        // Anybody can start a process that looks like a helper, but not as the agent's user.
        let user = observation.agent_user();
        let trusted =
            |it: &&Process| user.is_none_or(|user| [user, UserId::ROOT].contains(&it.user));
        for process in scope.alive().filter(trusted) {
            scope.executors.extend(scope.executor(process).map(|it| (process.pid(), it)));
            scope.logmons.extend(scope.logmon(process));
        }
        scope.claims = Claims::of(&scope);
        scope
    }

    /// Nomad in dev mode does not say where its folder is, but its own children do.
    fn learn_folder(&mut self) {
        for child in self.agent.into_iter().flat_map(|agent| self.tree.children(agent.pid())) {
            let claim = self.workloads.iter().find_map(|it| it.executor(child));
            let open = self.open_task_file(child);
            self.folder = self.folder.or(open.as_ref().and_then(|(_, folder)| *folder));
            for file in claim.into_iter().chain(open.map(|(file, _)| file)) {
                let path = folder_key(&file.alloc_dir);
                if !self.folder_paths.contains(&path) {
                    self.folder_paths.push(path);
                }
            }
        }
    }

    fn executor(&self, process: &Process) -> Option<Executor> {
        let (workload, claim) =
            self.workloads.iter().find_map(|&it| Some((it, it.executor(process)?)))?;
        let by_claim = self.owner_of_folder(process, &claim.alloc_dir, None);
        let owner = match self.open_task_file(process) {
            _ if !self.runs_as_agent(process) => Owner::Other,
            _ if workload.is_recorded_executor(self, process) => Owner::Ours,
            Some((file, folder)) => self.owner_of_folder(process, &file.alloc_dir, folder),
            // It has not opened its log yet, or this observation cannot show open files.
            None if self.is_started_by_agent(process) || !self.shows_open_files() => by_claim,
            None if process.holdings.is_none() => by_claim.min(Owner::Unknown),
            None => Owner::Other,
        };
        Some(Executor { owner, workload, claim })
    }

    fn logmon(&self, process: &'a Process) -> Option<(&'a Process, Owner, Option<TaskRef>)> {
        if !is_logmon(process) || !self.workloads.iter().any(|it| it.has_logmons()) {
            return None;
        }
        let open = self.open_task_file(process);
        let owner = match &open {
            _ if !self.runs_as_agent(process) => Owner::Other,
            Some((file, folder)) => self.owner_of_folder(process, &file.alloc_dir, *folder),
            None if self.is_started_by_agent(process) || self.agent.is_none() => Owner::Ours,
            // Nothing ties it to any agent, so it says nothing about rivals either.
            None => return None,
        };
        Some((process, owner, open.map(|(file, _)| file.task)))
    }

    /// The task's file that a helper has open, and the allocation folder that it lies in.
    fn open_task_file(&self, helper: &Process) -> Option<(TaskFile, Option<FileId>)> {
        let holdings = helper.holdings.as_ref()?;
        let file = holdings.task_files.iter().find_map(|path| self.task_file(path))?;
        Some((file, holdings.folder))
    }

    fn task_file(&self, path: &str) -> Option<TaskFile> {
        self.workloads.iter().find_map(|it| it.task_file(undeleted(path)))
    }

    /// Windows does not show them, and snapshots of the first release lack an executor's.
    fn shows_open_files(&self) -> bool {
        self.agent.is_some_and(|agent| agent.namespaces.is_some())
    }

    fn runs_as_agent(&self, helper: &Process) -> bool {
        self.observation.agent_user().is_none_or(|user| user == helper.user)
    }

    fn is_started_by_agent(&self, helper: &Process) -> bool {
        let mut ancestors = self.tree.ancestors(helper.pid());
        let starter = ancestors.find(|it| !is_launcher(it)).map(Process::pid);
        self.agent.is_some_and(|agent| Some(agent.pid()) == starter)
    }

    /// Whose allocation folder a process means by `path`. `folder` is its identity, if known.
    pub(super) fn owner_of_folder(
        &self,
        process: &Process,
        path: &str,
        folder: Option<FileId>,
    ) -> Owner {
        let mounts = |process: &Process| process.namespaces.map(|it| it.mount);
        let sees_same_paths = self.agent.is_none_or(|agent| mounts(agent) == mounts(process));
        match (folder.zip(self.folder), self.is_our_path(path)) {
            (Some((its, ours)), _) if its == ours => Owner::Ours,
            (Some(_), _) | (None, Some(false)) => Owner::Other,
            (None, Some(true)) if sees_same_paths => Owner::Ours,
            // Without a local agent nothing can be ended, so what the OS shows is reported.
            (None, None) if self.agent.is_none() => Owner::Ours,
            (None, _) => Owner::Unknown,
        }
    }

    /// Compares text alone. `None`: where this agent keeps its allocations is not known.
    pub(super) fn is_our_path(&self, alloc_dir: &str) -> Option<bool> {
        (!self.folder_paths.is_empty()).then(|| self.folder_paths.contains(&folder_key(alloc_dir)))
    }

    /// What its standard output and standard error say, whichever agent's they are.
    pub(super) fn output_evidence(&self, process: &Process) -> impl Iterator<Item = Evidence> {
        process.outputs.iter().filter_map(|output| {
            let file = self.task_file(&output.path).filter(|file| file.is_output)?;
            let opening = output.opening.map(Fingerprint::Opening);
            Some(Evidence {
                owner: self.owner_of_folder(process, &file.alloc_dir, output.folder),
                task: Some(file.task),
                alloc_dir: Some(file.alloc_dir),
                fingerprint: file.run.map(Fingerprint::Run).or(opening),
                link: Link::Log(undeleted(&output.path).to_owned()),
            })
        })
    }

    /// All that ties the process to this agent, or may. The strongest kind comes first.
    pub(super) fn evidence(&self, process: &Process) -> Vec<Evidence> {
        // An agent cannot have started what its own user could not signal.
        if self.observation.agent_user().is_some_and(|user| !user.may_signal(process.user)) {
            return Vec::new();
        }
        let own = self.workloads.iter().flat_map(|it| it.evidence(self, process));
        let all = own.chain(self.output_evidence(process));
        let mut all: Vec<_> = all.filter(|it| it.owner != Owner::Other).collect();
        all.sort_by_key(|it| it.link == Link::Variables);
        all
    }

    /// Whether evidence can make this process a task's without descent from a member.
    ///
    /// A task's session is led by its executor, by one of its own processes, or by nobody. So a
    /// process in an outsider's session was not started by a task, whatever it has opened or been
    /// moved into.
    pub(super) fn may_stand_alone(&self, process: &Process, evidence: &Evidence) -> bool {
        let is_taken_in = matches!(evidence.fingerprint, Some(Fingerprint::Run(_)));
        is_taken_in || !self.tree.is_led_by_another(process)
    }

    pub(super) fn is_lost_main(&self, process: &Process) -> bool {
        self.workloads.iter().any(|it| it.is_lost_main(self, process))
    }

    /// Whether it shares a namespace with another agent, and not with this one.
    pub(super) fn is_in_rivals_namespace(&self, process: &Process) -> bool {
        let (Some(its), Some(ours)) = (process.namespaces, self.agent.and_then(|it| it.namespaces))
        else {
            return false;
        };
        self.claims.rivals.iter().flatten().any(|rival| {
            its.pid == rival.pid && its.pid != ours.pid
                || its.mount == rival.mount && its.mount != ours.mount
        })
    }

    pub(super) fn shares_pids_with_agent(&self, process: &Process) -> bool {
        let pids = |process: &Process| process.namespaces.map(|it| it.pid);
        self.agent.is_none_or(|agent| pids(agent) == pids(process))
    }

    /// Whether another agent's tasks could be in this agent's PID namespace.
    pub(super) fn has_rival_beside_agent(&self) -> bool {
        let Some(agent) = self.agent else { return false };
        let mut places = self.claims.rivals.iter().map(|rival| rival.zip(agent.namespaces));
        places.any(|both| both.is_none_or(|(rival, ours)| rival.pid == ours.pid))
    }

    pub(super) fn alive(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        self.tree.processes().iter().filter(|process| process.is_alive())
    }

    pub(super) fn is_listed(&self, id: &AllocId) -> bool {
        self.listed.contains_key(id)
    }

    pub(super) fn allocation(&self, id: &AllocId) -> Option<&'a Allocation> {
        match self.observation.unlisted.get(id) {
            Some(Unlisted::Elsewhere(allocation)) => Some(allocation),
            _ => self.listed.get(id).copied(),
        }
    }

    pub(super) fn driver(&self, task: &TaskRef) -> Option<&'a str> {
        Some(&self.allocation(&task.alloc)?.task(&task.name)?.driver)
    }

    /// Whether the API says that this task's driver has no executor.
    pub(super) fn has_other_driver(&self, task: &TaskRef) -> bool {
        let status = self.allocation(&task.alloc).and_then(|it| it.task(&task.name));
        status.is_some_and(|status| !status.has_executor())
    }
}
