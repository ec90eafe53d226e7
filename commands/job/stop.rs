use opsctl::diagnose::Options;
use opsctl::model::AgentKind;
use opsctl::remedy::{Action, JobStop};
use opsctl::survey::Surveyor;
use serde_json::{Value, json};

use super::find;
use crate::commands::action::{self, Consent};
use crate::commands::session::{Session, Waiting};
use crate::commands::{Context, Failure, Outcome};

/// Stop a job on every node, and wait until its allocations have ended
///
/// It asks first. Orphans on this host that Nomad would kill are stopped in good order before the
/// job is. Exits 5 if processes of the job are still alive on this host afterwards.
#[derive(clap::Args)]
pub struct Args {
    /// The job's id
    job: String,

    /// Then forget the job, its allocations and their logs
    #[arg(long)]
    purge: bool,

    #[command(flatten)]
    waiting: Waiting,

    #[command(flatten)]
    consent: Consent,
}

pub async fn run(args: Args, context: &Context) -> Outcome {
    if !args.consent.dry_run {
        context.may_act()?;
    }
    let session = Session::open(context).await?;
    let job = find(&session, &args.job).await?;
    let name = json!({"namespace": job.namespace, "id": job.id});
    let stop = JobStop::read(&session.client, job, args.purge, args.waiting.limit()).await;
    let mut details = json!({"changed": false, "job": name, "findings": [], "dry_run": args.consent.dry_run, "plan": null, "outcome": null});
    let result =
        async { perform(stop?, &session, args.consent, context, &mut details).await }.await;
    session.finish(details, result)
}

async fn perform(
    stop: JobStop,
    session: &Session,
    consent: Consent,
    context: &Context,
    details: &mut Value,
) -> Result<String, Failure> {
    let mut surveyor = Surveyor::new(context.connection.target()?);
    let is_here = session.agent.node_id.as_ref().is_some_and(|node| stop.concerns(node));
    let report = match is_here && session.agent.kind == AgentKind::Nomad {
        true => surveyor.survey(&Options::default()).await,
        false => session.report(),
    };
    let asks = stop.makes_request();
    let plan = Action::StopJob(stop).plan(&report).map_err(|it| Failure::blind(it.problem))?;
    details["plan"] = json!(plan);
    if consent.dry_run {
        return Ok(action::describe(&plan, &report, context));
    }
    if asks && (!consent.yes || !(plan.processes.is_empty() || context.console.json)) {
        action::describe(&plan, &report, &context.without_colour())
            .lines()
            .for_each(|line| context.console.note(line));
    }
    context.confirm(&format!("{}?", plan.title), consent.yes || !asks)?;
    let outcome = action::apply(&plan, &mut surveyor, context).await?;
    details["changed"] = outcome.changed.into();
    details["outcome"] = json!(outcome);
    details["findings"] = json!(outcome.findings);
    details["unchecked"] = json!(outcome.unchecked);
    if outcome.unchecked.iter().any(|it| it.in_scope) {
        details["complete"] = false.into();
    }
    action::result(&outcome)?;
    let notes =
        outcome.notes.iter().map(|note| opsctl::model::text::printable(note)).collect::<Vec<_>>();
    Ok(format!("{}, on {}", notes.join("\n"), opsctl::model::text::printable(&session.name())))
}
