//! Which processes belong to a run: those in its job object.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{ContainmentKind, Identity, Pid, Process, ProcessTree, Signal, digest_bits};
use crate::os::windows::console;
use crate::os::windows::job::Job;
use crate::os::{Pinned, process_table, wait_for_exits};

/// Stored format: part of `spec.json` and the state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Containment {
    /// The number in the job object's name.
    #[serde(rename = "mark")]
    RunTag(u64),
}

/// Decides which kind of containment an agent's runs get.
#[derive(Clone, Debug, Default)]
pub struct ContainmentSource(());

impl ContainmentSource {
    pub fn find(_may_use_cgroups: bool) -> Self {
        Self(())
    }

    pub(crate) fn kind(&self) -> ContainmentKind {
        ContainmentKind::JobObject
    }

    /// Always `false`: a job limits only committed memory, and runtimes commit more than they use.
    pub fn can_limit_memory(&self) -> bool {
        false
    }

    pub(crate) fn for_run(&self, _agent: &str, run: &str) -> Containment {
        Containment::tagged(digest_bits(run))
    }
}

/// A handle on the run's job object. The run is killed when the last handle closes.
pub(crate) struct Hold(pub(in crate::os::windows) Job);

impl Containment {
    pub(crate) fn tagged(random: u64) -> Self {
        Self::RunTag(random)
    }

    /// Always `None`: a process does not show the name of its job.
    pub(crate) fn of(_: &Process, _cgroup_name: &str) -> Option<Self> {
        None
    }

    /// Always `None`, for the same reason.
    pub(crate) fn tag_of(_process: &Process) -> Option<u64> {
        None
    }

    pub(crate) fn run_tag(&self) -> Option<u64> {
        Some(self.number())
    }

    fn number(&self) -> u64 {
        let Self::RunTag(run_tag) = self;
        *run_tag
    }

    pub(crate) fn kind(&self) -> ContainmentKind {
        ContainmentKind::JobObject
    }

    pub(crate) fn hold(&self) -> io::Result<Hold> {
        Job::named(self.number()).map(Hold)
    }

    /// A job object needs no service manager's consent.
    pub(crate) fn reserve(&self) -> io::Result<()> {
        Ok(())
    }

    /// Does nothing: `hold` has already created the job object.
    pub(crate) fn prepare(&self, _memory_limit: Option<u64>) -> io::Result<()> {
        Ok(())
    }

    /// The live processes in the job. No descendant can leave a job, so `_roots` are not needed.
    pub(crate) fn members(&self, _roots: &[Identity]) -> io::Result<Vec<Identity>> {
        Job::find(self.number())?.map_or(Ok(Vec::new()), |job| job.members())
    }

    /// Always empty: nothing escapes a job.
    pub(crate) fn escaped(
        &self,
        _session: Option<Pid>,
        _variable: (&str, &str),
    ) -> io::Result<Vec<Identity>> {
        Ok(Vec::new())
    }

    /// Signals the main process. A console event also reaches the rest of the run.
    pub(crate) fn signal_main(&self, main: &Pinned, signal: Signal) -> io::Result<()> {
        match signal {
            Signal::Int | Signal::Term => console::interrupt(main, self.members(&[])?),
            _ => main.signal(signal),
        }
    }

    /// Kills the members and waits for them: a job stops listing a process before its ports are
    /// free.
    pub(crate) fn kill(&self) -> io::Result<()> {
        let job = self.hold()?.0;
        let members = job.pinned_members();
        job.kill()?;
        wait_for_exits(&members?, Duration::MAX).map(drop)
    }

    /// Whether the job has any process in it.
    pub(crate) fn is_populated(&self) -> io::Result<bool> {
        Job::find(self.number())?.map_or(Ok(false), |job| job.is_populated())
    }

    pub(crate) fn saw_oom_kill(&self) -> bool {
        false
    }

    /// Does nothing: the job object disappears when its last handle closes.
    pub(crate) fn remove(&self) {}
}

/// Fills in `run_tag` for the processes that are in the job of one of `run_tags`.
pub(crate) fn find_run_tags(processes: &mut [Process], run_tags: &HashSet<u64>) -> io::Result<()> {
    let mut by_member = HashMap::new();
    for &run_tag in run_tags {
        by_member
            .extend(Containment::RunTag(run_tag).members(&[])?.into_iter().map(|it| (it, run_tag)));
    }
    for process in processes {
        process.run_tag = by_member.get(&process.identity).copied();
    }
    Ok(())
}

/// The live processes among `roots`, and their descendants through live parents.
pub(crate) fn trees(roots: &[Identity]) -> io::Result<Vec<Identity>> {
    let table = process_table()?;
    let tree = ProcessTree::new(&table);
    let alive =
        roots.iter().filter_map(|root| tree.get(root.pid).filter(|it| it.identity.is(root)));
    let whole =
        |root| std::iter::once(root).chain(tree.descendants(Process::pid(root)).map(|it| it.0));
    let mut members: Vec<_> = alive.flat_map(whole).map(|process| process.identity).collect();
    members.sort_by_key(|member| member.pid);
    members.dedup();
    Ok(members)
}
