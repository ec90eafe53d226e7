//! Which processes are described: all of them, or those that can have a part in a finding.
//!
//! The rules here mirror those of `attribute`, and a test holds that it makes the same of a look
//! either way. Nothing is kept from one look to the next, so nothing that is shown can be stale.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::attribute::{in_task_cgroup, is_agent, is_helper, is_task_log};
use crate::model::{AgentKind, Links, Observation, Pid, Process, ProcessTree, redact};
use crate::os;

/// Where the costly fields come from.
pub trait Source {
    fn describe(&self, process: &mut Process);

    /// Those that are neither in a cgroup of the embedded agent's runs nor write to a task's log.
    fn rule_out(&self, pids: &[Pid]) -> HashSet<Pid>;
}

pub struct Kernel;

impl Source for Kernel {
    /// Secrets are masked here, so that no later output can show them.
    fn describe(&self, process: &mut Process) {
        os::describe(process);
        if !is_helper(process) {
            redact(&mut process.command);
        }
    }

    fn rule_out(&self, pids: &[Pid]) -> HashSet<Pid> {
        let is_task_cgroup = |path: &str| {
            in_task_cgroup(&Process { cgroups: vec![path.to_owned()], ..Process::default() })
        };
        os::rule_out(pids, is_task_cgroup, is_task_log)
    }
}

/// Describes the processes of one look, each at most once.
pub struct Describer<S> {
    source: S,
    done: HashSet<Pid>,
}

impl<S: Source> Describer<S> {
    pub fn new(source: S) -> Self {
        Self { source, done: HashSet::new() }
    }

    pub fn those(&mut self, processes: &mut [Process], is_wanted: impl Fn(&Process) -> bool) {
        for process in processes {
            if is_wanted(process) && self.done.insert(process.pid()) {
                self.source.describe(process);
            }
        }
    }

    pub fn everyone(&mut self, processes: &mut [Process]) {
        self.those(processes, |_| true);
    }

    /// Whoever can be an agent or a helper. An executor leads a session, and Nomad always has
    /// several threads. The embedded agent mostly has this program's name; if not, `locate` fails
    /// and everyone is described.
    pub fn programs(&mut self, processes: &mut [Process], observer: Pid) {
        self.those(processes, |it| it.leads_session() || it.threads > 1);
        let known = processes.iter().filter(|it| it.pid() == observer || is_agent(it));
        let names: HashSet<_> = known.map(|process| process.name.clone()).collect();
        self.those(processes, |it| names.contains(&it.name));
    }

    /// Whoever can be a member of a run. `programs` and the marks must have been read.
    pub fn members(&mut self, observation: &mut Observation, links: &Arc<Links>) {
        let bystanders = self.bystanders(observation);
        self.those(&mut observation.processes, |it| !bystanders.contains(&it.pid()));
        let kin = kin(observation, &ProcessTree::with_links(&observation.processes, links));
        self.those(&mut observation.processes, |it| kin.contains(&it.pid()));
    }

    /// Those that no cgroup and no log ties to a task. They can still descend from one that is.
    fn bystanders(&self, observation: &Observation) -> HashSet<Pid> {
        let rest = observation.processes.iter().filter(|it| !self.done.contains(&it.pid()));
        match observation
            .kind()
            .filter(|_| observation.allocations.is_some() && observation.host.platform.is_linux())
        {
            // In a session that another process leads, Nomad's signs count for nothing.
            Some(AgentKind::Nomad) => {
                let leaders =
                    observation.processes.iter().filter(|it| it.is_alive()).map(Process::pid);
                let leaders: HashSet<_> = leaders.collect();
                rest.filter(|it| leaders.contains(&it.session)).map(Process::pid).collect()
            }
            Some(AgentKind::Embedded) => {
                self.source.rule_out(&rest.map(Process::pid).collect::<Vec<_>>())
            }
            None => HashSet::new(),
        }
    }
}

/// Adds the cgroups of those that were passed over, which `explain` names when the look is replayed.
/// They are read now, so one that would change the look's findings is left out.
pub fn add_cgroups_of_bystanders(observation: &mut Observation) {
    for process in observation.processes.iter_mut().filter(|it| it.cgroups.is_empty()) {
        let mut described = process.clone();
        os::describe(&mut described);
        let now = os::process(process.pid()).ok().flatten();
        if now.is_some_and(|it| it.identity.is(&process.identity)) && !in_task_cgroup(&described) {
            process.cgroups = described.cgroups;
        }
    }
}

/// All that descent and sessions lead to from anything that has to do with a task, any agent's.
fn kin(observation: &Observation, tree: &ProcessTree) -> HashSet<Pid> {
    let recorded = observation.records.iter().flatten().filter_map(|record| record.main);
    let adopted = observation.listed().iter().flat_map(|it| it.adopted.iter().copied());
    let signed = observation.processes.iter().filter(|process| {
        (process.leads_session() && is_helper(process))
            || process.run_mark.is_some()
            || in_task_cgroup(process)
            || process.outputs.iter().any(|output| is_task_log(&output.path))
    });
    let mut waiting: Vec<_> =
        recorded.chain(adopted).map(|it| it.pid).chain(signed.map(Process::pid)).collect();

    let mut sessions: HashMap<_, Vec<_>> = HashMap::new();
    for process in observation.processes.iter().filter(|process| process.session != Pid(0)) {
        sessions.entry(process.session).or_default().push(process.pid());
    }
    let mut kin = HashSet::new();
    while let Some(pid) = waiting.pop() {
        if let Some(process) = tree.get(pid).filter(|_| kin.insert(pid)) {
            waiting.extend(tree.children(pid).map(Process::pid));
            waiting.extend(sessions.remove(&process.session).unwrap_or_default());
        }
    }
    kin
}
