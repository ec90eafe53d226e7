use opsctl::model::Signal;
use serde_json::json;

use super::choose;
use crate::commands::context::block_on;
use crate::commands::session::{Session, not_done};
use crate::commands::{Context, Outcome};

/// Send a signal to the running tasks of an allocation
///
/// It asks first, keeps no audit record, and does not wait to see what the signal does.
#[derive(clap::Args)]
pub struct Args {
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

pub fn run(args: Args, context: &Context) -> Outcome {
    context.may_act()?;
    block_on(send(args, context))
}

async fn send(args: Args, context: &Context) -> Outcome {
    let Args { allocation, signal, task, yes } = args;
    let session = Session::open(context).await?;
    let allocation = choose::allocation(&session, &allocation).await?;
    let tasks = choose::running_tasks(&allocation, task.as_deref())?;
    let subject = choose::name_tasks(&allocation, &tasks);
    context.confirm(&format!("Send {signal} to {subject}?"), yes)?;

    // One by one: asked to signal them all, Nomad fails if one is a hook that has finished.
    let mut reached = Vec::new();
    let mut result = Ok(format!("sent {signal} to {subject}"));
    for task in tasks {
        match session.client.signal_task(&allocation.id, &task.name, signal).await {
            Ok(()) => reached.push(&task.name),
            Err(error) => result = Err(not_done(error)),
        }
    }
    let changed = !reached.is_empty();
    let details =
        json!({"changed": changed, "alloc_id": allocation.id, "signal": signal, "tasks": reached});
    session.conclude(details, result)
}
