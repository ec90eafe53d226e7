use opsctl::model::{Allocation, DesiredStatus};
use serde_json::{Value, json};

use super::choose;
use crate::commands::context::block_on;
use crate::commands::session::{Look, Session, Waiting, describe, not_done};
use crate::commands::{Context, Failure, Outcome, survivors};

/// Stop an allocation and wait until it has ended. Its job then replaces it
///
/// Exits 5 if processes of it are still alive on this host then.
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
    block_on(async {
        let session = Session::open(context).await?;
        let mut allocation = choose::allocation(&session, &args.allocation).await?;
        let mut details = json!({"changed": false, "findings": []});
        let result = stop(&session, context, &args, &mut allocation, &mut details).await;
        details["allocation"] = describe(&allocation);
        session.conclude(details, result)
    })
}

async fn stop(
    session: &Session,
    context: &Context,
    args: &Args,
    allocation: &mut Allocation,
    details: &mut Value,
) -> Result<String, Failure> {
    let subject = format!("allocation {} ({})", allocation.id.short(), allocation.name);
    // Nomad would take the request as one to run finished batch work again.
    let had_ended = allocation.client_status.is_finished();
    if !had_ended {
        let question = match allocation.desired_status {
            DesiredStatus::Run => format!("Stop {subject}, to be replaced?"),
            _ => format!("Stop {subject}, which is stopping already?"),
        };
        context.confirm(&question, args.yes)?;
        session.client.stop_allocation(&allocation.id).await.map_err(not_done)?;
        details["changed"] = true.into();
        if args.waiting.detach {
            return Ok(format!("{subject} is stopping"));
        }
    }
    let look = async || {
        let Some(now) = session.client.allocation(&allocation.id).await? else {
            return Ok(Look::Done(()));
        };
        *allocation = now;
        Ok(match allocation.client_status.is_finished() {
            true => Look::Done(()),
            false => Look::Waiting(format!("{subject} has not ended yet")),
        })
    };
    args.waiting.until(session.console, look).await?;
    survivors::check(session, context, std::slice::from_ref(allocation), details).await?;
    Ok(format!("{subject} {}", if had_ended { "had ended already" } else { "is stopped" }))
}
