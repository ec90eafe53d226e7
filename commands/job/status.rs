use std::cmp::Reverse;

use jiff::Timestamp;
use opsctl::client::Session;
use opsctl::model::job::Launch;
use opsctl::model::text::span;
use opsctl::model::{Allocation, ClientStatus, JobListing, JobStatus, duration, explain};
use serde_json::{Value, json};

use super::describe;
use crate::commands::document::Document;
use crate::commands::{CommandResult, Console, Context, Text};

/// List the jobs, or show one with its allocations
///
/// It shows only what the agent reports. `opsctl alloc status` compares that with the processes.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id. Without it, the jobs of every namespace, or of the one that is chosen
    job: Option<String>,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let session = context.session().await?;
    match args.job {
        Some(id) => show(&session, &id, context.console).await,
        None => list(&session, context.console).await,
    }
}

async fn list(session: &Session, console: Console) -> CommandResult {
    let jobs = session.client.jobs(session.client.namespace().unwrap_or("*")).await?;
    let row = |job: &JobListing| {
        let words = [&job.id, &job.namespace, job.kind.as_str(), status(&job.status, job.stopped)];
        let numbers = [job.pending, job.running, job.complete, job.failed];
        words.map(str::to_owned).into_iter().chain(numbers.map(|number| number.to_string()))
    };
    let header = ["JOB", "NAMESPACE", "TYPE", "STATUS", "PENDING", "RUNNING", "COMPLETE", "FAILED"];
    let body = match jobs.is_empty() {
        true => "No jobs. Start one with `opsctl job run FILE`.".into(),
        false => Text::table(&header, jobs.iter().map(row)),
    };
    let text = Text::blocks([format!("Jobs on {}", session.name()).into(), body]);
    console.finish(Document::about(Some(session), json!({"jobs": jobs})), Ok(text))
}

async fn show(session: &Session, id: &str, console: Console) -> CommandResult {
    let job = session.find_job(id).await?;
    let (client, name) = (&session.client, (&job).into());
    let (mut allocations, unplaced) =
        tokio::try_join!(client.job_allocations(name), client.unplaced(name))?;
    let unplaced = if job.stopped { Default::default() } else { unplaced };
    allocations.sort_by_key(|it| (!it.is_wanted(), Reverse(it.created), it.name.clone()));

    let state = status(&job.status, job.stopped);
    let JobStatus { kind, namespace, version, .. } = &job;
    let heading = format!("{kind} job {id} in {namespace}, version {version}: {state}");
    let mut lines = vec![format!("On {}", session.name()), heading];
    lines.extend(Some(job.description.clone()).filter(|said| !said.is_empty()));
    let deployment = client.deployment(name).await?.filter(|it| it.job_version == job.version);
    lines.extend(
        deployment.as_ref().map(|it| format!("deployment {}: {}", it.status, it.description)),
    );
    let launches = if job.is_periodic { client.launches(name).await?.1 } else { Vec::new() };
    for group in job.groups.iter().filter(|_| !job.is_parent) {
        let runs =
            |it: &&Allocation| it.group == group.name && it.client_status == ClientStatus::Running;
        let running = allocations.iter().filter(runs).count();
        let why =
            unplaced.get(&group.name).map(|why| format!("; the rest cannot be placed: {why}"));
        lines.push(format!(
            "group {}: count {}, {running} running{}",
            group.name,
            group.count,
            why.unwrap_or_default()
        ));
    }
    let mut blocks = vec![Text::lines(lines)];
    if !allocations.is_empty() {
        let header = ["ALLOC", "NAME", "NODE", "VERSION", "STATUS", "RESTARTS", "AGE"];
        blocks.push(Text::table(&header, allocations.iter().map(row)));
    }
    if !launches.is_empty() {
        blocks
            .push(Text::table(&["LAUNCH", "AGE", "STATUS"], launches.iter().rev().map(launch_row)));
    }
    let troubles = allocations.iter().filter_map(|allocation| {
        let reason = explain(allocation);
        let waits = allocation.is_wanted() && allocation.client_status == ClientStatus::Pending;
        (waits || reason.culprit.is_some()).then_some(reason.text)
    });
    blocks.push(Text::lines(troubles.take(5)));
    let allocations: Value = allocations.iter().map(describe).collect();
    let body = json!({"job": job, "allocations": allocations, "unplaced": unplaced, "deployment": deployment, "launches": launches});
    console.finish(Document::about(Some(session), body), Ok(Text::blocks(blocks)))
}

fn row(allocation: &Allocation) -> [String; 7] {
    let age = duration::between(allocation.created, Timestamp::now());
    [
        allocation.id.short().to_owned(),
        allocation.name.clone(),
        allocation.node_id.short().to_owned(),
        allocation.job_version.to_string(),
        allocation.status(),
        allocation.tasks.iter().map(|task| task.restarts).sum::<u64>().to_string(),
        span(age),
    ]
}

fn launch_row(job: &JobListing) -> [String; 3] {
    let time = Launch::of(&job.id).and_then(|it| Timestamp::from_second(it.second).ok());
    let age = time.map(|time| span(duration::between(time, Timestamp::now())));
    let state = match status(&job.status, job.stopped) {
        "dead" if job.complete == 0 && job.failed > 0 => "failed",
        "dead" => "complete",
        other => other,
    };
    [job.id.clone(), age.unwrap_or_default(), state.to_owned()]
}

fn status(status: &str, stopped: bool) -> &str {
    if stopped { "stopped" } else { status }
}
