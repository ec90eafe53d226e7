use opsctl::client::{Session, job_namespace};
use serde_json::{Value, json};

use super::file::{FileArgs, explain, show_warnings};
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context};

/// Check a job file, and run nothing
///
/// The file is checked for the agent that `job run` would use. With no agent named and none on this
/// host, it is checked for the embedded agent.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: FileArgs,

    /// Check it for the embedded agent, and ask no agent
    #[arg(long)]
    offline: bool,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let files = args.file.read()?;
    let target = context.connection.target()?;
    let session = match args.offline || target.address.is_none() && target.connect().is_err() {
        true => None,
        false => Some(context.session().await?),
    };
    let checked = match &session {
        Some(session) => files.check(session).await,
        None => files.check_for_embedded(job_namespace(target.settings.namespace.as_deref())),
    };
    let (job, diagnostics, result) = match checked {
        Ok(job) => {
            let agent = session.as_ref().map_or("the embedded agent".to_owned(), Session::name);
            let line = format!("{}: job {} is valid for {agent}", files.source.name, job.id);
            let name = json!({"namespace": job.namespace, "id": job.id});
            (name, job.warnings, Ok(line))
        }
        Err(error) => {
            let (diagnostics, failure) = explain(error);
            (Value::Null, diagnostics, Err(failure))
        }
    };
    show_warnings(context.console, &diagnostics);
    let details = json!({"valid": result.is_ok(), "job": job, "diagnostics": diagnostics});
    context.console.finish(Document::about(session.as_ref(), details), result)
}
