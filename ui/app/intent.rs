//! Turns a verb and the selection into an action. The plan then decides whether it is allowed.

use opsctl::model::{Code, Finding};
use opsctl::remedy::{
    Action, Adopt, AllocationTarget, DrainRequest, ProcessTarget, Reap, Selection, names_stray,
};

use super::{App, Mode};
use crate::ui::outline::{Key, Row};
use crate::ui::scene::Scene;

/// Why a verb does not apply.
type NotApplicable = &'static str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Reap,
    Adopt,
    Restart,
    Stop,
    Drain,
    UndoDrain,
}

impl Verb {
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Reap => "reap",
            Self::Adopt => "adopt",
            Self::Restart => "restart",
            Self::Stop => "stop",
            Self::Drain => "drain",
            Self::UndoDrain => "undo drain",
        }
    }
}

impl App {
    pub(crate) fn intent(&self, verb: Verb) -> Result<Action, NotApplicable> {
        let scene = &*self.scene;
        match self.mode {
            Mode::ReadOnly => return Err("opsctl is read-only"),
            Mode::Saved => return Err("this is a saved snapshot; nothing can be changed"),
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
        Ok(match verb {
            Verb::Reap => Action::Reap(Reap::of(victims(scene, row()?)?)),
            Verb::Adopt => Action::Adopt(adoption(scene, row()?)?),
            Verb::Restart => Action::Restart(allocation(scene, row()?)?, task(scene, row()?)),
            Verb::Stop => Action::StopAllocation(allocation(scene, row()?)?),
            Verb::Drain => Action::Drain(DrainRequest::default()),
            Verb::UndoDrain if is_ineligible => Action::UndoDrain,
            Verb::UndoDrain => return Err("the node is neither draining nor drained"),
        })
    }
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
            // An orphan with a duplicate can be kept only by replacing. The plan shows the cost.
            replace: with(Code::Duplicate).any(|duplicate| duplicate.run == orphan.run),
            command: Vec::new(),
        }),
        _ => Err("there are several orphans here; select one"),
    }
}

fn allocation(scene: &Scene, row: &Row) -> Result<AllocationTarget, NotApplicable> {
    let allocation = scene.lineage(row).find_map(|key| match key {
        Key::Allocation(id) => scene.allocation(id),
        _ => None,
    });
    match allocation {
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
