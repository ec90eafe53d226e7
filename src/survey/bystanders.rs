//! The processes that a healthy report has shown to have nothing to do with the agent.
//!
//! They are most of a large host, and reading them is most of an observation's cost. An observation
//! without them can confirm that nothing has changed. It must never be the ground for a finding.

use std::collections::{HashMap, HashSet};

use crate::attribute::Analysis;
use crate::model::{EntryId, Pid, Process};

/// A process that reuses a PID has another entry, and so is not mistaken for a bystander.
#[derive(Clone, Default)]
pub(crate) struct Bystanders(HashMap<Pid, EntryId>);

impl Bystanders {
    /// Adds those of an observation in which nothing was wrong.
    pub(crate) fn learn(&mut self, analysis: &Analysis) {
        let (tree, processes) = (analysis.tree(), &analysis.observation.processes);
        let inspected = processes.iter().filter(|it| it.holdings.is_some()).map(Process::pid);
        let involved = inspected.chain(analysis.attribution.pids());
        let mut needed = HashSet::new();
        for process in involved.filter_map(|pid| tree.get(pid)) {
            let lineage = std::iter::once(process).chain(tree.ancestors(process.pid()));
            needed.extend(lineage.flat_map(|it| [it.pid(), it.session]));
        }
        // A process that has only just been forked may be about to become an executor or a task.
        let is_settled = |it: &&Process| analysis.age(it.pid()).as_secs() > 0 && it.is_alive();
        let others = processes.iter().filter(|it| !needed.contains(&it.pid())).filter(is_settled);
        self.0.extend(others.filter_map(|it| Some((it.pid(), it.entry?))));
    }

    pub(super) fn contains(&self, pid: Pid, entry: EntryId) -> bool {
        self.0.get(&pid) == Some(&entry)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
