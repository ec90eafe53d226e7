//! What the commands that set a job going have in common: their wait and their result.

use opsctl::client::Session;
use opsctl::jobspec::Diagnostic;
use opsctl::remedy::{Action, JobRun, Submission, Wait};
use serde_json::{Value, json};

use super::describe;
use super::file::show_warnings;
use crate::commands::action::{Attempt, unsurveyed};
use crate::commands::document::Document;
use crate::commands::waiting::WaitArgs;
use crate::commands::{CommandResult, Context, Failure};

#[derive(clap::Args)]
pub(crate) struct RolloutArgs {
    #[command(flatten)]
    outcome: OutcomeArgs,

    /// Has no effect: this command never asks
    #[arg(long, short)]
    yes: bool,
}

impl RolloutArgs {
    pub(super) fn wait(&self) -> Wait {
        self.outcome.wait()
    }
}

#[derive(clap::Args)]
#[command(mut_arg("timeout", |it| it.default_value_if("wait", "true", None)))]
pub(super) struct OutcomeArgs {
    /// Wait for the outcome: a deployment's verdict, or the end of batch work. Only an explicit --timeout limits that
    #[arg(long, conflicts_with = "detach")]
    wait: bool,

    #[command(flatten)]
    waiting: WaitArgs,
}

impl OutcomeArgs {
    pub(super) fn wait(&self) -> Wait {
        match self.waiting.limit() {
            limit if self.wait => Wait::Outcome(limit),
            Some(limit) => Wait::Running(limit),
            None => Wait::No,
        }
    }
}

/// A `submission` that has failed already still gives the whole document.
pub(super) async fn perform(
    submission: Result<Submission, Failure>,
    mut diagnostics: Vec<Diagnostic>,
    wait: Wait,
    session: &Session,
    context: &Context,
) -> CommandResult {
    let mut attempt = Attempt::default();
    let result = async {
        let run = JobRun { submission: submission?, agent: session.agent.kind, wait };
        attempt.run(Action::RunJob(run).plan(&unsurveyed(session))?, session, context).await
    };
    let result = result.await;
    let run = attempt.outcome.as_ref().and_then(|outcome| outcome.details.job_run.as_ref());
    let lost_keys = run.map_or(&[][..], |run| &run.warnings);
    show_warnings(context.console, lost_keys);
    diagnostics.extend_from_slice(lost_keys);
    let body = json!({
        "changed": attempt.changed,
        "outcome": run.map(|run| run.state),
        "healthy": run.and_then(|run| Some(run.rollout.is_healthy()? && run.rollout.failing_checks.is_empty() && result.is_ok())),
        "job": run.map(|run| &run.rollout.job),
        "allocations": run.iter().flat_map(|run| run.rollout.current()).map(describe).collect::<Value>(),
        "diagnostics": diagnostics,
    });
    context.console.finish(Document::about(Some(session), body), result)
}
