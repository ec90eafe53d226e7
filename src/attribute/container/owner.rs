//! Whose a container is.
//!
//! Images pass on Nomad's label and variables, `--volumes-from` copies its mounts, and several
//! clients can share an engine. So a container is a task of this agent only if all of these name
//! the same task: its label, its name, and two mounts from this agent's allocation folder. Podman's
//! driver sets no label.

use super::sighting::Sighting;
use crate::attribute::evidence::{Owner, is_uuid, task_ref};
use crate::attribute::scope::Scope;
use crate::model::{AllocId, Container, EngineKind, MountSource, TaskRef};

pub(super) enum Verdict {
    Task(TaskRef),
    /// It may be this task of this agent. It is reported as unchecked, and is never a victim.
    Disputed(TaskRef),
    /// It has this task's mounts under another name.
    Copy(TaskRef),
    Pause(AllocId),
    /// It is a task of the client that has this allocation folder.
    OtherClient(String),
    /// It has only Nomad's label.
    Labelled,
    Unrelated,
}

pub(super) fn verdict(scope: &Scope, sighting: &Sighting) -> Verdict {
    let (mounts, engine) = (mounts(sighting), sighting.container.engine);
    let mut mounted = tasks_in(mounts.iter().map(|it| &*it.path));
    let owner_of = |(folder, task): (&str, TaskRef)| (by_kernel(scope, mounts, folder), task);
    let Some(listed) = &sighting.container.listed else {
        let has_answered =
            scope.observation.engine(engine).is_some_and(|it| it.containers().is_some());
        // A raw_exec task may start a container of its own, and give it its folders.
        let is_containers = |(_, task): &(_, TaskRef)| {
            scope.status(task).is_none_or(|it| it.engine() == Some(engine))
        };
        return match mounted.find(is_containers).map(owner_of) {
            Some((Some(Owner::Ours), task)) if !has_answered => Verdict::Task(task),
            None | Some((Some(Owner::Other), _)) => Verdict::Unrelated,
            Some((_, task)) => Verdict::Disputed(task),
        };
    };
    if let Some(label) = &listed.label
        && listed.name == format!("nomad_init_{label}")
        && is_uuid(label.as_str())
    {
        return Verdict::Pause(label.clone());
    }
    let mut bound = tasks_in(listed.binds.iter().map(String::as_str));
    let Some((folder, task)) = bound.find(|(_, task)| is_named_after(listed, engine, task)) else {
        return match mounted.map(owner_of).find(|(owner, _)| *owner == Some(Owner::Ours)) {
            Some((_, task)) => Verdict::Copy(task),
            None if listed.label.is_some() => Verdict::Labelled,
            None => Verdict::Unrelated,
        };
    };
    let seen = mounted.find(|(_, it)| *it == task).map(owner_of).and_then(|(owner, _)| owner);
    match (seen, scope.is_our_path(folder)) {
        (Some(Owner::Ours), _) | (None, Some(true)) => Verdict::Task(task),
        (None, None) if scope.is_listed(&task.alloc) || scope.agent.is_none() => {
            Verdict::Task(task)
        }
        (_, Some(false)) => Verdict::OtherClient(folder.to_owned()),
        // The agent's folder has been moved aside or covered since, or is not known.
        _ => Verdict::Disputed(task),
    }
}

fn is_named_after(container: &Container, engine: EngineKind, task: &TaskRef) -> bool {
    container.label.as_ref().map_or(!engine.has_collector(), |label| *label == task.alloc)
        && container.name == format!("{}-{}", task.name, task.alloc)
}

pub(super) fn mounts<'a>(sighting: &Sighting<'a>) -> &'a [MountSource] {
    let view = sighting.main.and_then(|main| main.container.as_ref());
    view.map_or(&[], |view| &view.mounts)
}

/// Whose allocation folder this is, by the container's mounts. `None`: the agent's is not known.
fn by_kernel(scope: &Scope, mounts: &[MountSource], folder: &str) -> Option<Owner> {
    // Without a local agent nothing can be ended unasked, so what the OS shows is reported.
    if scope.agent.is_none() {
        return Some(Owner::Ours);
    }
    let ours = scope.observation.alloc_source.as_ref()?;
    let mut inside = mounts.iter().filter(|it| it.path.starts_with(folder));
    let is_ours = folder == ours.path.trim_end_matches('/')
        && inside.any(|it| it.device == ours.device && shared_folder(&it.path).is_some());
    Some(if is_ours { Owner::Ours } else { Owner::Other })
}

/// The tasks that have both `FOLDER/ALLOC/alloc` and `FOLDER/ALLOC/TASK/local` among these paths,
/// each with its `FOLDER`.
fn tasks_in<'a>(
    paths: impl Iterator<Item = &'a str> + Clone,
) -> impl Iterator<Item = (&'a str, TaskRef)> {
    let shared = paths.clone().filter_map(shared_folder);
    let has_both = move |(folder, task): &(&str, TaskRef)| {
        shared.clone().any(|it| it == (*folder, task.alloc.as_str()))
    };
    paths.filter_map(local_folder).filter(has_both)
}

fn shared_folder(path: &str) -> Option<(&str, &str)> {
    path.strip_suffix("/alloc")?.rsplit_once('/').filter(|(_, alloc)| is_uuid(alloc))
}

fn local_folder(path: &str) -> Option<(&str, TaskRef)> {
    let (rest, task) = path.strip_suffix("/local")?.rsplit_once('/')?;
    let (folder, alloc) = rest.rsplit_once('/')?;
    Some((folder, task_ref(alloc, task)?))
}

pub(in crate::attribute) fn may_be_task_mount(path: &str) -> bool {
    shared_folder(path).is_some() || local_folder(path).is_some()
}
