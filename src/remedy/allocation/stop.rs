//! Stopping an allocation, and having it replaced where Nomad can do that.

use super::AllocationTarget;
use crate::client::JobRef;
use crate::diagnose::Report;
use crate::model::text::shell_words;
use crate::model::{Allocation, Observation, SYSBATCH_IS_NOT_REPLACED, Scheduler};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, at_risk, leftovers};

impl AllocationTarget {
    pub(in crate::remedy) fn plan_stop(&self, report: &Report) -> Plan {
        let (allocation, observation) = (&self.allocation, report.observation());
        let mut plan = Plan::new(format!("Stop {}", self.name()), self.words("stop", None), report);
        at_risk::add_strays(&mut plan, report, |task| task.alloc == allocation.id, |_| true);
        let tasks: Vec<_> = allocation.tasks.iter().collect();
        plan.processes.extend(self.main_processes(&tasks, &report.analysis));
        plan.work = Work::StopAllocation(self.clone());
        // Nomad would take a stop as a request to run finished batch work again.
        if allocation.client_status.is_finished() && plan.processes.is_empty() {
            plan.left_alone.push(format!("{} had ended already", self.name()));
            let has_left_some = !leftovers::find(report, |id| *id == allocation.id).is_empty();
            plan.steps.extend(has_left_some.then(|| "check that nothing of it is left".to_owned()));
            return plan;
        }
        plan.steps.push(format!("have the agent stop {}", self.signals(&tasks, observation)));
        plan.steps.extend(self.needs_evaluation(&plan).then(|| {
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

    /// Nomad replaces a stopped allocation of a system job only when it next evaluates that job.
    fn needs_evaluation(&self, plan: &Plan) -> bool {
        self.allocation.is_wanted()
            && self.allocation.scheduler == Scheduler::System
            && plan.agent.kind.is_none_or(|it| it.has_servers())
    }

    pub(in crate::remedy) async fn stop(&self, execution: &mut Execution<'_>) -> Result<(), Abort> {
        let (client, plan) = (execution.surveyor.client()?, execution.plan);
        let Allocation { id, namespace, job, node_id, client_status, .. } = &self.allocation;
        if !client_status.is_finished() || !plan.processes.is_empty() {
            at_risk::stop(&plan.strays, client.may_stop_allocation(id), execution).await?;
            client.stop_allocation(id).await?;
            let has_ended =
                |now: Option<&Allocation>| Ok(now.is_none_or(|it| it.client_status.is_finished()));
            let ended = self.verify("stopped", execution, has_ended).await;
            // Also after a wait that failed, or the job would stay down once the stop is over.
            if self.needs_evaluation(plan) {
                match client.evaluate_job(JobRef { namespace, id: job }).await {
                    Ok(_) => execution.note(format!("asked Nomad to evaluate job {job}")),
                    // Stopping needs fewer rights than evaluating, and the stop has worked.
                    Err(error) => execution.outcome.warnings.push(format!(
                        "job {job} stays down on that node until somebody runs `{}`: {error}",
                        shell_words(&["nomad", "job", "eval", "-namespace", namespace, job])
                    )),
                }
            }
            ended?;
        }
        if self.wait.is_none() {
            return Ok(());
        }
        if plan.agent.node_id.as_ref() != Some(node_id) {
            execution.note("its processes could not be checked from here");
        }
        leftovers::check(std::slice::from_ref(&self.allocation), execution).await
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
            && it.node_id == allocation.node_id
            && !it.canary
            && (&it.namespace, &it.job, &it.group)
                == (&allocation.namespace, &allocation.job, &allocation.group)
    };

    let siblings = || observation.listed().iter().filter(is_sibling);
    let count = siblings().max_by_key(|it| it.job_version).map_or(allocation.count, |it| it.count);
    let is_ineligible = observation.is_here(allocation)
        && observation.node.as_ref().is_some_and(|node| !node.eligible);
    let stays_on_node = allocation.scheduler == Scheduler::System
        || observation.kind().is_some_and(|it| !it.has_servers());
    match allocation.scheduler {
        Scheduler::Sysbatch => SYSBATCH_IS_NOT_REPLACED,
        _ if !allocation.canary && siblings().count() >= count as usize => {
            "it is not replaced: its group has enough allocations without it"
        }
        _ if is_ineligible && stays_on_node => {
            "it is not replaced until the node is eligible again"
        }
        _ if is_ineligible => {
            "this node is ineligible, so it is replaced only if another node fits and has room"
        }
        Scheduler::Batch => {
            "its job gets a new allocation in its place, which starts the work from the beginning"
        }
        _ => "its job gets a new allocation in its place",
    }
    .to_owned()
}
