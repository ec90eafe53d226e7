//! `opsctl job`

mod file;
mod run;
mod status;
mod stop;
mod validate;

use std::ffi::OsString;

use clap::Subcommand;
use opsctl::client::JobRef;
use opsctl::model::JobStatus;
use opsctl::model::job::DEFAULT_NAMESPACE;

use super::context::block_on;
use super::session::Session;
use super::{Context, Failure, Outcome};

#[derive(Subcommand)]
pub enum Command {
    Run(run::Args),
    Status(status::Args),
    Stop(stop::Args),
    Validate(validate::Args),
}

pub fn run(command: Command, context: &Context) -> Outcome {
    block_on(async {
        match command {
            Command::Run(args) => run::run(args, context).await,
            Command::Status(args) => status::run(args, context).await,
            Command::Stop(args) => stop::run(args, context).await,
            Command::Validate(args) => validate::run(args, context).await,
        }
    })
}

/// Lets `job` take `-var` and `-var-file` with one dash, as Nomad's users type them.
pub fn respell(words: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let (mut is_job, mut is_over) = (false, false);
    words.map(move |word| {
        is_job |= word == "job";
        is_over |= word == "--";
        match word.to_str().map(|text| (text, text.split('=').next())) {
            Some((text, Some("-var" | "-var-file"))) if is_job && !is_over => {
                format!("-{text}").into()
            }
            _ => word,
        }
    })
}

/// The namespace in which one job is meant. `*` chooses none.
fn namespace(chosen: Option<&str>) -> &str {
    chosen.filter(|name| *name != "*").unwrap_or(DEFAULT_NAMESPACE)
}

/// The job with exactly this id: a prefix that is unique today may not be tomorrow.
async fn find(session: &Session, id: &str) -> Result<JobStatus, Failure> {
    let namespace = namespace(session.client.namespace());
    // These would be steps in the URL, not names.
    if !["", ".", ".."].contains(&id)
        && let Some(job) = session.client.job(JobRef { namespace, id }).await?
    {
        return Ok(job);
    }
    let all = session.client.jobs("*").await.unwrap_or_default();
    let hint = match all.iter().filter(|job| job.id.starts_with(id)).min_by_key(|job| job.id.len())
    {
        Some(job) if job.namespace == namespace => format!("did you mean {}?", job.id),
        Some(job) => format!("did you mean --namespace {} {}?", job.namespace, job.id),
        None => "`opsctl job status` lists the jobs".to_owned(),
    };
    let message = format!("{} has no job {id:?} in namespace {namespace}", session.name());
    Err(Failure::usage(message, hint))
}

fn reference(job: &JobStatus) -> JobRef<'_> {
    JobRef { namespace: &job.namespace, id: &job.id }
}
