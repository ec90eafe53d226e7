//! Restarting an allocation's tasks in place.

use super::{AllocationTarget, DEFAULT_WAIT};
use crate::client::ClientError;
use crate::diagnose::Report;
use crate::diagnose::cgroup_kill::KillPoint;
use crate::model::{Allocation, Problem, TaskRef, TaskState, TaskStatus, explain};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, Refusal, at_risk};

impl AllocationTarget {
    pub(in crate::remedy) fn plan_restart(
        &self,
        task: Option<&str>,
        report: &Report,
    ) -> Result<Plan, Refusal> {
        let tasks = self.some_running(task)?;
        let mut plan =
            Plan::new(format!("Restart {}", self.name()), self.words("restart", task), report);
        let is_meant =
            |it: &TaskRef| tasks.iter().any(|task| *it == TaskRef::of(&self.allocation, task));
        at_risk::add_strays(&mut plan, report, is_meant, |it| it != KillPoint::AllocationEnds);
        let signals = self.signals(&tasks, report.observation());
        plan.steps.push(format!("have the agent stop and start {signals}"));
        plan.processes.extend(self.main_processes(&tasks, &report.analysis));
        plan.follows.extend(self.allocation.loss_of_adopted());
        plan.work = Work::Restart(self.clone(), task.map(str::to_owned));
        Ok(plan)
    }

    pub(in crate::remedy) async fn restart(
        &self,
        task: Option<&str>,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, id) = (execution.surveyor.client()?, &self.allocation.id);
        at_risk::stop(&execution.plan.strays, client.may_stop_allocation(id), execution).await?;
        (execution.progress)(format!("restarting {}", self.name()).into());
        match client.restart_tasks(id, task, self.wait.unwrap_or(DEFAULT_WAIT)).await {
            Err(error @ ClientError::TimedOut { .. }) => {
                execution.outcome.changed = true;
                let hint = "its executor may be frozen: run `opsctl doctor` on its node";
                return Err(Abort::new(Ending::GaveUp, error.to_string(), hint));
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
            let are_back = self.running(task).iter().all(is_back);
            if are_back || now.is_wanted() {
                return Ok(are_back);
            }
            let message = format!("it ended instead of restarting: {}", explain(now).text);
            Err(Problem::new(message, format!("see `opsctl alloc logs --stderr {}`", id.short())))
        };
        self.verify("restarted", execution, is_back).await
    }
}
