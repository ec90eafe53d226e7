//! Sending a signal to an allocation's tasks.

use super::AllocationTarget;
use crate::diagnose::Report;
use crate::model::Signal;
use crate::model::text::list;
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, Refusal};

impl AllocationTarget {
    pub(in crate::remedy) fn plan_signal(
        &self,
        task: Option<&str>,
        signal: Signal,
        report: &Report,
    ) -> Result<Plan, Refusal> {
        let tasks = self.some_running(task)?;
        let noun = if tasks.len() == 1 { "task" } else { "tasks" };
        let names = list(tasks.iter().map(|it| &it.name));
        let what = format!("{signal} to {noun} {names} of {}", self.name());
        let flag = format!("--signal={signal}");
        let words = self.words("signal", task).chain([&*flag]);
        let mut plan = Plan::new(format!("Send {what}"), words, report);
        plan.steps.push(format!("have the agent send {what}"));
        plan.work = Work::Signal(self.clone(), task.map(str::to_owned), signal);
        Ok(plan)
    }

    /// One task at a time: asked to signal them all, Nomad fails if one is a hook that has finished.
    pub(in crate::remedy) async fn signal(
        &self,
        task: Option<&str>,
        signal: Signal,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, id, mut result) = (execution.surveyor.client()?, &self.allocation.id, Ok(()));
        for task in self.running(task).into_iter().map(|it| &it.name) {
            let sent = client.signal_task(id, task, signal).await;
            if sent.is_ok() {
                execution.outcome.changed = true;
                execution.outcome.details.signalled.push(task.clone());
                execution
                    .note(format!("sent {signal} to task {task} of allocation {}", id.short()));
            }
            result = result.and(sent);
        }
        Ok(result?)
    }
}
