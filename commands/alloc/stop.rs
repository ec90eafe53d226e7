use opsctl::model::{Allocation, DesiredStatus};
use serde_json::json;

use super::choose;
use crate::commands::context::block_on;
use crate::commands::session::{Look, Session, Waiting, describe, not_done};
use crate::commands::{Context, Outcome};

/// Stop an allocation and wait until it has ended. Its job then replaces it
#[derive(clap::Args)]
pub struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    #[command(flatten)]
    waiting: Waiting,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    context.may_act()?;
    block_on(stop(args, context))
}

async fn stop(args: Args, context: &Context) -> Outcome {
    let session = Session::open(context).await?;
    let mut allocation = choose::allocation(&session, &args.allocation).await?;
    let subject = format!("allocation {} ({})", allocation.id.short(), allocation.name);
    let details =
        |changed, it: &Allocation| json!({"changed": changed, "allocation": describe(it)});
    // Nomad would take this as a request to run finished batch work again.
    if allocation.client_status.is_finished() {
        return session
            .conclude(details(false, &allocation), Ok(format!("{subject} had ended already")));
    }
    let question = match allocation.desired_status {
        DesiredStatus::Run => format!("Stop {subject}, to be replaced?"),
        _ => format!("Stop {subject}, which is stopping already?"),
    };
    context.confirm(&question, args.yes)?;
    session.client.stop_allocation(&allocation.id).await.map_err(not_done)?;
    if args.waiting.detach {
        return session.conclude(details(true, &allocation), Ok(format!("{subject} is stopping")));
    }
    let look = async || {
        let Some(now) = session.client.allocation(&allocation.id).await? else {
            return Ok(Look::Done(()));
        };
        allocation = now;
        Ok(match allocation.client_status.is_finished() {
            true => Look::Done(()),
            false => Look::Waiting(format!("{subject} has not ended yet")),
        })
    };
    let ended = args.waiting.until(session.console, look).await;
    session.conclude(details(true, &allocation), ended.map(|()| format!("{subject} is stopped")))
}
