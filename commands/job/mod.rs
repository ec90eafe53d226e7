//! `opsctl job`

mod file;
mod history;
mod periodic;
mod plan;
mod restart;
mod revert;
mod rollout;
mod run;
mod status;
mod stop;
mod validate;

use std::ffi::OsString;

use clap::Subcommand;
use opsctl::model::Allocation;
use serde_json::{Value, json};

use super::{CommandResult, Context};

#[derive(Subcommand)]
pub(super) enum Command {
    Run(run::Args),
    Status(status::Args),
    Stop(stop::Args),
    Validate(validate::Args),
    Plan(plan::Args),
    History(history::Args),
    Revert(revert::Args),
    Restart(restart::Args),
    /// Act on a periodic job
    #[command(subcommand)]
    Periodic(periodic::Command),
}

pub(super) async fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Run(args) => run::run(args, context).await,
        Command::Status(args) => status::run(args, context).await,
        Command::Stop(args) => stop::run(args, context).await,
        Command::Validate(args) => validate::run(args, context).await,
        Command::Plan(args) => plan::run(args, context).await,
        Command::History(args) => history::run(args, context).await,
        Command::Revert(args) => revert::run(args, context).await,
        Command::Restart(args) => restart::run(args, context).await,
        Command::Periodic(command) => periodic::run(command, context).await,
    }
}

/// Lets `job` take `-var` and `-var-file` with one dash, as Nomad's users type them.
pub(super) fn respell(words: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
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

/// An allocation as the agent reports it, for a JSON document.
fn describe(allocation: &Allocation) -> Value {
    let tasks = allocation.tasks.iter().map(|task| {
        json!({"name": task.name, "state": task.state, "failed": task.failed, "restarts": task.restarts})
    });
    json!({
        "id": allocation.id,
        "name": allocation.name,
        "namespace": allocation.namespace,
        "job": allocation.job,
        "job_version": allocation.job_version,
        "node_id": allocation.node_id,
        "desired_status": allocation.desired_status,
        "client_status": allocation.client_status,
        "description": allocation.description,
        "tasks": tasks.collect::<Value>(),
    })
}
