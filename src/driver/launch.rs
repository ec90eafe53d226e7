//! Turns Nomad's description of a task into the spec for its executor.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::cgroups::{self, Host, Placement};
use super::proto::TaskConfig;
use super::settings::{self, PluginSettings, TaskSettings};
use super::store::RunKey;
use crate::executor::{Logs, Spec};
use crate::model::job::LogPolicy;
use crate::model::{RUN_ID_VARIABLE, StopPolicy};
use crate::os::{self, Account, Containment, Launch};

/// What every task of this agent is started with.
#[derive(Clone)]
pub(super) struct Launcher {
    pub settings: PluginSettings,
    pub host: Host,
    /// The limit on descriptors that the plugin had before it raised its own.
    pub open_files: Option<u64>,
}

/// What the job says of a task, and Nomad does not tell its driver at the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) struct Policies {
    pub logs: LogPolicy,
    pub stop: StopPolicy,
    /// It is meant to finish: batch work, or a prestart, poststart or poststop task.
    pub is_work: bool,
}

impl Launcher {
    /// Checks that the task may start, finds its program, and sets its limits.
    pub(super) fn for_new_run(
        &self,
        config: &TaskConfig,
        key: &RunKey,
        policies: Option<Policies>,
    ) -> Result<Spec, String> {
        let task: TaskSettings = settings::decode(&config.settings)?;
        task.validate()?;
        let account = find_account(&config.user)?;
        let (user, groups) = Account::ids(account.as_ref()).map_err(|it| it.to_string())?;
        self.settings.admit(user, &groups)?;
        let (mut spec, limits) = self.spec(config, &task, key, policies);
        let folder = spec.alloc_folder.join(&config.name);
        spec.launch.program = find_program(&folder, task.command.as_deref().unwrap_or_default())?;
        spec.launch.args = task.args.into_iter().flatten().map(Option::unwrap_or_default).collect();
        spec.launch.account = account;
        for (file, value) in limits {
            let open = File::options().write(true).open(file);
            let _ = open.and_then(|mut file| file.write_all(value.as_bytes()));
        }
        Ok(spec)
    }

    /// For a run that has begun without a spec of ours, or has lost it. This one has no program, so
    /// nothing can be started from it.
    pub(super) fn for_found_run(
        &self,
        config: &TaskConfig,
        key: &RunKey,
        policies: Option<Policies>,
    ) -> Spec {
        let task = settings::decode(&config.settings).unwrap_or_default();
        self.spec(config, &task, key, policies).0
    }

    fn spec(
        &self,
        config: &TaskConfig,
        task: &TaskSettings,
        key: &RunKey,
        policies: Option<Policies>,
    ) -> (Spec, Vec<(PathBuf, String)>) {
        let alloc_folder = PathBuf::from(&config.alloc_folder);
        let mut env = config.env.clone();
        self.settings.filter(task, &mut env);
        env.insert(RUN_ID_VARIABLE.to_owned(), key.id.to_string());
        let placement = cgroups::place(self.host, config, task);
        let (containment, cgroups) = self.contain(key, &placement);
        let network = config.network.as_ref().map(|it| PathBuf::from(&it.namespace_path));
        let launch = Launch {
            directory: task.work_dir().cloned().unwrap_or_else(|| alloc_folder.join(&config.name)),
            env,
            open_files: self.open_files,
            cgroups,
            network: network.filter(|path| path.has_root()),
            oom_score_adj: task.oom_score_adj.and_then(|score| score.try_into().ok()),
            ..Launch::default()
        };
        let (logs, stop) = policies.map(|it| (it.logs, it.stop)).unwrap_or_default();
        let logs = (config.stdout_path != "/dev/null").then(|| Logs {
            folder: alloc_folder.join("alloc").join("logs"),
            task: config.name.clone(),
            max_files: logs.max_files,
            max_file_bytes: u64::from(logs.max_file_size_mb) << 20,
        });
        let spec = Spec {
            launch,
            containment,
            memory_limit: None,
            alloc_folder,
            templates: Vec::new(),
            env_files: Vec::new(),
            kill_signal: stop.signal,
            kill_timeout: stop.timeout,
            logs,
            // Nomad does not say whether the task is batch work.
            sync_exit: true,
        };
        (spec, placement.limits)
    }

    /// Also returns the further cgroups to join. An agent that is not root usually has none.
    fn contain(&self, key: &RunKey, placement: &Placement) -> (Containment, Vec<PathBuf>) {
        let tagged = key.tag();
        let Placement { own, is_ours, others, overrides, memory, .. } = placement;
        let is_usable = |path: &&PathBuf| match is_ours {
            // The cgroup will be two levels below the root of its hierarchy.
            true => {
                self.settings.no_cgroups != Some(true)
                    && path.ancestors().nth(2).is_some_and(can_join)
            }
            false => can_join(path),
        };
        let containment = match own.as_ref().filter(is_usable) {
            Some(own) => tagged.in_task_cgroup(own, *is_ours, memory.as_deref()),
            None => tagged,
        };
        // A cpuset of v1 takes no process while all its cores are reserved for other tasks.
        let has_no_core = |path: &Path| {
            fs::read_to_string(path.join("cpuset.cpus")).is_ok_and(|it| it.trim().is_empty())
                && !placement.limits.iter().any(|(file, _)| file.starts_with(path))
        };
        let others = others.iter().filter(|path| can_join(path) && !has_no_core(path));
        (containment, others.chain(overrides).cloned().collect())
    }
}

fn can_join(cgroup: &Path) -> bool {
    File::options().write(true).open(cgroup.join("cgroup.procs")).is_ok()
}

/// `None`: the task runs as the agent's user.
pub(super) fn find_account(user: &str) -> Result<Option<Account>, String> {
    let find = || Account::find(user).map_err(|error| format!("cannot run as {user}: {error}"));
    (!user.is_empty()).then(find).transpose()
}

/// As under Nomad, the task's own files come first, and a file that it has downloaded need not be
/// executable yet.
fn find_program(task_folder: &Path, command: &str) -> Result<PathBuf, String> {
    let inside = command.trim_start_matches('/');
    let own = [task_folder.join("local").join(inside), task_folder.join(inside)];
    let mut candidates = own.into_iter().chain(Some(command.into()).filter(|_| inside != command));
    let program = candidates.find(|it| it.is_file()).or_else(|| os::find_program(command));
    let program = program.ok_or_else(|| {
        format!(
            "cannot find {command:?} in the task's local/, in its folder, or on the agent's PATH"
        )
    })?;
    // If this fails, as on a read-only mount, the task's user may still be able to run it.
    let _ = os::make_executable(&program);
    Ok(program.components().collect())
}
