//! Installing or upgrading the driver. The agent is never restarted, nor its configuration edited.

use std::io;

use super::DriverSite;
use super::program::{Draft, FileKind, PluginProgram, VERSION};
use super::site::{is_same_folder, nomad_series};
use crate::diagnose::Report;
use crate::driver::Census;
use crate::model::text::{count, list};
use crate::model::{DriverName, Identity, Problem, TaskState, UserId};
use crate::os::{self, Access};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, Refusal};

/// Earlier releases cannot leave a task's logs to its driver.
const OLDEST_NOMAD: (u32, u32) = (1, 6);

impl DriverSite {
    pub(in crate::remedy) fn plan_install(&self, report: &Report) -> Result<Plan, Refusal> {
        self.check_install(report)?;
        let (name, PluginProgram { path, kind, version }) = (self.name, &self.program);
        let title = match (self.program.is_ours(), name) {
            (true, _) => format!("Replace the task driver {name} with opsctl {VERSION}"),
            (false, DriverName::Opsctl) => format!("Install opsctl {VERSION} as a task driver"),
            (false, DriverName::RawExec) => {
                format!("Install opsctl {VERSION} in place of Nomad's raw_exec")
            }
        };
        let mut plan = self.empty_plan(title, "install", report);
        let observation = report.observation();
        let user = observation.agent_user().unwrap_or(observation.host.observer_user);
        if *kind != FileKind::Current {
            let replaced = match (kind, version) {
                (FileKind::Absent, _) => String::new(),
                (FileKind::Different, Some(old)) => format!(", in place of a copy of opsctl {old}"),
                _ => ", in place of the link".to_owned(),
            };
            plan.steps = vec![
                format!("copy this program into {}", self.program.folder().display()),
                format!(
                    "launch the copy as {}, and check that it answers as a plugin",
                    observation.host.user_name(user)
                ),
                format!("name it {}{replaced}", path.display()),
            ];
            let (site, agent) = (Box::new(self.clone()), observation.agent_process());
            plan.work = Work::InstallDriver { site, agent, user };
        }
        plan.follows = self.after_install(report);
        Ok(plan)
    }

    fn check_install(&self, report: &Report) -> Result<(), Refusal> {
        let name = self.name;
        if nomad_series(report).is_some_and(|it| it < OLDEST_NOMAD) {
            let version = report.agent.version.as_deref().unwrap_or_default();
            return Err(Refusal::forbidden(
                format!("the driver needs Nomad 1.6 or later, and this is {version}"),
                "upgrade Nomad first; until then, wrap tasks in `opsctl guard`",
            ));
        }
        if self.program.kind == FileKind::Foreign {
            return Err(self.foreign_file());
        }
        let known = Census::setting_names();
        let keys = self.next_start.iter().flat_map(|it| it.keys(name));
        let unknown: Vec<_> = keys.filter(|key| !known.iter().any(|it| it == key)).collect();
        if self.would_move_runs() {
            return Err(Refusal::forbidden(
                format!("the driver {name} has live runs in another data folder"),
                "drain the node before you change data_dir, or drop --data-dir",
            ));
        }
        // Without its data folder, the driver cannot take running tasks back at the restart.
        if let Some(fault) = &self.data_dir_fault {
            return Err(Refusal::forbidden(
                format!("the driver could not use its data folder: {fault}"),
                "create it for the agent's user alone, or name another with --data-dir",
            ));
        }
        if !unknown.is_empty() {
            return Err(Refusal::forbidden(
                format!(
                    "Nomad would not start: its plugin \"{name}\" block sets {}, which the driver \
                     does not know",
                    list(unknown)
                ),
                format!("remove that from the block; the driver knows {}", known.join(", ")),
            ));
        }
        Ok(())
    }

    /// A plugin with a new data folder would lack its runs' records, and their exit statuses.
    fn would_move_runs(&self) -> bool {
        let in_use = self.health.as_ref().and_then(|it| it.data_dir.as_deref());
        let folders = self.paths.data_dir.as_deref().zip(in_use);
        folders.is_some_and(|(named, in_use)| !is_same_folder(named, in_use.as_ref()))
            && self.census.as_ref().is_ok_and(|it| !it.live.is_empty())
    }

    fn after_install(&self, report: &Report) -> Vec<String> {
        let (name, mut follows) = (self.name, Vec::new());
        let is_current = self.program.kind == FileKind::Current && !self.is_plugin_outdated;
        if self.configuration().is_some() {
            follows.push("add the configuration below, before you restart the agent".to_owned());
        }
        if self.next_start.is_err() {
            follows.push(format!(
                "no agent answers, so check yourself that Nomad is 1.6 or later, and that any \
                 driver.allowlist has {name}"
            ));
        }
        match (self.plugin(), name) {
            (Some(_), _) if is_current => {}
            (Some(plugin), _) => follows.push(format!(
                "the loaded plugin, pid {}, is the earlier build until the agent restarts; tasks \
                 keep running through that restart",
                plugin.pid
            )),
            (None, DriverName::Opsctl) => follows.push(
                "at its next start the agent loads the driver, for tasks that say \
                 driver = \"opsctl\"; other tasks do not change"
                    .to_owned(),
            ),
            (None, DriverName::RawExec) => {
                let tasks = report.observation().listed().iter().flat_map(|it| &it.tasks);
                let running =
                    tasks.filter(|it| it.driver == name.as_str() && it.state == TaskState::Running);
                let tasks = match running.count() {
                    0 => "any raw_exec task that runs then".to_owned(),
                    number => count(number, "running raw_exec task"),
                };
                follows.push(format!(
                    "at its next start the agent uses opsctl for every raw_exec task; the driver \
                     takes over {tasks}, and restarts none"
                ));
                follows.push(format!(
                    "to go back, drain the node and run {}; deleting the file or the plugin block \
                     by hand would start every task twice",
                    self.command("uninstall")
                ));
            }
        }
        follows
    }

    pub(in crate::remedy) fn install(
        &self,
        agent: Option<Identity>,
        user: UserId,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (program, folder) = (&self.program, self.program.folder());
        let unwritable = |error: io::Error| {
            let hint = "check that the folder above it exists and has space, and run it as root";
            Problem::new(format!("cannot write to {}: {error}", folder.display()), hint)
        };
        // A missing parent is not made: if it is Nomad's data folder, the agent must own it.
        let is_new = !folder.try_exists().map_err(unwritable)?;
        os::create_folder(folder, Access::Readable, None).map_err(unwritable)?;
        let placed = (|| {
            (execution.progress)("copying this program, and trying the copy".into());
            let draft = Draft::write(program).map_err(unwritable)?;
            draft.try_out(agent, user).map_err(|error| {
                Problem::new(
                    format!("the driver does not start from {}: {error}", folder.display()),
                    "nothing was installed; check that the folder is not mounted noexec, and that \
                     the agent's user can reach it and can write to its temporary folder",
                )
            })?;
            if PluginProgram::inspect(program.path.clone()).map_err(unwritable)? != *program {
                let message = format!("{} has changed since the plan", program.path.display());
                return Err(Abort::new(Ending::Refused, message, "run the command again"));
            }
            Ok(draft.rename_to(program).map_err(unwritable)?)
        })();
        // An agent that cannot list its plugin folder does not start, so none is left untried.
        placed.inspect_err(|_| _ = is_new.then(|| std::fs::remove_dir(folder)))?;
        execution.outcome.changed = true;
        folder
            .ancestors()
            .take(1 + usize::from(is_new))
            .try_for_each(os::sync_folder)
            .map_err(unwritable)?;
        execution.note(format!("{} is a copy of opsctl {VERSION}", program.path.display()));
        Ok(())
    }
}
