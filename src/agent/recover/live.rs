//! What the kernel knows of a data folder's agent and runs. A task cannot delete or damage that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::agent::layout::Layout;
use crate::agent::state::{JobKey, RunKey, Slot};
use crate::model::run_cgroup::RunCgroup;
use crate::model::{FileId, Identity, LockState, Pid, Process, RUN_ID_VARIABLE, digest_bits};
use crate::os::{self, Containment, Descriptors, HoldingsReader, Pinned};

/// An agent that has just been killed takes a moment to let go of its files.
const EXIT_WITHIN: Duration = Duration::from_secs(2);

/// The live processes of one run.
#[derive(Default)]
pub(super) struct Sighting {
    pub executor: Option<Identity>,
    /// Oldest first.
    pub members: Vec<Process>,
    /// It has an executor or a cgroup, so these are not just processes that outlived their run.
    pub is_certain: bool,
}

pub(super) struct Live<'a> {
    layout: &'a Layout,
    /// Oldest first.
    processes: Vec<Process>,
    folder: Option<FileId>,
    reader: HoldingsReader,
    /// The runs that have a folder.
    by_tag: HashMap<u64, RunKey>,
    /// Runs that seem to be of another data folder. A copy of this one has the same runs, whose
    /// cgroups and tags are the same too.
    foreign: HashSet<RunKey>,
    /// For some of those, the other folder.
    originals: HashMap<RunKey, PathBuf>,
    /// Runs that write to a pipe or spool in this data folder, which no copy shares.
    own: HashSet<RunKey>,
}

impl<'a> Live<'a> {
    pub(super) fn read(layout: &'a Layout) -> io::Result<Self> {
        let (me, mut processes) = (Pid(std::process::id()), os::process_table()?);
        processes.iter_mut().try_for_each(os::describe)?;
        processes.retain(|it| it.is_alive() && it.pid() != me);
        processes.sort_by_key(|it| (it.started(), it.pid()));
        let folder = os::file_id_for(me, &layout.root().to_string_lossy()).ok();
        let tagged = |key: RunKey| {
            Some((Containment::tagged(digest_bits(&key.cgroup_name())).run_tag()?, key))
        };
        let by_tag = layout.list_runs()?.into_iter().filter_map(tagged).collect();
        Ok(Self {
            layout,
            processes,
            folder,
            reader: HoldingsReader::default(),
            by_tag,
            foreign: HashSet::new(),
            originals: HashMap::new(),
            own: HashSet::new(),
        })
    }

    /// Whether an agent is still at work here, although its lock file has been deleted or moved.
    pub(super) fn has_other_agent(&mut self) -> io::Result<bool> {
        let (lock, socket) = (self.layout.lock(), self.layout.socket());
        let may_be_one = |it: &&Process| {
            it.user == os::current_user() && it.command.iter().any(|word| word == "agent")
        };
        let candidates: Vec<_> = self.processes.iter().filter(may_be_one).cloned().collect();
        for mut process in candidates {
            self.reader.read(&mut process, Descriptors::Open)?;
            let mut locks = process.locks().iter().filter(|it| it.state == LockState::Exclusive);
            let mut sockets = process.holdings.iter().flat_map(|it| &it.sockets);
            if (locks.any(|it| it.path.starts_with(&*lock.to_string_lossy()))
                || sockets.any(|it| it.listening && Path::new(&it.path) == socket))
                && self.sees_this_folder(&process)
                && !os::wait_for_exits(&Pinned::open(&process.identity)?, EXIT_WITHIN)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The runs that have a process, besides an executor.
    pub(super) fn runs(&mut self) -> io::Result<BTreeMap<RunKey, Sighting>> {
        let (mut runs, mut executors) = (BTreeMap::<_, Sighting>::new(), HashMap::new());
        for mut process in std::mem::take(&mut self.processes) {
            self.note_foreign(&process);
            let of_executor = self.run_of_executor(&process).map(|key| (key, true));
            let is_executor = of_executor.is_some();
            let of_parent = executors.get(&process.parent).cloned().map(|key| (key, true));
            let found = of_executor.or(self.run_of(&mut process)?).or(of_parent);
            let Some((key, is_certain)) = found else { continue };
            // This also proves that all that was read is about one process.
            let Some(pinned) = Pinned::open(&process.identity)? else { continue };
            process.identity = pinned.identity();
            let run = runs.entry(key.clone()).or_default();
            run.is_certain |= is_certain;
            if is_executor {
                run.executor.get_or_insert(process.identity);
                executors.insert(process.pid(), key);
            } else {
                run.members.push(process);
            }
        }
        runs.retain(|key, run| {
            let is_proved = run.executor.is_some() || self.own.contains(key);
            !run.members.is_empty() && (is_proved || !self.foreign.contains(key))
        });
        Ok(runs)
    }

    /// The other data folder in which this run is alive, according to [`Self::runs`].
    pub(super) fn original_of(&self, key: &RunKey) -> Option<PathBuf> {
        self.originals.get(key).filter(|_| !self.own.contains(key)).cloned()
    }

    /// What the variables of a run's processes say. `None`: none of them has kept its variables.
    pub(super) fn slot_of(&mut self, key: &RunKey, run: &Sighting) -> io::Result<Option<Slot>> {
        for mut process in run.members.iter().cloned() {
            self.reader.read(&mut process, Descriptors::None)?;
            if let Some(slot) = slot_in_variables(key, &process) {
                return Ok(Some(slot));
            }
        }
        Ok(None)
    }

    fn run_of_executor(&self, process: &Process) -> Option<RunKey> {
        self.layout.run_at(executor_folder(process)?).filter(|_| self.sees_this_folder(process))
    }

    fn note_foreign(&mut self, process: &Process) {
        let outputs = process.outputs.iter().filter_map(|it| Path::new(&it.path).parent());
        for folder in outputs.chain(executor_folder(process)) {
            let Some((key, root)) = self.layout.run_elsewhere(folder) else { continue };
            // A folder that has been moved, or is mounted twice, is no copy.
            let other = os::file_id_for(process.pid(), &root.to_string_lossy()).ok();
            if process.user == os::current_user() && other.is_some_and(|it| Some(it) != self.folder)
            {
                self.originals.insert(key.clone(), root.to_owned());
            }
            self.foreign.insert(key);
        }
    }

    /// The run, and whether the process is in its cgroup.
    fn run_of(&mut self, process: &mut Process) -> io::Result<Option<(RunKey, bool)>> {
        let mut folders = process.outputs.iter().filter_map(|it| Path::new(&it.path).parent());
        let of_output = folders.find_map(|folder| self.layout.run_at(folder));
        let found = match (run_cgroup(process).as_ref().and_then(RunKey::of_cgroup), &of_output) {
            (Some(key), Some(of_output)) if key == *of_output => Some((key, true)),
            (Some(key), _) if self.is_own_cgroup(&key, process)? => Some((key, true)),
            (_, Some(key)) => Some((key.clone(), false)),
            (_, None) => self.run_of_tag(process)?.map(|key| (key, false)),
        };
        let found = found.filter(|_| self.sees_this_folder(process));
        self.own.extend(of_output.filter(|_| found.is_some()));
        Ok(found)
    }

    /// Other agents name their cgroups in the same way.
    fn is_own_cgroup(&mut self, key: &RunKey, process: &mut Process) -> io::Result<bool> {
        let is_named = self.run_in_variables(process)?.as_ref() == Some(key);
        let shared = process.task_variable("NOMAD_ALLOC_DIR").map(Path::new);
        if shared.is_some_and(|it| !it.starts_with(self.layout.allocs()))
            && process.task_variable(RUN_ID_VARIABLE) == Some(key.id.as_str())
        {
            self.foreign.insert(key.clone());
        }
        Ok(is_named || self.layout.alloc(&key.alloc).is_dir())
    }

    fn run_of_tag(&mut self, process: &mut Process) -> io::Result<Option<RunKey>> {
        let Some(tag) = Containment::tag_of(process) else {
            return Ok(None);
        };
        if let Some(key) = self.by_tag.get(&tag) {
            return Ok(Some(key.clone()));
        }
        // The tags of release 0.1.0 are random.
        Ok(self.run_in_variables(process)?.filter(|key| self.layout.run(key).path().is_dir()))
    }

    fn run_in_variables(&mut self, process: &mut Process) -> io::Result<Option<RunKey>> {
        self.reader.read(process, Descriptors::None)?;
        let names = ["NOMAD_ALLOC_DIR", "NOMAD_ALLOC_ID", "NOMAD_TASK_NAME", RUN_ID_VARIABLE];
        let [Some(shared), Some(alloc), Some(task), Some(id)] =
            names.map(|it| process.task_variable(it))
        else {
            return Ok(None);
        };
        let key = self.layout.run_at(&self.layout.runs().join(alloc).join(task).join(id));
        Ok(key.filter(|key| Path::new(shared).parent() == Some(&self.layout.alloc(&key.alloc))))
    }

    /// In a container, the same path is another agent's folder.
    fn sees_this_folder(&self, process: &Process) -> bool {
        let its = os::file_id_for(process.pid(), &self.layout.root().to_string_lossy());
        its.ok().is_none_or(|its| Some(its) == self.folder)
    }
}

fn executor_folder(process: &Process) -> Option<&Path> {
    process.executor_argument().filter(|_| process.user == os::current_user()).map(Path::new)
}

/// The innermost, because this agent may itself be a task of another.
pub(super) fn run_cgroup(process: &Process) -> Option<RunCgroup<'_>> {
    process.cgroups.iter().find_map(|path| RunCgroup::along(path).last())
}

fn slot_in_variables(key: &RunKey, process: &Process) -> Option<Slot> {
    let value = |name| process.task_variable(name).map(str::to_owned);
    value(RUN_ID_VARIABLE).filter(|id| id == key.id.as_str())?;
    let name = value("NOMAD_ALLOC_NAME")?;
    let index: u16 = name.rsplit_once('[')?.1.strip_suffix(']')?.parse().ok()?;
    let job = JobKey { namespace: value("NOMAD_NAMESPACE")?, id: value("NOMAD_JOB_ID")? };
    Some(Slot { job, group: value("NOMAD_GROUP_NAME")?, index: index.into() })
}
