//! Turns a task of a job into the spec for its executor.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Setup;
use super::facts::REGION;
use super::recover::Origin;
use super::state::{RunKey, State};
use crate::executor::{Logs, RUN_ID_VARIABLE, Spec, TemplateFile, crash_point};
use crate::model::environment::{Expanded, Surroundings, expand, variable_name};
use crate::model::job::{Group, JobKind, Task, Vars};
use crate::os::{self, Access, Account, Containment, Launch};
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
                Ok(spec) => prepare(&setup, &origin, &key, &spec).map(|()| Ok(spec)),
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
) -> Result<Spec, String> {
    let group = origin.revision.job.group(&origin.allocation.slot.group);
    let found = group.and_then(|group| Some((group, group.task(&key.task)?)));
    let (group, task) = found.ok_or("its job has no such task")?;
    let alloc_folder = setup.layout.alloc(&key.alloc);
    let task_folder = alloc_folder.join(&task.name);
    let find =
        |name: &String| Account::find(name).map_err(|e| format!("cannot run as {name}: {e}"));
    let account = task.user.as_ref().map(find).transpose()?;

    let mut inherited = os::inherited_variables();
    if let Some(Account { name, home, .. }) = &account {
        let own = [("HOME", home), ("LOGNAME", name), ("USER", name)];
        inherited.extend(own.map(|(variable, value)| (variable.to_owned(), value.clone())));
    }
    let surroundings = Surroundings {
        inherited,
        identifying: identifying_variables(setup, origin, key, group, task),
        node: &|name| setup.facts.variable(&origin.node, name),
        key: os::variable_key,
    };
    let Expanded { env, command, args, work_dir, destinations, .. } =
        expand(&origin.revision.job, group, task, &surroundings).map_err(|it| it.to_string())?;

    let mut templates = Vec::new();
    for (template, destination) in task.templates.iter().zip(destinations) {
        let path = match Path::new(&destination).strip_prefix(&alloc_folder) {
            Ok(inside) => inside.to_owned(),
            Err(_) => Path::new(&task.name).join(destination.trim_start_matches('/')),
        };
        templates.push(TemplateFile { path, contents: template.data.clone(), mode: template.mode });
    }
    // As in Nomad, the task's own files come before the PATH.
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
        account,
        open_files: setup.open_files,
        ..Launch::default()
    };
    Ok(Spec {
        launch,
        containment: containment.clone(),
        memory_limit: task.resources.memory_limit_bytes(),
        alloc_folder,
        templates,
        kill_signal: task.kill_signal.parse().map_err(|error| format!("{error}"))?,
        kill_timeout: task.kill_timeout,
        logs: (!task.logs.disabled).then(|| Logs {
            folder: setup.layout.logs(&key.alloc),
            task: task.name.clone(),
            max_files: task.logs.max_files,
            max_file_bytes: u64::from(task.logs.max_file_size_mb) << 20,
        }),
        sync_exit: task.lifecycle.is_some() || origin.revision.job.kind == JobKind::Batch,
    })
}

fn identifying_variables(
    setup: &Setup,
    origin: &Origin,
    key: &RunKey,
    group: &Group,
    task: &Task,
) -> Vars {
    let (job, allocation) = (&origin.revision.job, &origin.allocation);
    let folder = |steps: &[&str]| {
        let path = steps.iter().fold(setup.layout.alloc(&key.alloc), |path, step| path.join(step));
        path.display().to_string()
    };
    let named = [
        ("ALLOC_DIR", folder(&["alloc"])),
        ("ALLOC_ID", key.alloc.to_string()),
        ("ALLOC_INDEX", allocation.slot.index.to_string()),
        ("ALLOC_NAME", allocation.name()),
        ("CPU_LIMIT", task.resources.cpu_mhz.to_string()),
        ("DC", setup.facts.datacenter.clone()),
        ("GROUP_NAME", group.name.clone()),
        ("JOB_ID", job.id.clone()),
        ("JOB_NAME", job.name.clone()),
        ("MEMORY_LIMIT", task.resources.memory_mb.to_string()),
        ("NAMESPACE", job.namespace.clone()),
        ("REGION", REGION.to_owned()),
        ("SECRETS_DIR", folder(&[&task.name, "secrets"])),
        ("SHORT_ALLOC_ID", key.alloc.short().to_owned()),
        ("TASK_DIR", folder(&[&task.name, "local"])),
        ("TASK_NAME", task.name.clone()),
    ];
    let ceiling = task.resources.memory_max().map(|mb| ("MEMORY_MAX_LIMIT", mb.to_string()));
    let mut variables: BTreeMap<_, _> = named
        .into_iter()
        .chain(ceiling)
        .map(|(name, value)| (format!("NOMAD_{name}"), value))
        .collect();
    for (label, &port) in &allocation.ports {
        let (label, ip) = (variable_name(label), setup.facts.ip);
        variables.insert(format!("NOMAD_ALLOC_PORT_{label}"), port.to_string());
        for prefix in ["NOMAD", "NOMAD_HOST"] {
            variables.insert(format!("{prefix}_PORT_{label}"), port.to_string());
            variables.insert(format!("{prefix}_IP_{label}"), ip.to_string());
            variables
                .insert(format!("{prefix}_ADDR_{label}"), SocketAddr::new(ip, port).to_string());
        }
    }
    variables.insert(RUN_ID_VARIABLE.to_owned(), key.id.to_string());
    variables
}

/// Creates the folders of the task and of the run.
fn prepare(setup: &Setup, origin: &Origin, key: &RunKey, spec: &Spec) -> io::Result<()> {
    setup.layout.create_folders()?;
    let owner = spec.launch.account.as_ref();
    let (shared, own) = (spec.alloc_folder.join("alloc"), spec.alloc_folder.join(&key.task));
    for (path, access, owner) in [
        (spec.alloc_folder.clone(), Access::Readable, None),
        (shared.clone(), Access::Shared, None),
        (shared.join("logs"), Access::Readable, None),
        (shared.join("data"), Access::Shared, None),
        (shared.join("tmp"), Access::Shared, None),
        (own.clone(), Access::Readable, owner),
        (own.join("local"), Access::Readable, owner),
        (own.join("secrets"), Access::Private, owner),
        (own.join("tmp"), Access::Shared, owner),
    ] {
        os::create_folder(&path, access, owner)?;
    }
    setup.layout.run(key).write(&setup.layout.origin(key), origin)?;
    crash_point("agent-preparing");
    Ok(())
}
