//! Stopping and restarting an allocation through its agent.

use std::time::Duration;

use super::plan::Work;
use super::{Acting, Ending, Plan, Refusal, Stop, Touched};
use crate::attribute::{Analysis, Run, TaskRef};
use crate::client::ClientError;
use crate::diagnose::{Options, Report};
use crate::model::text::{list, shell_words, span};
use crate::model::{
    AllocId, Allocation, Code, Finding, Identity, Problem, Process, TaskState, TaskStatus, explain,
};
use crate::os::Pinned;

/// It may be on any node. On this one, the end of its processes is verified too.
#[derive(Clone, Debug)]
pub struct Subject {
    pub allocation: Allocation,
    /// How long to wait for the result. `None`: not at all.
    pub patience: Option<Duration>,
}

impl Subject {
    pub fn new(allocation: Allocation) -> Self {
        Self { allocation, patience: Some(Duration::from_mins(5)) }
    }

    fn name(&self) -> String {
        format!("allocation {} ({})", self.allocation.id.short(), self.allocation.name)
    }

    /// Lists the supervised runs of these tasks as touched, and the others as left alone.
    fn survey(&self, tasks: &[&TaskStatus], analysis: &Analysis, plan: &mut Plan) {
        let runs = tasks
            .iter()
            .flat_map(|task| analysis.attribution.runs_of(&TaskRef::of(&self.allocation, task)));
        let (strays, supervised): (Vec<&Run>, Vec<_>) = runs.partition(|run| run.is_stray());
        let processes = supervised.into_iter().filter_map(|run| analysis.process(run.main?));
        plan.processes.extend(processes.map(|process| Touched::of(&analysis.observation, process)));
        plan.left_alone.extend(strays.iter().map(|run| {
            format!(
                "its {} run {}, which the agent may not be able to end: see `opsctl doctor`",
                run.supervision, run.id
            )
        }));
    }

    pub(super) fn plan_stop(&self, analysis: &Analysis, report: &Report) -> Plan {
        let words = ["alloc", "stop", self.allocation.id.short()].map(str::to_owned).into();
        let mut plan =
            Plan::new(format!("Stop {}", self.name()), words, report, Work::Stop(self.clone()));
        let tasks: Vec<_> = self.allocation.tasks.iter().collect();
        self.survey(&tasks, analysis, &mut plan);
        let is_revived = !plan.processes.is_empty();
        // Nomad would take this as a request to run finished batch work again.
        if self.allocation.client_status.is_finished() && !is_revived {
            plan.left_alone.push(format!("{} had ended already", self.name()));
            let has_left_some = !left_behind(report, |id| *id == self.allocation.id).is_empty();
            plan.steps.extend(has_left_some.then(|| "check that nothing of it is left".to_owned()));
            return plan;
        }
        plan.steps.push(format!("have the agent stop {}", how(&tasks)));
        if self.allocation.is_wanted() {
            plan.follows.push("its job gets a new allocation in its place".to_owned());
        }
        plan
    }

    pub(super) fn plan_restart(
        &self,
        task: Option<&str>,
        analysis: &Analysis,
        report: &Report,
    ) -> Result<Plan, Refusal> {
        let (id, tasks) = (self.allocation.id.short(), self.running(task));
        if tasks.is_empty() {
            let what = task.map_or("no task is".to_owned(), |name| format!("task {name} is not"));
            let message =
                format!("{what} running in {} ({})", self.name(), self.allocation.status());
            return Err(Refusal::forbidden(message, format!("see `opsctl alloc status {id}`")));
        }
        let words = ["alloc", "restart", id]
            .into_iter()
            .chain(task.into_iter().flat_map(|task| ["--task", task]));
        let work = Work::Restart(self.clone(), task.map(str::to_owned));
        let mut plan = Plan::new(
            format!("Restart {}", self.name()),
            words.map(str::to_owned).collect(),
            report,
            work,
        );
        plan.steps.push(format!("have the agent stop and start {}", how(&tasks)));
        self.survey(&tasks, analysis, &mut plan);
        Ok(plan)
    }

    fn running(&self, name: Option<&str>) -> Vec<&TaskStatus> {
        let chosen =
            self.allocation.tasks.iter().filter(|task| name.is_none_or(|name| name == task.name));
        chosen.filter(|task| task.state == TaskState::Running).collect()
    }

    pub(super) async fn stop(&self, old: &[Touched], acting: &mut Acting<'_>) -> Result<(), Stop> {
        let (client, id) = (acting.surveyor.client()?, &self.allocation.id);
        if !self.allocation.client_status.is_finished() || !old.is_empty() {
            client.stop_allocation(id).await?;
            let has_ended =
                |now: Option<&Allocation>| Ok(now.is_none_or(|it| it.client_status.is_finished()));
            self.verify("stopped", old, acting, has_ended).await?;
        }
        if self.patience.is_none() {
            return Ok(());
        }
        let report = acting.surveyor.survey(&Options::default()).await;
        let latest = report.observation();
        if !report.is_complete() || report.agent.node_id.as_ref() != Some(&self.allocation.node_id)
        {
            acting
                .outcome
                .notes
                .push("not all of its processes could be checked from here".to_owned());
        }
        let findings = left_behind(&report, |it| it == id);
        let is_left =
            |process: &&Process| findings.iter().any(|it| it.pids.contains(&process.pid()));
        let survivors = latest.processes.iter().filter(is_left);
        acting.outcome.survivors.extend(survivors.map(|process| Touched::of(latest, process)));
        survival(&findings).map_or(Ok(()), |problem| Err(Stop(Ending::Survived, problem)))
    }

    pub(super) async fn restart(
        &self,
        task: Option<&str>,
        old: &[Touched],
        acting: &mut Acting<'_>,
    ) -> Result<(), Stop> {
        let (client, id) = (acting.surveyor.client()?, &self.allocation.id);
        (acting.progress)(&format!("restarting {}", self.name()));
        match client.restart_tasks(id, task, self.patience.unwrap_or(Duration::from_mins(5))).await
        {
            Err(error @ ClientError::TimedOut { .. }) => {
                acting.outcome.changed = true;
                let hint = "its executor may be frozen: run `opsctl doctor` on its node";
                return Err(Stop(Ending::GaveUp, Problem::new(error.to_string(), hint)));
            }
            other => other?,
        }
        let is_back = |now: Option<&Allocation>| {
            let now = now.cloned().unwrap_or_default();
            let is_back = |old: &&TaskStatus| {
                now.task(&old.name).is_some_and(|new| {
                    new.started != old.started && new.state != TaskState::Pending && !new.failed
                })
            };
            if self.running(task).iter().all(is_back) {
                return Ok(true);
            }
            let hint = format!("see `opsctl alloc logs --stderr {}`", id.short());
            let ended = Problem::new(
                format!("it ended instead of restarting: {}", explain(&now).text),
                hint,
            );
            if now.is_wanted() { Ok(false) } else { Err(ended) }
        };
        self.verify("restarted", old, acting, is_back).await
    }

    async fn verify(
        &self,
        verb: &str,
        old: &[Touched],
        acting: &mut Acting<'_>,
        is_done: impl Fn(Option<&Allocation>) -> Result<bool, Problem>,
    ) -> Result<(), Stop> {
        acting.outcome.changed = true;
        if self.patience.is_none() {
            acting.outcome.notes.push(format!("{} is being {verb}", self.name()));
            return Ok(());
        }
        acting.entry.step_aside();
        let waits_for = async |acting: &mut Acting| {
            Ok(match acting.surveyor.client()?.allocation(&self.allocation.id).await {
                Err(error) if error.is_denied() => {
                    return Err(Stop(Ending::Unverified, error.into()));
                }
                // An agent that is restarting, or electing a leader, will answer again.
                Err(error) => Some(error.to_string()),
                Ok(now) if !is_done(now.as_ref())? => {
                    Some(format!("{} has not {verb} yet", self.name()))
                }
                Ok(_) => old
                    .iter()
                    .find(|it| is_alive(&it.identity))
                    .map(|it| format!("pid {} is still alive", it.pid)),
            })
        };
        acting.until(self.patience, waits_for).await?;
        acting.outcome.notes.push(format!("{verb} {}", self.name()));
        Ok(())
    }
}

/// The findings about processes that have outlived these allocations. Nomad calls one complete
/// while its orphans run on.
pub fn left_behind(report: &Report, is_meant: impl Fn(&AllocId) -> bool) -> Vec<Finding> {
    let left =
        report.findings.iter().filter(|it| matches!(it.code, Code::Orphan | Code::Unmanaged));
    left.filter(|finding| finding.alloc_id.as_ref().is_some_and(&is_meant)).cloned().collect()
}

/// What to say of those, if there are any.
pub fn survival(left: &[Finding]) -> Option<Problem> {
    let pids = list(left.iter().flat_map(|finding| &finding.pids));
    let reap: Vec<_> =
        ["opsctl", "reap"].into_iter().chain(left.iter().map(|it| it.id.as_str())).collect();
    let message = format!("the agent says that it has ended, but these processes live on: {pids}");
    (!left.is_empty())
        .then(|| Problem::new(message, format!("end them with `{}`", shell_words(&reap))))
}

/// One that cannot be looked at is not known to have ended.
pub(super) fn is_alive(process: &Identity) -> bool {
    let has_ended = Pinned::open(process).and_then(|it| it.map_or(Ok(true), |it| it.has_exited()));
    !has_ended.unwrap_or(false)
}

fn how(tasks: &[&TaskStatus]) -> String {
    list(tasks.iter().map(|it| {
        format!("task {} ({}, SIGKILL after {})", it.name, it.stop.signal, span(it.stop.timeout))
    }))
}
