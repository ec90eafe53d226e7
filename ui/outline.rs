//! The one tree model behind every list: findings, allocations, processes and nodes.

use std::collections::HashMap;
use std::ops::AddAssign;
use std::time::Duration;

use opsctl::model::{
    AllocId, Allocation, Code, Finding, NodeId, Pid, Process, RunId, Severity, TaskRef, Ticks,
};

use super::theme::Tone;

/// For how many refreshes a row stays after its subject has ended.
const LINGER: u8 = 4;
/// How many samples of usage a row keeps, one for each refresh.
const HISTORY: usize = 120;

/// What a row shows. A selection is a key, never a position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// The node whose allocations are shown.
    #[default]
    Node,
    /// A node in the list of the cluster.
    ClusterNode(NodeId),
    Job(JobName),
    /// The allocations that have finished, and have left neither a process nor a finding.
    Past,
    Allocation(AllocId),
    Task(TaskRef),
    Run(RunId),
    Process(Pid, Ticks),
    /// An incident, identified by its run or by its only finding.
    Incident(String),
    /// Something that could not be checked.
    Gap(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct JobName {
    pub namespace: String,
    pub id: String,
}

impl JobName {
    pub(super) fn of(allocation: &Allocation) -> Self {
        Self { namespace: allocation.namespace.clone(), id: allocation.job.clone() }
    }

    pub(super) fn in_finding(finding: &Finding) -> Option<Self> {
        let namespace = finding.namespace.clone().unwrap_or_default();
        Some(Self { namespace, id: finding.job.clone()? })
    }
}

impl Key {
    pub(super) fn process(process: &Process) -> Self {
        Self::Process(process.pid(), process.started())
    }

    pub(super) fn incident(finding: &Finding) -> Self {
        Self::Incident(incident_name(finding).to_owned())
    }

    /// Whether the finding is about this, or about something within it.
    pub(super) fn covers(&self, finding: &Finding) -> bool {
        match self {
            Self::Node => true,
            Self::Job(JobName { namespace, id }) => {
                finding.job.as_ref() == Some(id)
                    && finding.namespace.as_deref().unwrap_or_default() == namespace
            }
            Self::Allocation(id) => finding.alloc_id.as_ref() == Some(id),
            Self::Task(task) => {
                finding.alloc_id.as_ref() == Some(&task.alloc)
                    && finding.task.as_ref() == Some(&task.name)
            }
            Self::Run(id) => finding.run.as_ref() == Some(id),
            // The healthy half of a duplicate is among its PIDs, but is not at fault.
            Self::Process(pid, _) => finding.code != Code::Duplicate && finding.pids.contains(pid),
            Self::Incident(name) => incident_name(finding) == name,
            Self::Gap(_) | Self::Past | Self::ClusterNode(_) => false,
        }
    }
}

fn incident_name(finding: &Finding) -> &str {
    finding.run.as_ref().map_or(finding.id.as_str(), RunId::as_str)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Usage {
    /// In percent of one core.
    pub cpu: f32,
    /// Resident memory. In a sum, a page counts once for each process that shares it.
    pub memory_kib: f32,
    pub processes: u32,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.memory_kib += other.memory_kib;
        self.processes += other.processes;
    }
}

/// The findings about a row, in brief. Empty if there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Alert {
    pub severity: Option<Severity>,
    /// The most important first.
    pub codes: Vec<Code>,
}

impl Alert {
    pub(super) fn of<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let mut alert = Self::default();
        for finding in findings {
            alert.add(&Self { severity: Some(finding.severity), codes: vec![finding.code] });
        }
        alert
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.severity = self.severity.max(other.severity);
        self.codes.extend(&other.codes);
        self.codes.sort_unstable();
        self.codes.dedup();
    }
}

/// One line of a list. Its text is not escaped; drawing does that.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub key: Key,
    /// Always an earlier row.
    pub parent: Option<usize>,
    /// The row that stands for the same thing in the other tree.
    pub link: Option<Key>,
    pub name: String,
    /// Drawn in faint text after the name.
    pub note: String,
    /// The full name, for use outside the tree.
    pub title: String,
    pub status: String,
    pub tone: Tone,
    pub alert: Alert,
    /// The alerts of this row and of all its descendants.
    pub alerts_within: Alert,
    pub usage: Usage,
    pub usage_within: Usage,
    /// What the job declares for the running tasks that this row stands for. Zero if unknown.
    pub declared: Usage,
    /// Of [`Self::shown_usage`], oldest first.
    pub history: Vec<Usage>,
    pub age: Option<Duration>,
    pub process: Option<ProcessColumns>,
    /// Its place among its siblings.
    pub order: (String, u64),
    /// The text that a filter searches.
    pub words: String,
    pub starts_folded: bool,
    /// It has nothing to do with the agent.
    pub foreign: bool,
    /// Its end is no news, so it goes at once.
    pub is_fleeting: bool,
    /// For how many refreshes it has been gone.
    pub ended: Option<u8>,
}

impl Row {
    /// A process shows its own usage; any other row shows the sum of what it contains.
    pub(super) fn shown_usage(&self) -> Usage {
        if self.process.is_some() { self.usage } else { self.usage_within }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct ProcessColumns {
    pub pid: Pid,
    pub user: String,
    pub ports: String,
}

#[derive(Debug, Default)]
pub(super) struct Outline {
    pub rows: Vec<Row>,
    /// All rows, by their `order`.
    pub ordered: Vec<usize>,
    index: HashMap<Key, usize>,
}

impl Outline {
    /// The position of the row with this key, which is made if there is none.
    pub(super) fn entry(&mut self, key: Key, make: impl FnOnce() -> Row) -> usize {
        *self.index.entry(key).or_insert_with_key(|key| {
            self.rows.push(Row { key: key.clone(), ..make() });
            self.rows.len() - 1
        })
    }

    /// Lets the row at `at` stand for this key too.
    pub(super) fn alias(&mut self, key: Key, at: usize) {
        self.index.insert(key, at);
    }

    pub(super) fn find(&self, key: &Key) -> Option<usize> {
        self.index.get(key).copied()
    }

    /// As `find`, but quicker if the row is at `guess`, as it usually is between refreshes.
    fn find_near(&self, guess: usize, key: &Key) -> Option<usize> {
        self.rows.get(guess).filter(|row| row.key == *key).map(|_| guess).or_else(|| self.find(key))
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Row> {
        self.find(key).map(|at| &self.rows[at])
    }

    /// That row, its parent, and so on.
    pub(super) fn lineage(&self, key: &Key) -> impl Iterator<Item = usize> {
        std::iter::successors(self.find(key), |&at| self.rows[at].parent)
    }

    /// Computes totals, extends each row's history, and keeps rows that have just ended, with the
    /// label `ending`.
    pub(super) fn finish(&mut self, before: &Self, ending: &str) {
        let mut has_gone = vec![true; before.rows.len()];
        for at in (0..self.rows.len()).rev() {
            let (above, rest) = self.rows.split_at_mut(at);
            let row = &mut rest[0];
            row.usage_within += row.usage;
            row.alerts_within.add(&row.alert);
            if let Some(parent) = row.parent {
                above[parent].usage_within += row.usage_within;
                above[parent].alerts_within.add(&row.alerts_within);
            }
            let past = before.find_near(at, &row.key).map_or(&[][..], |then| {
                has_gone[then] = false;
                &before.rows[then].history
            });
            let now = row.shown_usage();
            row.history = [&past[past.len().saturating_sub(HISTORY - 1)..], &[now]].concat();
            let codes: Vec<_> = row.alert.codes.iter().map(|code| code.as_str()).collect();
            let Row { title, name, note, status, words, .. } = row;
            *words = [title, name, note, status, words, &*codes.join(" ")].join(" ").to_lowercase();
        }
        let lingers = |row: &&Row| row.ended < Some(LINGER) && !row.is_fleeting;
        let gone = before.rows.iter().zip(has_gone).filter_map(|(row, has)| has.then_some(row));
        for row in gone.filter(lingers) {
            let parent = row.parent.and_then(|at| self.find(&before.rows[at].key));
            self.entry(row.key.clone(), || Row {
                parent,
                status: ending.to_owned(),
                tone: Tone::Past,
                alert: Alert::default(),
                alerts_within: Alert::default(),
                ended: Some(row.ended.map_or(1, |refreshes| refreshes + 1)),
                ..row.clone()
            });
        }
        self.ordered = (0..self.rows.len()).collect();
        self.ordered.sort_by_key(|&at| &self.rows[at].order);
    }
}
