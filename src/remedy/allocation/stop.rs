//! Stopping an allocation, and having it replaced where Nomad can do that.

use super::{AllocationTarget, describe_strays};
use crate::client::JobRef;
use crate::diagnose::Report;
use crate::model::text::shell_words;
use crate::model::{Allocation, NodeId, Observation, SYSBATCH_IS_NOT_REPLACED, Scheduler};
use crate::remedy::at_risk::{self, AtRisk, Risks};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, ProcessSummary, leftovers};

#[derive(Clone, Debug)]
pub(in crate::remedy) struct AllocationStop {
    target: AllocationTarget,
    strays: Vec<AtRisk>,
    /// Nomad replaces a stopped allocation of a system job only when it next evaluates that job.
    evaluates_job: bool,
    /// The agent's own node.
    node: Option<NodeId>,
}

impl AllocationStop {
    pub(in crate::remedy) fn plan(target: &AllocationTarget, report: &Report) -> Plan {
        let (allocation, analysis, observation) =
            (&target.allocation, &report.analysis, report.observation());
        let words = ["alloc", "stop", allocation.id.short()];
        let mut plan = Plan::new(format!("Stop {}", target.name()), words, report);
        let risks = Risks::find(report, |task, _| task.alloc == allocation.id);
        let strays = risks.add_to(&mut plan);
        let tasks: Vec<_> = allocation.tasks.iter().collect();
        plan.processes.extend(target.main_processes(&tasks, analysis));
        describe_strays(analysis, &risks, &mut plan, |task| task.alloc == allocation.id);
        let evaluates_job = allocation.is_wanted()
            && allocation.scheduler == Scheduler::System
            && observation.kind().is_none_or(|it| it.has_servers());
        let node = report.agent.node_id.clone();
        plan.work =
            Work::StopAllocation(Self { target: target.clone(), strays, evaluates_job, node });
        // Nomad would take a stop as a request to run finished batch work again.
        if allocation.client_status.is_finished() && plan.processes.is_empty() {
            plan.left_alone.push(format!("{} had ended already", target.name()));
            let has_left_some = !leftovers::find(report, |id| *id == allocation.id).is_empty();
            plan.steps.extend(has_left_some.then(|| "check that nothing of it is left".to_owned()));
            return plan;
        }
        plan.steps.push(format!("have the agent stop {}", target.signals(&tasks, observation)));
        plan.steps.extend(evaluates_job.then(|| {
            format!("have Nomad evaluate job {}: without that, it does not replace a system job's allocation", allocation.job)
        }));
        let is_seen = report.agent.local && observation.is_here(allocation);
        if !is_seen && observation.kind().is_none_or(|it| it.empties_cgroups()) {
            plan.follows.push(
                "its processes cannot be seen from here; Nomad may kill its orphans with SIGKILL"
                    .to_owned(),
            );
        }
        plan.follows.extend(allocation.is_wanted().then(|| replacement(allocation, observation)));
        plan
    }

    /// `old` are the processes that must end.
    pub(in crate::remedy) async fn apply(
        &self,
        old: &[ProcessSummary],
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, allocation) = (execution.surveyor.client()?, &self.target.allocation);
        if !allocation.client_status.is_finished() || !old.is_empty() {
            at_risk::stop(&self.strays, client.may_stop_allocation(&allocation.id), execution)
                .await?;
            client.stop_allocation(&allocation.id).await?;
            let has_ended =
                |now: Option<&Allocation>| Ok(now.is_none_or(|it| it.client_status.is_finished()));
            let ended = self.target.verify("stopped", old, execution, has_ended).await;
            // Also after a wait that failed, or the job would stay down once the stop is over.
            if self.evaluates_job {
                self.evaluate_job(execution).await?;
            }
            ended?;
        }
        if self.target.wait.is_none() {
            return Ok(());
        }
        if self.node.as_ref() != Some(&allocation.node_id) {
            execution.outcome.notes.push("its processes could not be checked from here".to_owned());
        }
        leftovers::check(std::slice::from_ref(allocation), self.node.as_ref(), execution).await
    }

    async fn evaluate_job(&self, execution: &mut Execution<'_>) -> Result<(), Abort> {
        let Allocation { namespace, job, .. } = &self.target.allocation;
        match execution.surveyor.client()?.evaluate_job(JobRef { namespace, id: job }).await {
            Ok(_) => execution.outcome.notes.push(format!("asked Nomad to evaluate job {job}")),
            // Stopping needs fewer rights than evaluating, and the stop has worked.
            Err(error) => execution.outcome.warnings.push(format!(
                "job {job} stays down on that node until somebody runs `{}`: {error}",
                shell_words(&["nomad", "job", "eval", "-namespace", namespace, job])
            )),
        }
        Ok(())
    }
}

/// What takes the place of a wanted allocation.
fn replacement(allocation: &Allocation, observation: &Observation) -> String {
    if let Some(loss) = allocation.loss_of_adopted() {
        return loss;
    }
    let is_sibling = |it: &&Allocation| {
        it.is_wanted()
            && it.id != allocation.id
            && it.job_version >= allocation.job_version
            && !it.canary
            && (&it.namespace, &it.job, &it.group)
                == (&allocation.namespace, &allocation.job, &allocation.group)
    };
    let is_here = observation.is_here(allocation);
    let siblings = || {
        observation.listed().iter().filter(is_sibling).filter(|it| it.node_id == allocation.node_id)
    };
    let count = siblings().max_by_key(|it| it.job_version).map_or(allocation.count, |it| it.count);
    let is_closed = is_here && observation.node.as_ref().is_some_and(|node| !node.eligible);
    let stays_on_node = allocation.scheduler == Scheduler::System
        || observation.kind().is_some_and(|it| !it.has_servers());
    match allocation.scheduler {
        Scheduler::Sysbatch => SYSBATCH_IS_NOT_REPLACED,
        _ if !allocation.canary && siblings().count() >= count as usize => {
            "it is not replaced: its group has enough allocations without it"
        }
        _ if is_closed && stays_on_node => "it is not replaced until the node is eligible again",
        _ if is_closed => {
            "this node is ineligible, so it is replaced only if another node fits and has room"
        }
        Scheduler::Batch => {
            "its job gets a new allocation in its place, which starts the work from the beginning"
        }
        _ => "its job gets a new allocation in its place",
    }
    .to_owned()
}
