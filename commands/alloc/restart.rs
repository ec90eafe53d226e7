use opsctl::client::ClientError;
use opsctl::model::{TaskState, TaskStatus, explain};
use serde_json::json;

use super::choose;
use crate::commands::context::block_on;
use crate::commands::session::{Look, Session, Waiting, not_done};
use crate::commands::{Context, Exit, Failure, Outcome};

/// Restart the running tasks of an allocation in place, and wait until they have started again
#[derive(clap::Args)]
pub struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Only this task
    #[arg(long)]
    task: Option<String>,

    #[command(flatten)]
    waiting: Waiting,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    context.may_act()?;
    block_on(restart(args, context))
}

async fn restart(args: Args, context: &Context) -> Outcome {
    let Args { allocation, task, waiting, yes } = args;
    let session = Session::open(context).await?;
    let before = choose::allocation(&session, &allocation).await?;
    let tasks = choose::running_tasks(&before, task.as_deref())?;
    let subject = choose::name_tasks(&before, &tasks);
    context.confirm(&format!("Restart {subject}?"), yes)?;

    let names: Vec<_> = tasks.iter().map(|task| &task.name).collect();
    let details = json!({"changed": true, "alloc_id": before.id, "tasks": names});
    match session.client.restart_tasks(&before.id, task.as_deref(), waiting.timeout).await {
        Err(error @ ClientError::TimedOut { .. }) => {
            let hint = "its executor may be frozen: run `opsctl doctor` on its node";
            return session
                .conclude(details, Err(Failure::new(Exit::GaveUp, error.to_string(), hint)));
        }
        other => other.map_err(not_done)?,
    }
    if waiting.detach {
        return session.conclude(details, Ok(format!("restarting {subject}")));
    }
    let look = async || {
        let now = session.client.allocation(&before.id).await?.unwrap_or_default();
        let is_back = |old: &&TaskStatus| {
            now.task(&old.name).is_some_and(|new| {
                new.started != old.started && new.state != TaskState::Pending && !new.failed
            })
        };
        Ok(if tasks.iter().all(is_back) {
            Look::Done(Ok(format!("restarted {subject}")))
        } else if now.is_wanted() {
            Look::Waiting(format!("restarting {subject}"))
        } else {
            let message = format!("it ended instead of restarting: {}", explain(&now).text);
            let hint = format!("see `opsctl alloc logs --stderr {}`", before.id.short());
            Look::Done(Err(Failure::new(Exit::Failed, message, hint)))
        })
    };
    session.conclude(details, waiting.until(session.console, look).await.flatten())
}
