//! Removing the driver.
//!
//! An agent that starts without it leaves its runs unsupervised, and under the name `raw_exec` starts
//! each a second time. So no run may be alive, and none may be able to start before that restart.

use super::DriverSite;
use super::program::FileKind;
use super::site::{blind, nomad_series};
use crate::diagnose::Report;
use crate::driver::Census;
use crate::model::text::{count, list};
use crate::model::{Allocation, DriverName, Problem};
use crate::os;
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, Refusal, RefusalKind};

impl DriverSite {
    pub(in crate::remedy) fn plan_uninstall(&self, report: &Report) -> Result<Plan, Refusal> {
        let name = self.name;
        let mut plan =
            self.empty_plan(format!("Remove the task driver {name}"), "uninstall", report);
        match self.program.kind {
            FileKind::Absent => return Ok(plan),
            FileKind::Foreign => return Err(self.foreign_file()),
            _ => {}
        }
        let census = self.without_runs()?;
        if census.plugin.is_some() && !self.is_disabled {
            self.check_nothing_can_start(report)?;
            plan.follows.push(
                "restart the agent before the node takes work again: until then the loaded plugin \
                 can start tasks that nothing would supervise afterwards"
                    .to_owned(),
            );
        }
        plan.follows.extend(match name {
            DriverName::Opsctl => vec![
                "from its next start the agent runs no task that says driver = \"opsctl\"; a \
                 plugin \"opsctl\" block that is left does no harm"
                    .to_owned(),
            ],
            DriverName::RawExec => self.check_built_in_starts(report)?,
        });
        if census.unreported > 0 {
            plan.follows.push(format!(
                "Nomad has not learnt the result of {}, and may run that work again",
                count(census.unreported, "finished run")
            ));
        }
        if census.has_records {
            plan.left_alone.push(format!("the data folder {}", self.data_dir.display()));
        }
        plan.steps = vec![
            "check again that no run of the driver is alive".to_owned(),
            format!("delete {}", self.program.path.display()),
        ];
        plan.work = Work::UninstallDriver(Box::new(self.clone()));
        Ok(plan)
    }

    fn without_runs(&self) -> Result<&Census, Refusal> {
        let census = self.census.as_ref().map_err(|why| {
            blind(Problem::new(
                format!("cannot tell whether a run of the driver is alive: {why}"),
                "run it as root, and name the plugin's data_dir with --data-dir",
            ))
        })?;
        if census.live.is_empty() {
            return Ok(census);
        }
        let names = census.live.iter().map(|it| it.key.task.short());
        Err(Refusal::forbidden(
            format!(
                "the driver {} has {}: {}",
                self.name,
                count(census.live.len(), "live run"),
                list(names)
            ),
            "with the agent running, stop their jobs or run `opsctl drain`, and try again",
        ))
    }

    fn check_nothing_can_start(&self, report: &Report) -> Result<(), Refusal> {
        let observation = report.observation();
        let Some(node) = observation.node.as_ref().filter(|_| report.is_complete()) else {
            let why = Refusal::blind(report).problem;
            return Err(blind(Problem::new(
                format!("the plugin is loaded, and may be about to start a task: {why}"),
                "stop the agent, and try again with --plugin-dir",
            )));
        };
        if node.eligible {
            return Err(Refusal::forbidden(
                "the plugin is loaded and the node takes work, so a new run could start before the \
                 agent restarts",
                "run `nomad node eligibility -disable -self` or `opsctl drain` first",
            ));
        }
        let is_waiting = |it: &&Allocation| {
            !it.client_status.is_finished()
                && it.tasks.iter().any(|task| task.driver == self.name.as_str())
        };
        match observation.listed().iter().find(is_waiting) {
            None => Ok(()),
            Some(allocation) => Err(Refusal::forbidden(
                format!(
                    "allocation {} has not ended, and can still start a task under the driver",
                    allocation.id.short()
                ),
                "stop its job or run `opsctl drain`, and try again",
            )),
        }
    }

    /// Nomad does not start if the block has a key that its own `raw_exec` lacks. Returns what the
    /// plan says about the next start.
    fn check_built_in_starts(&self, report: &Report) -> Result<Vec<String>, Refusal> {
        let setup = self.next_start.as_ref().map_err(|why| {
            blind(Problem::new(
                format!("cannot tell whether Nomad would start with its own raw_exec: {why}"),
                "name the agent's configuration with --config",
            ))
        })?;
        let (mut refused, mut doubtful) = (Vec::new(), Vec::new());
        for key in setup.keys(self.name) {
            match is_built_in_setting(key, nomad_series(report)) {
                Some(true) => {}
                Some(false) => refused.push(key),
                None => doubtful.push(key),
            }
        }
        if !refused.is_empty() {
            return Err(Refusal::forbidden(
                format!(
                    "Nomad would not start: its plugin \"raw_exec\" block sets {}, which the \
                     built-in driver does not know",
                    list(refused)
                ),
                "remove that from the agent's configuration files, and try again",
            ));
        }
        let mut follows =
            vec!["from its next start the agent uses its built-in raw_exec".to_owned()];
        follows.extend((!doubtful.is_empty()).then(|| {
            format!(
                "check that this Nomad's raw_exec knows {}; if not, the agent does not start \
                 until that is removed from the plugin block",
                list(doubtful)
            )
        }));
        Ok(follows)
    }

    pub(in crate::remedy) async fn uninstall(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let report = Self::survey(execution.surveyor).await;
        let now = Self::read(self.name, &self.paths, execution.surveyor, &report).await;
        let now = now.and_then(|now| now.plan_uninstall(&report).map(|_| now));
        let now = now.map_err(|Refusal { kind, problem }| match kind {
            RefusalKind::Blind => Abort(Ending::Unverified, problem),
            _ => Abort(Ending::Refused, problem),
        })?;
        let path = self.program.path.display();
        if now.program != self.program {
            let message = format!("{path} has changed since the plan");
            return Err(Abort::new(Ending::Refused, message, "run the command again"));
        }
        let failed =
            |error| Problem::new(format!("cannot delete {path}: {error}"), "run it as root");
        self.program.remove().map_err(failed)?;
        execution.outcome.changed = true;
        os::sync_folder(self.program.folder()).map_err(failed)?;
        execution.note(format!("{path} is deleted"));

        let again = format!("run {} before the agent restarts", self.command("install"));
        match Census::take(self.name, &self.program.path, std::slice::from_ref(&now.data_dir)) {
            Ok(census) if census.live.is_empty() => Ok(()),
            Ok(_) => Err(Abort::new(Ending::Survived, "a run has started meanwhile", again)),
            Err(error) => {
                let message = format!("cannot tell whether a run has started meanwhile: {error}");
                Err(Abort::new(Ending::Unverified, message, again))
            }
        }
    }
}

/// `None`: it depends on a release that is unknown, or lies between those that were tried.
fn is_built_in_setting(key: &str, nomad: Option<(u32, u32)>) -> Option<bool> {
    match key {
        "enabled" => Some(true),
        "data_dir" | "api_token_file" => Some(false),
        "no_cgroups" => Some(nomad? < (1, 7)),
        "denied_envvars" | "denied_host_uids" | "denied_host_gids" => match nomad? {
            series if series < (1, 9) => Some(false),
            series => (series >= (1, 11)).then_some(true),
        },
        _ => None,
    }
}
