use opsctl::client::Session;
use opsctl::diagnose::Options;
use opsctl::remedy::{Action, JobStop};
use serde_json::json;

use crate::commands::action::{Attempt, Consent, describe, preview, surveyor_of, unsurveyed};
use crate::commands::document::Document;
use crate::commands::waiting::WaitArgs;
use crate::commands::{CommandResult, Context, Failure, Text};

/// Stop a job on every node, and wait until its allocations have ended
///
/// It asks first. Orphans on this host that Nomad would kill are stopped in good order before the
/// job is. Exits 5 if processes of the job are still alive on this host afterwards.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id
    job: String,

    /// Then forget the job, its allocations and their logs
    #[arg(long)]
    purge: bool,

    #[command(flatten)]
    waiting: WaitArgs,

    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    if !args.consent.dry_run {
        context.may_act()?;
    }
    let session = context.session().await?;
    let job = session.find_job(&args.job).await?;
    let name = json!({"namespace": job.namespace, "id": job.id});
    let mut attempt = Attempt::new(args.consent.dry_run);
    let result = async {
        let mut stop =
            JobStop::read(&session.client, job, args.purge, args.waiting.limit()).await?;
        stop.is_for_this_version = !args.consent.yes;
        perform(stop, args.consent, &session, &mut attempt, context).await
    };
    let result = result.await;
    let mut body = json!(attempt);
    let outcome = attempt.outcome.unwrap_or_default();
    (body["job"], body["findings"]) = (name, json!(outcome.details.findings));
    let document = Document::about(Some(&session), body).unchecked(&outcome.details.unchecked);
    context.console.finish(document, result)
}

async fn perform(
    stop: JobStop,
    consent: Consent,
    session: &Session,
    attempt: &mut Attempt,
    context: &Context,
) -> Result<Text, Failure> {
    let report = match stop.needs_survey(&session.agent) {
        true => surveyor_of(session, context)?.survey(&Options::default()).await,
        false => unsurveyed(session),
    };
    let asks = stop.makes_request() && !consent.yes;
    let plan = attempt.plan.insert(Action::StopJob(stop).plan(&report)?).clone();
    if consent.dry_run {
        return Ok(describe(&plan, &report, context));
    }

    let is_plain =
        plan.processes.is_empty() && plan.follows.is_empty() && plan.left_alone.is_empty();
    if asks || !(is_plain || context.console.json) {
        preview(&plan, &report, context);
    }
    context.confirm(&format!("{}?", plan.title), !asks)?;
    attempt.run(plan, session, context).await
}
