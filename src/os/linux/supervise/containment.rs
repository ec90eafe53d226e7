//! Which processes belong to a run.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::Cgroup;
use super::scope::{self, Lease, Scope};
use crate::model::run_cgroup::parent_in_scope;
use crate::model::{ContainmentKind, Identity, Pid, Process, Signal, digest_bits};
use crate::os::linux::table::is_gone;
use crate::os::{Pinned, process, process_table, variable};

/// Stored format: part of `spec.json` and the state. It identifies a run's processes even when they
/// no longer descend from its executor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Containment {
    Cgroup(Cgroup),
    /// A number that the run carries as its soft limit on file locks. Linux has not enforced that
    /// limit since 2.4, and unlike a session, a variable or a descriptor it outlasts `setsid`,
    /// `env -i` and everything else that a daemon does to detach itself.
    #[serde(rename = "mark")]
    RunTag(u64),
    TaskCgroup(Box<TaskCgroup>),
}

/// Stored format: part of a [`Containment`]. The cgroup that Nomad has for a task, v1 or v2. The runs
/// of the task use it one after another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TaskCgroup {
    path: Cgroup,
    tag: u64,
    /// This version of Nomad leaves it to the driver to make and remove the cgroup.
    is_ours: bool,
    /// The cgroup that limits the task's memory, and its count of OOM kills before this run.
    memory: Option<(Cgroup, u64)>,
}

/// Decides which kind of containment an agent's runs get.
#[derive(Clone, Debug, Default)]
pub struct ContainmentSource {
    top: Option<Cgroup>,
    /// systemd manages `top`, so the runs go in a scope that it delegates.
    uses_scope: bool,
}

impl ContainmentSource {
    pub fn find(may_use_cgroups: bool) -> Self {
        let top = Cgroup::delegated().filter(|_| may_use_cgroups);
        Self { uses_scope: top.as_ref().is_some_and(scope::is_systemds), top }
    }

    pub(crate) fn kind(&self) -> ContainmentKind {
        if self.top.is_some() { ContainmentKind::Cgroup } else { ContainmentKind::Subreaper }
    }

    pub fn can_limit_memory(&self) -> bool {
        self.top.as_ref().is_some_and(Cgroup::can_limit_memory)
    }

    /// `agent` and `run` name the two levels of a cgroup. A tag is made from `run` too, so that it
    /// can be found again when the files that hold it are lost.
    pub(crate) fn for_run(&self, agent: &str, run: &str) -> Containment {
        let parent = if self.uses_scope { &parent_in_scope(agent) } else { agent };
        let cgroup = self.top.as_ref().map(|top| top.child(parent).child(run));
        cgroup.map_or_else(|| Containment::tagged(digest_bits(run)), Containment::Cgroup)
    }
}

/// On Windows a run lasts only while somebody holds its containment. Here a hold only keeps
/// alive the systemd scope that [`Containment::reserve`] has asked for.
pub(crate) struct Hold {
    _lease: Arc<Lease>,
}

type Members = BTreeMap<Pid, Identity>;

impl Containment {
    pub(crate) fn tagged(random: u64) -> Self {
        Self::RunTag(tag_from(random))
    }

    /// This run in a task's cgroup, with the tag that it has now. See [`TaskCgroup`].
    pub(crate) fn in_task_cgroup(&self, path: &Path, is_ours: bool, memory: Option<&Path>) -> Self {
        let memory = memory.map(Cgroup::at).map(|cgroup| (cgroup.clone(), cgroup.oom_kills()));
        let (path, tag) = (Cgroup::at(path), self.tag());
        Self::TaskCgroup(Box::new(TaskCgroup { path, tag, is_ours, memory }))
    }

    /// A cheap list of the run's processes, which is good enough for statistics but not for signals.
    pub(crate) fn listed(&self, roots: &[Identity]) -> Vec<Pid> {
        let by_descent = || trees(roots).map(|all| all.iter().map(|it| it.pid).collect());
        self.cgroup().map_or_else(by_descent, Cgroup::pids).unwrap_or_default()
    }

    /// What holds this process of a run: its cgroup if that has the run's name, or else its tag.
    pub(crate) fn of(process: &Process, cgroup_name: &str) -> Option<Self> {
        let tag = || Self::tag_of(process).map(Self::RunTag);
        Cgroup::named(&process.cgroups, cgroup_name).map(Self::Cgroup).or_else(tag)
    }

    /// The run tag that a process carries, whatever cgroup it is in.
    pub(crate) fn tag_of(process: &Process) -> Option<u64> {
        run_tag_of(process.pid()).filter(|tag| tag >> 62 == 1)
    }

    pub(crate) fn run_tag(&self) -> Option<u64> {
        match self {
            Self::Cgroup(_) => None,
            Self::RunTag(_) | Self::TaskCgroup(_) => Some(self.tag()),
        }
    }

    pub(crate) fn kind(&self) -> ContainmentKind {
        match self {
            Self::Cgroup(_) | Self::TaskCgroup(_) => ContainmentKind::Cgroup,
            Self::RunTag(_) => ContainmentKind::Subreaper,
        }
    }

    pub(crate) fn hold(&self) -> io::Result<Hold> {
        Ok(Hold { _lease: Lease::shared() })
    }

    /// Has systemd delegate the run's place in the tree, if it needs that, for as long as the caller
    /// holds any run. It may block. After an error the run can still start, unknown to systemd.
    pub(crate) fn reserve(&self) -> io::Result<()> {
        let scope = self.cgroup().and_then(|cgroup| Scope::of(cgroup.path()));
        scope.map_or(Ok(()), |scope| Lease::shared().keep(&scope))
    }

    pub(crate) fn prepare(&self, memory_limit: Option<u64>) -> io::Result<()> {
        match self {
            Self::Cgroup(cgroup) => cgroup.create(memory_limit),
            Self::TaskCgroup(task) if task.is_ours => fs::create_dir_all(task.path.path()),
            Self::TaskCgroup(_) | Self::RunTag(_) => Ok(()),
        }
    }

    pub(super) fn cgroup(&self) -> Option<&Cgroup> {
        match self {
            Self::Cgroup(cgroup) => Some(cgroup),
            Self::TaskCgroup(task) => Some(&task.path),
            Self::RunTag(_) => None,
        }
    }

    /// A run in a cgroup carries a tag too, made from its name, for a process that is moved out.
    fn tag(&self) -> u64 {
        match self {
            Self::RunTag(tag) => *tag,
            Self::TaskCgroup(task) => task.tag,
            Self::Cgroup(cgroup) => tag_from(digest_bits(&cgroup.path().to_string_lossy())),
        }
    }

    /// Returns a function that gives the calling process the run tag, and allocates nothing.
    pub(in crate::os) fn tagger(&self) -> impl Fn() + Send + Sync + use<> {
        let current = Some(self.tag());
        // Under a finite hard limit this fails, and the run has no tag.
        move || _ = setrlimit(Resource::Locks, Rlimit { current, ..getrlimit(Resource::Locks) })
    }

    /// The live processes that are inside, are among `roots`, or descend from either. Never the
    /// caller.
    ///
    /// Each is identified first and proved a member afterwards, so that the proof cannot be about
    /// an earlier holder of its PID.
    pub(crate) fn members(&self, roots: &[Identity]) -> io::Result<Vec<Identity>> {
        let mut members = Members::new();
        match self.cgroup() {
            Some(cgroup) => {
                let mut listed = Members::new();
                for pid in cgroup.pids()? {
                    listed.extend(identify(pid)?.map(|identity| (pid, identity)));
                }
                members.extend(cgroup.pids()?.iter().filter_map(|pid| listed.remove_entry(pid)));
            }
            None => members = find(|pid| run_tag_of(pid) == Some(self.tag()))?,
        }
        for root in roots {
            if !members.contains_key(&root.pid) && identify(root.pid)?.is_some_and(|it| it.is(root))
            {
                members.insert(root.pid, *root);
            }
        }
        add_descendants(&mut members)?;
        members.remove(&Pid(std::process::id()));
        Ok(members.into_values().collect())
    }

    /// The run's processes that `members` can miss, because they have been moved to another cgroup or
    /// have reset their limits, and have then lost their parent. `su` does both of the first two.
    ///
    /// A session's number can be reused, so it counts only for a process that also has the `variable`.
    pub(crate) fn escaped(
        &self,
        session: Option<Pid>,
        (name, value): (&str, &str),
    ) -> io::Result<Vec<Identity>> {
        let tag = self.cgroup().map(|_| self.tag());
        let is_in_session = |pid| {
            session.is_some_and(|session| session_of(pid) == Some(session))
                && variable(pid, name).is_ok_and(|it| it.as_deref() == Some(value))
        };
        let found = find(|pid| tag.is_some() && run_tag_of(pid) == tag || is_in_session(pid))?;
        Ok(found.into_values().collect())
    }

    pub(crate) fn signal_main(&self, main: &Pinned, signal: Signal) -> io::Result<()> {
        main.signal(signal)
    }

    /// Kills every member in one step, where the kernel can.
    pub(crate) fn kill(&self) -> io::Result<()> {
        self.cgroup().map_or(Ok(()), Cgroup::kill)
    }

    /// Whether the kernel counts a process inside, even one that is still exiting.
    pub(crate) fn is_populated(&self) -> io::Result<bool> {
        self.cgroup().map_or(Ok(false), Cgroup::is_populated)
    }

    pub(crate) fn saw_oom_kill(&self) -> bool {
        match self {
            Self::Cgroup(cgroup) => cgroup.oom_kills() > 0,
            Self::TaskCgroup(task) => {
                task.memory.as_ref().is_some_and(|(cgroup, before)| cgroup.oom_kills() > *before)
            }
            Self::RunTag(_) => false,
        }
    }

    /// Removes what `prepare` made, provided that nothing is inside.
    pub(crate) fn remove(&self) {
        match self {
            Self::Cgroup(cgroup) => cgroup.remove(),
            Self::TaskCgroup(task) if task.is_ours => task.path.remove_subtree(),
            Self::TaskCgroup(_) | Self::RunTag(_) => {}
        }
    }
}

/// Makes a run tag from random bits. It is too large for anybody to have chosen as a limit.
fn tag_from(random: u64) -> u64 {
    random >> 2 | 1 << 62
}

/// The live processes that pass the test both before and after they are identified.
fn find(test: impl Fn(Pid) -> bool) -> io::Result<Members> {
    let mut found = Members::new();
    for entry in fs::read_dir("/proc")? {
        if let Some(pid) = entry?.file_name().to_str().and_then(|pid| pid.parse().ok())
            && test(pid)
            && let Some(identity) = identify(pid)?
            && test(pid)
        {
            found.insert(pid, identity);
        }
    }
    Ok(found)
}

fn session_of(pid: Pid) -> Option<Pid> {
    // SAFETY: the call takes no pointer. rustix's own would assert on the session 0.
    u32::try_from(unsafe { libc::getsid(pid.0.try_into().ok()?) }).ok().map(Pid)
}

/// Those of `roots` that are alive, and all that descend from them.
pub(crate) fn trees(roots: &[Identity]) -> io::Result<Vec<Identity>> {
    let mut members = Members::new();
    for root in roots {
        members.extend(identify(root.pid)?.filter(|holder| holder.is(root)).map(|it| (it.pid, it)));
    }
    add_descendants(&mut members)?;
    Ok(members.into_values().collect())
}

/// The live process that has this PID now.
fn identify(pid: Pid) -> io::Result<Option<Identity>> {
    let Some(pinned) = Pinned::open_pid(pid)? else { return Ok(None) };
    Ok((!pinned.has_exited()?).then(|| pinned.identity()))
}

/// Fills in `run_tag` for the processes that carry one of `run_tags`.
pub(crate) fn find_run_tags(processes: &mut [Process], run_tags: &HashSet<u64>) -> io::Result<()> {
    for process in processes.iter_mut().filter(|_| !run_tags.is_empty()) {
        process.run_tag = run_tag_of(process.pid()).filter(|run_tag| run_tags.contains(run_tag));
    }
    Ok(())
}

/// A process's soft limit on file locks, which is its [`Containment::RunTag`] if it has one.
///
/// `None`: it is gone, or belongs to a user whose processes the caller could not end anyway.
fn run_tag_of(pid: Pid) -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    let raw = pid.0.try_into().ok()?;
    // SAFETY: with no new limit the call only fills in `limit`.
    let status = unsafe { libc::prlimit64(raw, libc::RLIMIT_LOCKS, std::ptr::null(), &mut limit) };
    (status == 0).then_some(limit.rlim_cur)
}

/// It does not recurse, and visits no PID twice, because reused PIDs can make parent links loop.
fn add_descendants(members: &mut Members) -> io::Result<()> {
    let table = match Path::new("/proc/thread-self/children").exists() {
        true => None,
        false => Some(process_table()?),
    };
    let mut parents: Vec<Identity> = members.values().copied().collect();
    while let Some(parent) = parents.pop() {
        let listed = match &table {
            Some(table) => {
                table.iter().filter(|p| p.parent == parent.pid).map(|p| p.pid()).collect()
            }
            None => children_of(parent.pid)?,
        };
        for pid in listed {
            if !members.contains_key(&pid)
                && let Some(child) = identify(pid)?
                && process(pid)?.is_some_and(|process| process.parent == parent.pid)
                && Pinned::open(&parent)?.is_some()
            {
                members.insert(pid, child);
                parents.push(child);
            }
        }
    }
    Ok(())
}

fn children_of(pid: Pid) -> io::Result<Vec<Pid>> {
    fn empty_if_gone<T: Default>(read: io::Result<T>) -> io::Result<T> {
        read.or_else(|error| if is_gone(&error) { Ok(T::default()) } else { Err(error) })
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task"));
    let mut children = Vec::new();
    for thread in empty_if_gone(threads.and_then(Iterator::collect::<io::Result<Vec<_>>>))? {
        let list = empty_if_gone(fs::read_to_string(thread.path().join("children")))?;
        children.extend(list.split_ascii_whitespace().filter_map(|pid| pid.parse::<Pid>().ok()));
    }
    Ok(children)
}
