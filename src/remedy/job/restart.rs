//! Restarting a job's allocations in place, one after another.

use std::time::Duration;

use crate::client::{Client, ClientError, JobRef};
use crate::diagnose::Report;
use crate::model::text::count;
use crate::model::{Allocation, CheckStatus, ClientStatus, JobStatus, Problem, Subject};
use crate::remedy::execution::PollError;
use crate::remedy::plan::Work;
use crate::remedy::{Abort, AllocationTarget, Execution, Plan, Refusal};

#[derive(Clone, Debug)]
pub struct JobRestart {
    job: JobStatus,
    /// Its running allocations, on every node.
    targets: Vec<AllocationTarget>,
}

impl JobRestart {
    /// `wait` is for each allocation.
    pub async fn read(
        client: &Client,
        job: JobStatus,
        wait: Option<Duration>,
    ) -> Result<Self, ClientError> {
        let mut listed = client.job_allocations(JobRef::from(&job)).await?;
        listed.retain(|it| it.is_wanted() && it.client_status == ClientStatus::Running);
        listed.sort_by_key(|it| (it.group.clone(), it.index()));
        let mut targets = Vec::new();
        // The list lacks the tasks' definitions.
        for id in listed.iter().map(|it| &it.id) {
            let found = client.allocation(id).await?;
            targets.extend(found.map(|allocation| AllocationTarget { allocation, wait }));
        }
        Ok(Self { job, targets })
    }

    pub(in crate::remedy) fn subject(&self) -> Subject {
        Subject::of_job(&self.job.namespace, &self.job.id)
    }

    pub(in crate::remedy) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let JobStatus { namespace, id, .. } = &self.job;
        if self.targets.is_empty() {
            let (what, hint) = match &self.job {
                job if job.stopped => {
                    ("is stopped", "start it with `opsctl job run FILE`".to_owned())
                }
                job if job.is_parent => (
                    "runs nothing itself",
                    format!("launch a periodic job with `opsctl job periodic force {id}`"),
                ),
                _ => ("has no running allocation", format!("see `opsctl job status {id}`")),
            };
            return Err(Refusal::forbidden(format!("job {id} {what}"), hint));
        }
        let title = format!(
            "Restart {} of job {id} in {namespace}",
            count(self.targets.len(), "allocation")
        );
        let mut plan = Plan::new(title, ["job", "restart", "--namespace", namespace, id], report);
        let mut parts = Vec::new();
        for target in &self.targets {
            let part = target.plan_restart(None, report)?;
            let name = target.allocation.id.short();
            plan.steps.extend(part.steps.iter().map(|step| format!("{name}: {step}")));
            if target.allocation.has_checks && target.wait.is_some() {
                plan.steps.push(format!("{name}: wait until its checks pass"));
            }
            plan.processes.extend(part.processes.iter().cloned());
            plan.left_alone.extend(part.left_alone.iter().cloned());
            plan.follows.extend(part.follows.iter().cloned());
            plan.strays.extend(part.strays.iter().cloned());
            parts.push((target.clone(), part));
        }
        plan.work = Work::RestartJob(parts);
        Ok(plan)
    }
}

/// It stops at the first allocation that does not come back, so that the others keep serving.
pub(in crate::remedy) async fn apply(execution: &mut Execution<'_>) -> Result<(), Abort> {
    let whole = execution.plan;
    let Work::RestartJob(parts) = &whole.work else { return Ok(()) };
    for (target, part) in parts {
        execution.plan = part;
        let restarted = target.restart(None, execution).await;
        execution.plan = whole;
        restarted?;
        if target.allocation.has_checks && target.wait.is_some() {
            wait_for_checks(target, execution).await?;
        }
    }
    Ok(())
}

async fn wait_for_checks(
    target: &AllocationTarget,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let (client, id) = (execution.surveyor.client()?, &target.allocation.id);
    let waits_for = async |_: &mut Execution| {
        let Some(Allocation { tasks, .. }) =
            client.allocation(id).await?.filter(Allocation::is_wanted)
        else {
            let message =
                format!("allocation {} has ended before it passed its checks", id.short());
            return Err(PollError::Fatal(Problem::new(
                message,
                format!("see `opsctl alloc status {id}`"),
            )));
        };
        // Nomad keeps a result from before the restart until the check's next turn.
        let started = tasks.iter().filter_map(|it| it.started).max().map(|it| it.as_second());
        let checks = client.checks(id).await?;
        if checks.is_empty() {
            return Ok(Some(format!("allocation {} has no result of a check yet", id.short())));
        }
        let open = checks.iter().filter(|it| !it.is_optional).find(|check| {
            check.status != CheckStatus::Success || check.time.map(|it| it.as_second()) < started
        });
        Ok(open.map(|check| format!("allocation {} waits for its check {check}", id.short())))
    };
    execution.poll(target.wait, waits_for).await
}
