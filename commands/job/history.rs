use jiff::Timestamp;
use opsctl::model::text::span;
use opsctl::model::{JobVersion, duration};
use serde_json::json;

use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Text};

/// List the versions of a job that the agent still has, and what changed in each
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The job's id
    job: String,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let session = context.session().await?;
    let job = session.find_job(&args.job).await?;
    let versions = session.client.job_versions((&job).into()).await?;
    let block = |JobVersion { version, stable, submitted, changes }: &JobVersion| {
        let marks = [(*version == job.version, ", current"), (*stable, ", stable")];
        let marks: String =
            marks.into_iter().filter_map(|(holds, it)| holds.then_some(it)).collect();
        let age = span(duration::between(*submitted, Timestamp::now()));
        let heading = format!("version {version}{marks}, submitted {age} ago");
        Text::lines([heading].into_iter().chain(changes.iter().map(|it| format!("  {it}"))))
    };
    let heading = format!("Versions of job {} in {}, on {}", job.id, job.namespace, session.name());
    let text = Text::blocks([heading.into()].into_iter().chain(versions.iter().map(block)));
    let body = json!({"job": job, "versions": versions});
    context.console.finish(Document::about(Some(&session), body), Ok(text))
}
