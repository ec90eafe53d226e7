//! Running a command inside a task.

use std::io;

use tokio::sync::mpsc;

use super::AllocationTarget;
use crate::diagnose::Report;
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, Refusal};
use crate::wire::exec::{Input, Output};

/// Of each stream, when the output is kept and not shown.
const KEPT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug)]
pub struct AllocationExec {
    pub target: AllocationTarget,
    pub task: String,
    pub command: Vec<String>,
    pub has_terminal: bool,
    /// Begins to read the operator's input. It is told whether that is for a terminal.
    pub listen: fn(bool) -> mpsc::Receiver<Input>,
    /// `None`: the output is kept for the result.
    pub show: Option<fn(&Output) -> io::Result<()>>,
}

#[derive(Clone, Debug, Default)]
pub struct ExecResult {
    pub exit_code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl AllocationExec {
    /// The plan goes into the audit log, so it names the program and none of its arguments.
    pub(in crate::remedy) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let Self { target, task, command, .. } = self;
        target.some_running(Some(task))?;
        let program = command.first().map_or("", String::as_str);
        let what = format!("{program} in task {task} of {}", target.name());
        let mut plan = Plan::new(format!("Run {what}"), target.words("exec", Some(task)), report);
        plan.command.extend(["--", program].map(str::to_owned));
        plan.steps.push(format!("have the agent run {what}"));
        plan.work = Work::Exec(self.clone());
        Ok(plan)
    }

    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, id) = (execution.surveyor.client()?, &self.target.allocation.id);
        let connection = client.exec(id, &self.task, &self.command, self.has_terminal).await?;
        execution.outcome.changed = true;
        let result = &mut execution.outcome.details.exec;
        let show = |output: &Output| {
            if let Some(show) = self.show {
                return show(output).map_err(|error| format!("cannot write its output: {error}"));
            }
            for (kept, chunk) in
                [(&mut result.stdout, &output.stdout), (&mut result.stderr, &output.stderr)]
            {
                kept.extend(chunk.iter().flat_map(|it| &it.data));
                if kept.len() > KEPT_BYTES {
                    return Err("its output is larger than 16 MiB; leave out --json".to_owned());
                }
            }
            Ok(())
        };
        let ended = connection.converse((self.listen)(self.has_terminal), show).await;
        let code = ended.map_err(|why| {
            let hint = format!("see `opsctl alloc status {}`", id.short());
            Abort::new(Ending::Failed, format!("the command has no exit status: {why}"), hint)
        })?;
        result.exit_code = Some(code);
        execution.note(format!("the command exited with {code}"));
        Ok(())
    }
}
