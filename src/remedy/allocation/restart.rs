//! Restarting an allocation's tasks in place.

use super::{AllocationTarget, DEFAULT_WAIT, describe_strays};
use crate::attribute::TaskRef;
use crate::client::ClientError;
use crate::diagnose::Report;
use crate::diagnose::cgroup_kill::KillPoint;
use crate::model::{Allocation, Problem, TaskState, TaskStatus, explain};
use crate::remedy::at_risk::{self, AtRisk, Risks};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, ProcessSummary, Refusal};

impl AllocationTarget {
    pub(in crate::remedy) fn plan_restart(
        &self,
        task: Option<&str>,
        report: &Report,
    ) -> Result<Plan, Refusal> {
        let (id, tasks) = (self.allocation.id.short(), self.running(task)?);
        let words = ["alloc", "restart", id]
            .into_iter()
            .chain(task.into_iter().flat_map(|task| ["--task", task]));
        let mut plan = Plan::new(format!("Restart {}", self.name()), words, report);
        let is_meant =
            |it: &TaskRef| tasks.iter().any(|task| *it == TaskRef::of(&self.allocation, task));
        let risks =
            Risks::find(report, |task, point| is_meant(task) && point != KillPoint::AllocationEnds);
        let strays = risks.add_to(&mut plan);
        plan.steps.push(format!(
            "have the agent stop and start {}",
            self.signals(&tasks, report.observation())
        ));
        plan.processes.extend(self.main_processes(&tasks, &report.analysis));
        describe_strays(&report.analysis, &risks, &mut plan, is_meant);
        plan.follows.extend(self.allocation.loss_of_adopted());
        plan.work = Work::Restart { target: self.clone(), task: task.map(str::to_owned), strays };
        Ok(plan)
    }

    pub(in crate::remedy) async fn restart(
        &self,
        task: Option<&str>,
        strays: &[AtRisk],
        old: &[ProcessSummary],
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, id) = (execution.surveyor.client()?, &self.allocation.id);
        at_risk::stop(strays, client.may_stop_allocation(id), execution).await?;
        (execution.progress)(format!("restarting {}", self.name()).into());
        match client.restart_tasks(id, task, self.wait.unwrap_or(DEFAULT_WAIT)).await {
            Err(error @ ClientError::TimedOut { .. }) => {
                execution.outcome.changed = true;
                let hint = "its executor may be frozen: run `opsctl doctor` on its node";
                return Err(Abort(Ending::GaveUp, Problem::new(error.to_string(), hint)));
            }
            other => other?,
        }
        let is_back = |now: Option<&Allocation>| {
            let now = now.ok_or_else(|| {
                Problem::new("the allocation was removed meanwhile", "see `opsctl job status`")
            })?;
            let is_back = |old: &&TaskStatus| {
                now.task(&old.name).is_some_and(|new| {
                    new.started != old.started && new.state != TaskState::Pending && !new.failed
                })
            };
            if self.running_tasks(task).iter().all(is_back) {
                return Ok(true);
            }
            let hint = format!("see `opsctl alloc logs --stderr {}`", id.short());
            let ended = Problem::new(
                format!("it ended instead of restarting: {}", explain(now).text),
                hint,
            );
            if now.is_wanted() { Ok(false) } else { Err(ended) }
        };
        self.verify("restarted", old, execution, is_back).await
    }
}
