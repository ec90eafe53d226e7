//! Turns a task of a job into the spec for its executor.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::Setup;
use super::instance::{Instance, TaskFolder};
use super::recover::Origin;
use super::state::{RunKey, State};
use crate::executor::{Logs, Spec, TemplateFile, crash_point, read_env_files};
use crate::model::environment::Expanded;
use crate::os::{self, Containment, Launch};
use crate::supervise::RunSetup;

/// What the supervisor needs to know of a run. `None`: the state has no such run.
pub(crate) fn run_setup(
    setup: Arc<Setup>,
    state: &State,
    key: RunKey,
    is_restored: bool,
) -> Option<RunSetup> {
    let (run, allocation) = (state.run(&key)?, state.allocations.get(&key.alloc)?);
    let (node, boot) = (state.node.id.clone(), state.node.boot);
    let (revision, containment) =
        (state.revision(allocation.revision).clone(), run.containment.clone());
    let task = state.group_of(allocation)?.task(&key.task)?;
    let allocation = allocation.clone();
    Some(RunSetup {
        folder: setup.layout.run(&key),
        containment: containment.clone(),
        stop: task.stop_policy(),
        main: run.main,
        executor: run.executor,
        is_restored,
        prepare: Box::new(move || {
            let (allocation, revision) = ((*allocation).clone(), (*revision).clone());
            let origin = Origin { node: node.clone(), boot, allocation, revision };
            match spec(&setup, &origin, &key, &containment) {
                Ok((spec, folder)) => prepare(&setup, &origin, &key, &folder).map(|()| Ok(spec)),
                Err(why) => Ok(Err(why)),
            }
        }),
    })
}

/// Resolves everything about a run, or says why the task cannot be started.
fn spec(
    setup: &Setup,
    origin: &Origin,
    key: &RunKey,
    containment: &Containment,
) -> Result<(Spec, TaskFolder), String> {
    let Origin { node, revision, allocation, .. } = origin;
    let instance = Instance::of(setup, node, &revision.job, allocation, Some(&key.task));
    let instance = instance.ok_or("its job has no such task")?;
    let (task, folder) = (instance.task, instance.folder()?);
    let expand = |deferred| instance.expand(folder.owner.as_ref(), Some(&key.id), deferred);
    let mut expanded = expand(Vec::new())?;

    // Rendered templates are on the disk already. They may hold secrets, so the spec only names them.
    let (mut templates, mut env_files) = (Vec::new(), Vec::new());
    for (template, destination) in task.templates.iter().zip(&expanded.destinations) {
        let path = folder.path_of(destination);
        let path = path.map_err(|error| format!("cannot write {destination}: {error}"))?;
        match template.rendering {
            Some(_) => env_files.extend(template.env.then_some(path)),
            None => templates.push(TemplateFile {
                path,
                contents: template.data.clone(),
                mode: template.mode,
            }),
        }
    }
    if !env_files.is_empty() {
        // If one cannot be read, the executor says so.
        let set = read_env_files(&folder.allocation, &env_files).unwrap_or_default();
        expanded = expand(set.into_keys().collect())?;
    }
    let Expanded { env, command, args, work_dir, .. } = expanded;

    // As in Nomad, the task's own files come before the PATH.
    let (alloc_folder, task_folder) =
        (folder.allocation.clone(), folder.allocation.join(&task.name));
    let exists = |path: &PathBuf| {
        path.is_file() || templates.iter().any(|it| alloc_folder.join(&it.path) == *path)
    };
    let names = os::program_names(&command);
    let folders = [task_folder.join("local"), task_folder.clone()];
    let mut candidates = folders.iter().flat_map(|it| names.iter().map(move |name| it.join(name)));
    let launch = Launch {
        program: candidates.find(exists).unwrap_or_else(|| command.into()),
        args,
        directory: work_dir.map_or(task_folder, PathBuf::from),
        env,
        account: folder.owner.clone(),
        open_files: setup.open_files,
        ..Launch::default()
    };
    let spec = Spec {
        launch,
        containment: containment.clone(),
        memory_limit: task.resources.memory_limit_bytes(),
        alloc_folder,
        templates,
        env_files,
        kill_signal: task.kill_signal.parse().map_err(|error| format!("{error}"))?,
        kill_timeout: task.kill_timeout,
        logs: (!task.logs.disabled).then(|| Logs {
            folder: setup.layout.logs(&key.alloc),
            task: task.name.clone(),
            max_files: task.logs.max_files,
            max_file_bytes: u64::from(task.logs.max_file_size_mb) << 20,
        }),
        sync_exit: task.lifecycle.is_some() || revision.job.kind.is_batch(),
    };
    Ok((spec, folder))
}

/// Creates the folders of the task and of the run.
fn prepare(setup: &Setup, origin: &Origin, key: &RunKey, folder: &TaskFolder) -> io::Result<()> {
    setup.layout.create_folders()?;
    folder.create()?;
    setup.layout.run(key).write(&setup.layout.origin(key), origin)?;
    crash_point("agent-preparing");
    Ok(())
}
