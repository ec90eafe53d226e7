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
use crate::executor::{Logs, Spec, TemplateFile, crash_point};
use crate::model::job::{Group, JobKind, Task, Vars};
use crate::os::{self, Access, Account, Containment, Launch};
use crate::supervise::RunSetup;

/// A task's variables. Where names ignore case, each keeps the spelling that was set last.
#[derive(Default)]
struct Environment(BTreeMap<String, (String, String)>);

impl Environment {
    fn set(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        self.0.extend(variables.into_iter().map(|it| (os::variable_key(&it.0), it)));
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0.get(&os::variable_key(name)).map(|(_, value)| value.clone())
    }
}

/// What the supervisor needs to know of a run. `None`: the state has no such run.
pub(crate) fn run_setup(setup: Arc<Setup>, state: &State, key: RunKey) -> Option<RunSetup> {
    let (run, allocation) = (state.run(&key)?, state.allocations.get(&key.alloc)?);
    let (node, boot) = (state.node.id.clone(), state.node.boot);
    let (revision, containment) =
        (state.revision(allocation.revision).clone(), run.containment.clone());
    let allocation = allocation.clone();
    Some(RunSetup {
        folder: setup.layout.run(&key),
        containment: containment.clone(),
        kill_timeout: state.group_of(&allocation)?.task(&key.task)?.kill_timeout,
        main: run.main,
        executor: run.executor,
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

    let mut env = Environment::default();
    env.set(os::inherited_variables());
    if let Some(Account { name, home, .. }) = &account {
        let own = [("HOME", home), ("LOGNAME", name), ("USER", name)];
        env.set(own.map(|(variable, value)| (variable.to_owned(), value.clone())));
    }
    let expand = |text: &str, env: &Environment| {
        let node = |name: &str| setup.facts.variable(&origin.node, name);
        interpolate(text, |name| env.get(name).or_else(|| node(name)))
    };
    let identifying = identifying_variables(setup, origin, key, group, task);
    env.set(identifying.clone());
    let mut for_meta = Environment::default();
    for_meta.set(identifying.clone());
    for (name, value) in origin.revision.job.meta_of(group, task) {
        let (name, value) = (variable_name(&name), expand(&value, &for_meta));
        env.set([name.to_uppercase(), name].map(|it| (format!("NOMAD_META_{it}"), value.clone())));
    }
    let templated = task.templates.iter().filter(|template| template.env);
    env.set(templated.flat_map(|template| assignments(&template.data)));
    let own: Vars =
        task.env.iter().map(|(name, value)| (name.clone(), expand(value, &env))).collect();
    env.set(own);
    // Diagnosis reads these, so the job may not override them.
    env.set(identifying);

    let mut templates = Vec::new();
    for template in &task.templates {
        let destination = expand(&template.destination, &env);
        let path = match Path::new(&destination).strip_prefix(&alloc_folder) {
            Ok(inside) => inside.to_owned(),
            Err(_) => Path::new(&task.name).join(destination.trim_start_matches('/')),
        };
        templates.push(TemplateFile { path, contents: template.data.clone(), mode: template.mode });
    }
    // As in Nomad, the task's own files come before the PATH.
    let command = expand(&task.command, &env);
    let exists = |path: &PathBuf| {
        path.is_file() || templates.iter().any(|it| alloc_folder.join(&it.path) == *path)
    };
    let names = os::program_names(&command);
    let folders = [task_folder.join("local"), task_folder.clone()];
    let mut candidates = folders.iter().flat_map(|it| names.iter().map(move |name| it.join(name)));
    let launch = Launch {
        program: candidates.find(exists).unwrap_or_else(|| command.into()),
        args: task.args.iter().map(|argument| expand(argument, &env)).collect(),
        directory: task.work_dir.as_ref().map_or(task_folder, |path| expand(path, &env).into()),
        env: env.0.into_values().collect(),
        account,
        open_files: setup.open_files,
    };
    let memory_mb = task.resources.memory_max_mb.unwrap_or(task.resources.memory_mb);
    Ok(Spec {
        launch,
        containment: containment.clone(),
        memory_limit: Some(u64::from(memory_mb) << 20),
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
    let ceiling = task.resources.memory_max_mb.map(|mb| ("MEMORY_MAX_LIMIT", mb.to_string()));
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
    variables.insert("OPSCTL_RUN_ID".to_owned(), key.id.to_string());
    variables
}

fn variable_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_")
}

/// Replaces each `${name}` that has a value. The others may be meant for a shell, and stay.
fn interpolate(mut text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut result = String::new();
    while let Some((before, after)) = text.split_once("${") {
        result.push_str(before);
        let end = after.find(['}', '$']).filter(|&end| after[end..].starts_with('}'));
        match end.and_then(|end| Some((value_of(&after[..end])?, &after[end + 1..]))) {
            Some((value, rest)) => (result, text) = (result + &value, rest),
            None => (result, text) = (result + "${", after),
        }
    }
    result + text
}

/// The `KEY=value` lines of a template.
fn assignments(text: &str) -> impl Iterator<Item = (String, String)> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
        let value = value.trim();
        let double = || serde_json::Deserializer::from_str(value).into_iter().next()?.ok();
        let single = || Some(value.strip_prefix('\'')?.split_once('\'')?.0.to_owned());
        let bare = || value.split(" #").next().unwrap_or(value).trim_end().to_owned();
        Some((name.trim().to_owned(), double().or_else(single).unwrap_or_else(bare)))
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_names_are_interpolated_and_only_once() {
        let value_of = |name: &str| (name == "A").then(|| "${A}é".to_owned());
        assert_eq!(
            interpolate("$A ${A} ${B} ${B:-${A}} ${", value_of),
            "$A ${A}é ${B} ${B:-${A}é} ${"
        );
    }

    #[test]
    fn a_template_sets_variables_as_a_shell_would() {
        let text = "# A=0\nA=1 # one\r\nexport B = \"x\\ny\"\nC='$ #'\nnonsense\nD=\n";
        let found: Vec<_> =
            assignments(text).map(|(name, value)| format!("{name}:{value}")).collect();
        assert_eq!(found, ["A:1", "B:x\ny", "C:$ #", "D:"]);
    }
}
