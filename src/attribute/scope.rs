//! What is this agent's, and what is another's.
//!
//! A name, a path or a command line proves nothing: other programs and other agents have the same
//! ones. It takes a fact that ties the process to this very agent.

use std::collections::{BTreeMap, HashMap};

use super::claims::Claims;
use super::evidence::{Evidence, Fingerprint, Owner, TaskFile, claimed_task};
use super::records::Records;
use super::workload::{self, Workload, driver, is_connected, is_launcher, is_logmon};
use super::{Link, Plugin};
use crate::model::path::{folder_key, undeleted};
use crate::model::{
    AllocId, Allocation, FileId, Observation, Pid, Process, ProcessTree, TaskRef, TaskStatus,
    Unlisted, UserId,
};

pub(super) struct Scope<'a> {
    pub observation: &'a Observation,
    pub tree: &'a ProcessTree<'a>,
    pub workloads: &'static [&'static dyn Workload],
    /// `None` unless the agent is proved to run on this host.
    pub agent: Option<&'a Process>,
    pub records: Records<'a>,
    pub plugins: Vec<Plugin>,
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
            records: Records::default(),
            plugins: Vec::new(),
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
        scope.records = Records::of(observation, driver::own_runs(&scope).collect());
        scope.plugins = driver::plugins(&scope);
        for process in scope.trusted() {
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
            let files = claim.into_iter().chain(open.map(|(file, _)| file));
            for file in files.filter(|it| driver::data_folder(&it.alloc_dir).is_none()) {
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
        let by_claim = self.owner_of_file(process, &claim, None);
        let owner = if !self.runs_as_agent(process) {
            Owner::Other
        } else if workload.is_recorded_executor(self, process) {
            Owner::Ours
        } else if let Some((file, folder)) = self.open_task_file(process) {
            // If the folder has been moved aside, the command line still has the agent's path.
            self.owner_of_file(process, &file, folder).max(by_claim.min(Owner::Unknown))
        } else if self.is_started_by_agent(process) || !self.shows_open_files() {
            // It has not opened its log yet, or there is no way to see that.
            by_claim
        } else if process.holdings.is_none() {
            by_claim.min(Owner::Unknown)
        } else {
            Owner::Other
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

    /// An agent that is killed while it starts a logmon leaves one that has no file open.
    pub(super) fn unproven_logmons(&self) -> impl Iterator<Item = &'a Process> {
        let is_possible =
            self.workloads.iter().any(|it| it.has_logmons()) && !self.has_rival_beside_agent();
        self.alive().filter(move |it| {
            is_possible
                && is_logmon(it)
                && is_connected(it) == Some(false)
                && self.runs_as_agent(it)
                && self.shares_pids_with_agent(it)
                && self.logmon(it).is_none()
        })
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
    /// Those are the observations that lack namespaces too.
    fn shows_open_files(&self) -> bool {
        self.agent.is_some_and(|agent| agent.namespaces.is_some())
    }

    fn runs_as_agent(&self, helper: &Process) -> bool {
        self.observation.agent_user().is_none_or(|user| user == helper.user)
    }

    fn is_started_by_agent(&self, helper: &Process) -> bool {
        let mut ancestors = self.tree.ancestors(helper.pid());
        let is_plugin = |it: &Process| self.plugins.iter().any(|plugin| plugin.pid == it.pid());
        let starter = ancestors.find(|it| !is_launcher(it) && !is_plugin(it)).map(Process::pid);
        self.agent.is_some_and(|agent| Some(agent.pid()) == starter)
    }

    fn owner_of_file(&self, process: &Process, file: &TaskFile, folder: Option<FileId>) -> Owner {
        driver::owner(self, process, file)
            .unwrap_or_else(|| self.owner_of_folder(process, &file.alloc_dir, folder))
    }

    /// Whose allocation folder a process means by `path`. `folder` is its identity, if known.
    pub(super) fn owner_of_folder(
        &self,
        process: &Process,
        path: &str,
        folder: Option<FileId>,
    ) -> Owner {
        match (folder.zip(self.folder), self.is_our_path(path)) {
            (Some((its, ours)), _) if its == ours => Owner::Ours,
            (Some(_), _) | (None, Some(false)) => Owner::Other,
            (None, Some(true)) => self.owner_by_mounts(process),
            // Without a local agent nothing can be ended, so what the OS shows is reported.
            (None, None) if self.agent.is_none() => Owner::Ours,
            (None, None) => Owner::Unknown,
        }
    }

    /// Whose folder the process finds at the path of the agent's. In a container it is another one.
    pub(super) fn owner_by_mounts(&self, process: &Process) -> Owner {
        let mounts = |process: &Process| process.namespaces.map(|it| it.mount);
        if self.agent.is_none_or(|agent| mounts(agent) == mounts(process)) {
            return Owner::Ours;
        }
        match process.holdings.as_ref().and_then(|it| it.folder_at_agents_path).zip(self.folder) {
            Some((its, ours)) if its == ours => Owner::Ours,
            Some(_) => Owner::Other,
            None => Owner::Unknown,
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
            // If the folder has been moved aside, the variables still have the agent's path.
            let claimed = claimed_task(process).and_then(|(_, alloc_dir)| alloc_dir);
            let by_claim =
                claimed.map_or(Owner::Other, |it| self.owner_of_folder(process, &it, None));
            let by_file = self.owner_of_file(process, &file, output.folder);
            Some(Evidence {
                owner: by_file.max(by_claim.min(Owner::Unknown)),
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

    pub(super) fn is_lost_main(&self, process: &Process) -> bool {
        self.workloads.iter().any(|it| it.is_lost_main(self, process))
    }

    /// Whether it is in a container that has another agent, or another folder at this agent's path.
    pub(super) fn is_in_other_install(&self, process: &Process) -> bool {
        let pids = process.namespaces.map(|it| it.pid);
        let has_rival = self.claims.rivals.iter().flatten().any(|rival| Some(rival.pid) == pids);
        (has_rival && !self.shares_pids_with_agent(process))
            || self.owner_by_mounts(process) == Owner::Other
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

    /// Anybody can start a process that looks like an agent or a helper, but not as the agent's user.
    pub(super) fn trusted(&self) -> impl Iterator<Item = &'a Process> + use<'a> {
        let user = self.observation.agent_user();
        self.alive()
            .filter(move |it| user.is_none_or(|user| [user, UserId::ROOT].contains(&it.user)))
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

    pub(super) fn status(&self, task: &TaskRef) -> Option<&'a TaskStatus> {
        self.allocation(&task.alloc)?.task(&task.name)
    }

    /// Whether the API says that this task has a driver whose processes are not understood.
    pub(super) fn has_other_driver(&self, task: &TaskRef) -> bool {
        self.status(task).is_some_and(|status| !self.observation.can_check(status))
    }
}
