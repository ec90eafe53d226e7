//! Sending a signal to an allocation's tasks.

use super::AllocationTarget;
use crate::diagnose::Report;
use crate::model::text::list;
use crate::model::{AllocId, Signal};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, Refusal};

impl AllocationTarget {
    pub(in crate::remedy) fn plan_signal(
        &self,
        task: Option<&str>,
        signal: Signal,
        report: &Report,
    ) -> Result<Plan, Refusal> {
        let tasks: Vec<_> = self.running(task)?.iter().map(|it| it.name.clone()).collect();
        let noun = if tasks.len() == 1 { "task" } else { "tasks" };
        let what = format!("{signal} to {noun} {} of {}", list(&tasks), self.name());
        let flag = format!("--signal={signal}");
        let words = ["alloc", "signal", self.allocation.id.short(), &flag];
        let words = words.into_iter().chain(task.into_iter().flat_map(|task| ["--task", task]));
        let mut plan = Plan::new(format!("Send {what}"), words, report);
        plan.steps.push(format!("have the agent send {what}"));
        plan.work = Work::Signal { allocation: self.allocation.id.clone(), tasks, signal };
        Ok(plan)
    }
}

/// One task at a time: asked to signal them all, Nomad fails if one is a hook that has finished.
pub(in crate::remedy) async fn signal(
    allocation: &AllocId,
    tasks: &[String],
    signal: Signal,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    let (client, mut result) = (execution.surveyor.client()?, Ok(()));
    for task in tasks {
        let sent = client.signal_task(allocation, task, signal).await;
        if sent.is_ok() {
            execution.outcome.changed = true;
            execution.outcome.details.signalled.push(task.clone());
            execution
                .outcome
                .notes
                .push(format!("sent {signal} to task {task} of allocation {}", allocation.short()));
        }
        result = result.and(sent);
    }
    Ok(result?)
}
