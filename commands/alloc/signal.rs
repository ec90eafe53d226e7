use opsctl::model::Signal;
use opsctl::model::text::list;
use opsctl::remedy::Action;
use serde_json::json;

use crate::commands::action::{Attempt, unsurveyed};
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context};

/// Send a signal to the running tasks of an allocation
///
/// It asks first, and does not wait to see what the signal does.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Such as SIGHUP or HUP. Required, unlike in Nomad, where the default is SIGKILL
    #[arg(long, short)]
    signal: Signal,

    /// Only this task
    #[arg(long)]
    task: Option<String>,

    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let Args { allocation, signal, task, yes } = args;
    let session = context.session().await?;
    let target = super::target(&session, &allocation, task.as_deref()).await?;
    let (id, report) = (target.allocation.id.clone(), unsurveyed(&session));
    let name = target.allocation.name.clone();
    let plan = Action::Signal(target, task, signal).plan(&report)?;
    context.confirm(&format!("{}?", plan.title), yes)?;
    let mut attempt = Attempt::default();
    let result = attempt.run(plan, &session, context).await;
    let tasks = attempt.outcome.take().unwrap_or_default().details.signalled;
    let result = result.map(|_| {
        let noun = if tasks.len() == 1 { "task" } else { "tasks" };
        let whom = format!("{noun} {} of allocation {} ({name})", list(&tasks), id.short());
        format!("sent {signal} to {whom}, on {}", session.name())
    });
    let body =
        json!({"changed": attempt.changed, "alloc_id": id, "signal": signal, "tasks": tasks});
    context.console.finish(Document::about(Some(&session), body), result)
}
