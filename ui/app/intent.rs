//! Turns a verb and the selection into an action. The plan then decides whether it is allowed.

use opsctl::attribute::Run;
use opsctl::model::{AgentKind, Code, Finding, Pid, TaskRef, TaskState};
use opsctl::remedy::{
    Action, Adopt, AllocationTarget, DrainRequest, ProcessTarget, Reap, Selection, names_stray,
};

use super::choices::FIRST_SIGNAL;
use super::{App, Mode};
use crate::ui::outline::{JobName, Key, Row};
use crate::ui::scene::{Scene, Scope};

/// Why a verb does not apply.
type NotApplicable = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Reap,
    Adopt,
    Release,
    Restart,
    Signal,
    Shell,
    Stop,
    StopJob,
    Drain,
    UndoDrain,
}

impl Verb {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Reap => "reap",
            Self::Adopt => "adopt",
            Self::Release => "release",
            Self::Restart => "restart",
            Self::Signal => "signal",
            Self::Shell => "shell",
            Self::Stop => "stop",
            Self::StopJob => "stop job",
            Self::Drain => "drain",
            Self::UndoDrain => "undo drain",
        }
    }
}

pub(crate) enum Intent {
    Plan(Box<Action>),
    Prepare(Preparation),
    Shell(TaskRef),
    /// It needs the node's processes, and this command does it there.
    Elsewhere(Vec<String>),
}

/// What must be read from the agent before there can be a plan.
#[derive(Debug)]
pub(crate) enum Preparation {
    /// Where the work that this action displaces can go.
    Forecast(Box<Action>),
    StopJob(JobName),
}

impl App {
    pub(crate) fn intent(&self, verb: Verb) -> Result<Intent, NotApplicable> {
        let scene = &*self.scene;
        match self.mode {
            Mode::ReadOnly => return Err("opsctl is read-only"),
            Mode::Saved => return Err("this is a saved snapshot; nothing can be changed"),
            Mode::Live if self.scope == Scope::Cluster => {
                return Err("open a node first, with Enter");
            }
            Mode::Live if scene.observation.agent.is_none() => {
                return Err("nothing can be changed safely while the agent does not answer");
            }
            Mode::Live => {}
        }
        let row = || match self.selected() {
            Some(row) if row.ended.is_none() => Ok(row),
            Some(_) => Err("what is selected has ended"),
            None => Err("nothing is selected"),
        };
        let is_ineligible = scene.observation.node.as_ref().is_some_and(|node| !node.eligible);
        let action = match verb {
            Verb::Reap => Action::Reap(Reap::of(victims(scene, row()?)?)),
            Verb::Adopt => Action::Adopt(adoption(scene, row()?)?),
            Verb::Release => Action::Release(ProcessTarget::Pid(releasable(scene, row()?)?)),
            Verb::Restart => Action::Restart(allocation(scene, row()?)?, task(scene, row()?)),
            Verb::Signal => signal(scene, row()?)?,
            Verb::Shell => return running_task(scene, row()?).map(Intent::Shell),
            Verb::Stop => Action::StopAllocation(allocation(scene, row()?)?),
            Verb::StopJob => {
                let job = scene.job_of(row()?).ok_or("select a job, or something within one")?;
                return Ok(Intent::Prepare(Preparation::StopJob(job)));
            }
            Verb::Drain => Action::Drain(DrainRequest::default()),
            Verb::UndoDrain if is_ineligible => Action::UndoDrain,
            Verb::UndoDrain => return Err("the node is neither draining nor drained"),
        };
        Ok(match scene.is_remote().then(|| command_on_node(&action)).flatten() {
            Some(command) => Intent::Elsewhere(command),
            None if action.needs_cluster(&scene.report) => {
                Intent::Prepare(Preparation::Forecast(action.into()))
            }
            None => Intent::Plan(action.into()),
        })
    }
}

/// `None` for an action that the servers can carry out.
fn command_on_node(action: &Action) -> Option<Vec<String>> {
    let words = |words: &[&str]| ["opsctl"].iter().chain(words).map(|&it| it.to_owned()).collect();
    Some(match action {
        Action::Reap(Reap { selection: Selection::Findings(ids), .. }) => {
            words(&["reap"].into_iter().chain(ids.iter().map(|id| id.as_str())).collect::<Vec<_>>())
        }
        Action::Reap(Reap { selection: Selection::All { .. }, .. }) => words(&["reap", "--all"]),
        Action::Adopt(Adopt { target: ProcessTarget::Finding(id), replace, .. }) => match replace {
            true => words(&["adopt", id.as_str(), "--replace"]),
            false => words(&["adopt", id.as_str()]),
        },
        Action::Release(ProcessTarget::Pid(pid)) => words(&["release", "--pid", &pid.to_string()]),
        Action::Drain(_) => words(&["drain"]),
        Action::UndoDrain => words(&["drain", "--undo"]),
        _ => return None,
    })
}

fn victims(scene: &Scene, row: &Row) -> Result<Selection, NotApplicable> {
    // An unwanted run is ended only if it is itself selected, and never with its job or its node.
    let is_chosen = |it: &Finding| {
        it.code == Code::Unwanted
            && (row.key == Key::incident(it) || matches!(row.key, Key::Run(_)))
    };
    let mut strays: Vec<_> =
        scene.findings_of(row).filter(|it| names_stray(it) || is_chosen(it)).collect();
    strays.dedup_by_key(|finding| Key::incident(finding));
    match row.key {
        Key::Process(pid, _) if row.alert.codes.contains(&Code::Ambiguous) => {
            Ok(Selection::Pid(pid))
        }
        _ if strays.is_empty() => Err("there is no stray here to reap; n goes to the next finding"),
        Key::Node => Ok(Selection::All { limit: Selection::DEFAULT_LIMIT }),
        _ => Ok(Selection::Findings(strays.into_iter().map(|it| it.id.clone()).collect())),
    }
}

fn adoption(scene: &Scene, row: &Row) -> Result<Adopt, NotApplicable> {
    let with = |code| scene.findings_of(row).filter(move |finding| finding.code == code);
    match with(Code::Orphan).collect::<Vec<_>>()[..] {
        [] => Err("there is no orphan here to adopt; n goes to the next finding"),
        [orphan] => Ok(Adopt {
            target: ProcessTarget::Finding(orphan.id.clone()),
            // The embedded agent keeps such an orphan only by replacing. The plan shows the cost.
            replace: scene.observation.kind() == Some(AgentKind::Embedded)
                && with(Code::Duplicate).any(|duplicate| duplicate.run == orphan.run),
            command: Vec::new(),
        }),
        _ => Err("there are several orphans here; select one"),
    }
}

/// The run that a row is part of.
fn run<'a>(scene: &'a Scene, row: &'a Row) -> Option<&'a Run> {
    match &scene.home(row)?.key {
        Key::Run(id) => scene.report.analysis.attribution.run(id),
        _ => None,
    }
}

/// The main process of an adoption, or of a run that the embedded agent supervises.
fn releasable(scene: &Scene, row: &Row) -> Result<Pid, NotApplicable> {
    if run(scene, row).is_some_and(Run::is_stray) {
        return Err("this run is not supervised");
    }
    let allocation = scene.allocation_of(row).ok_or("select a task, or something within one")?;
    if let Some(adopted) = allocation.adopted.first().filter(|_| allocation.is_wanted()) {
        return Ok(adopted.pid);
    }
    if allocation.tasks.len() > 1 && task(scene, row).is_none() {
        return Err("this allocation has several tasks; select one");
    }
    let current = scene.report.analysis.attribution.current(&running_task(scene, row)?);
    let main = current.filter(|run| run.standing.is_some()).and_then(|run| run.main);
    main.ok_or("Nomad can let go only of what `opsctl adopt` has taken in")
}

/// The agent signals the main process of the supervised run. A selection that points at any other
/// process would suggest a different victim.
fn signal(scene: &Scene, row: &Row) -> Result<Action, NotApplicable> {
    let is_stray = scene.findings_of(row).any(|it| names_stray(it) && row.key == Key::incident(it));
    match (&row.key, run(scene, row)) {
        (_, run) if is_stray || run.is_some_and(Run::is_stray) => {
            Err("the agent cannot signal a stray, and would hit the supervised run; r ends a stray")
        }
        (Key::Process(pid, _), run) if run.is_none_or(|run| run.main != Some(*pid)) => {
            Err("the agent signals only a task's main process; select that, or the task")
        }
        _ => Ok(Action::Signal(allocation(scene, row)?, task(scene, row), FIRST_SIGNAL)),
    }
}

fn running_task(scene: &Scene, row: &Row) -> Result<TaskRef, NotApplicable> {
    let task = scene.task_of(row).ok_or("select a task, or something within one")?;
    let status = scene.allocation(&task.alloc).and_then(|it| it.task(&task.name));
    let is_running = status.is_some_and(|it| it.state == TaskState::Running);
    is_running.then_some(task).ok_or("that task is not running")
}

fn allocation(scene: &Scene, row: &Row) -> Result<AllocationTarget, NotApplicable> {
    match scene.allocation_of(row) {
        Some(it) if it.client_status.is_finished() => Err("that allocation has finished"),
        Some(it) => Ok(AllocationTarget::new(it.clone())),
        None => Err("select an allocation, or something within one"),
    }
}

fn task(scene: &Scene, row: &Row) -> Option<String> {
    scene.lineage(row).find_map(|key| match key {
        Key::Task(task) => Some(task.name.clone()),
        _ => None,
    })
}
