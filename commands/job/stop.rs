use opsctl::client::{Client, ClientError};
use opsctl::model::text::{count, list};
use opsctl::model::{Allocation, JobStatus};
use serde_json::{Value, json};

use super::{find, reference};
use crate::commands::session::{Look, Session, Waiting, not_done};
use crate::commands::{Context, Failure, Outcome, survivors};

/// Stop a job on every node, and wait until its allocations have ended
///
/// Exits 5 if processes of it are still alive on this host then. It asks first, and keeps no audit
/// record.
#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,

    /// Then forget the job, its allocations and their logs
    #[arg(long)]
    purge: bool,

    #[command(flatten)]
    waiting: Waiting,

    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    context.may_act()?;
    let session = Session::open(context).await?;
    let job = find(&session, &args.job).await?;
    let name = json!({"namespace": job.namespace, "id": job.id});
    let mut details = json!({"changed": false, "job": name, "findings": []});
    let result = stop(&session, context, &job, &args, &mut details).await;
    session.conclude(details, result)
}

async fn stop(
    session: &Session,
    context: &Context,
    job: &JobStatus,
    args: &Args,
    details: &mut Value,
) -> Result<String, Failure> {
    let Args { purge, waiting, yes, .. } = args;
    let client = &session.client;
    if !job.stopped || *purge {
        let verb = if *purge { "Stop and purge" } else { "Stop" };
        let live = count(unfinished(client, job).await?.len(), "live allocation");
        let question = format!("{verb} job {} in {}, with {live}?", job.id, job.namespace);
        context.confirm(&question, *yes)?;
        // A purge would hide the allocations that are to be waited for, so it comes last.
        client.stop_job(reference(job), *purge && waiting.detach).await.map_err(not_done)?;
        details["changed"] = true.into();
    }
    if waiting.detach {
        return Ok(format!("job {} is stopping", job.id));
    }
    let look = async || {
        let left = unfinished(client, job).await?;
        let ids = list(left.iter().map(|allocation| allocation.id.short()));
        Ok(match left.len() {
            0 => Look::Done(()),
            number => Look::Waiting(format!("{} still to end: {ids}", count(number, "allocation"))),
        })
    };
    waiting.until(session.console, look).await?;
    let ended = client.job_allocations(reference(job)).await?;
    let verdict = survivors::check(session, context, &ended, details).await;
    if *purge {
        client.stop_job(reference(job), true).await.map_err(not_done)?;
    }
    verdict?;
    Ok(match (purge, job.stopped) {
        (true, _) => format!("job {} is stopped and purged", job.id),
        (false, false) => format!("job {} is stopped", job.id),
        (false, true) => format!("job {} was stopped already", job.id),
    })
}

async fn unfinished(client: &Client, job: &JobStatus) -> Result<Vec<Allocation>, ClientError> {
    let mut allocations = client.job_allocations(reference(job)).await?;
    allocations.retain(|allocation| !allocation.client_status.is_finished());
    Ok(allocations)
}
