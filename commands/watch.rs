//! `opsctl watch`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use opsctl::agent::LogWriter;
use opsctl::diagnose::Report;
use opsctl::history::Retention;
use opsctl::model::job::DEFAULT_NAMESPACE;
use opsctl::model::{Event, Problem, duration};
use opsctl::remedy::{Heal, Jobs, Selection};
use opsctl::watch::{self, Config, Healing, Notifier, Output, WatchError};
use serde_json::json;

use super::context::block_on;
use super::doctor::{prometheus, write_output};
use super::document::Document;
use super::source::Checks;
use super::{CommandResult, Context, Exit, Failure, Text, history};

/// Watch a node: record what happens and why, and heal it if asked to
///
/// It stays in the foreground, prints each event, and keeps them for `opsctl history`. By default it
/// changes nothing. With --heal it ends what `reap --all` would, but leaves the only serving copy
/// alone unless that keeps its replacement from starting.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Reap the strays of this job. Can be repeated [default namespace: --namespace, or default]
    #[arg(
        long,
        value_name = "JOB[@NAMESPACE]",
        conflicts_with = "heal_all",
        help_heading = "Healing"
    )]
    #[arg(value_parser = job_name)]
    heal: Vec<String>,

    /// Reap the strays of every job
    #[arg(long, help_heading = "Healing")]
    heal_all: bool,

    /// Stop healing once this many repairs have begun within an hour
    #[arg(long, value_name = "N", default_value_t = 20, help_heading = "Healing")]
    max_repairs: usize,

    /// Heal nothing while there are more strays than this
    #[arg(long, value_name = "N", default_value_t = Selection::DEFAULT_LIMIT, help_heading = "Healing")]
    max_victims: usize,

    /// Only show what would be reaped, and publish nothing. So does --read-only
    #[arg(long, help_heading = "Healing")]
    dry_run: bool,

    /// Run this shell command when an incident begins, escalates or clears, with JSON on its input
    #[arg(long, value_name = "COMMAND", help_heading = "Reporting")]
    notify: Option<String>,

    /// Kill that command after this long
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    #[arg(help_heading = "Reporting")]
    notify_timeout: Duration,

    /// Keep this file current for Prometheus's node exporter
    #[arg(long, value_name = "FILE", env = "OPSCTL_METRICS_FILE", help_heading = "Reporting")]
    metrics_file: Option<PathBuf>,

    /// Keep the node's verdict in Nomad's variables, for `fleet doctor --published`
    #[arg(long, help_heading = "Reporting")]
    publish: bool,

    /// An agent that stays away, or anything that stays unchecked, is an incident after this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    #[arg(help_heading = "Reporting")]
    grace: Duration,

    /// The longest pause between two looks, from 1s to 1m
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = interval)]
    interval: Duration,

    /// Remove history that is older than this
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = history::long_duration)]
    keep: Duration,

    /// Remove the oldest history beyond this size
    #[arg(long, value_name = "MB", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    max_size: u32,

    #[command(flatten)]
    checks: Checks,
}

fn job_name(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once('@').unwrap_or((text, DEFAULT_NAMESPACE)) {
        ("", _) | (_, "") => Err("use JOB or JOB@NAMESPACE"),
        ("*", _) => Err("use --heal-all"),
        _ => Ok(text.to_owned()),
    }
}

/// With a longer one, the metrics and the published verdict would count as stale.
fn interval(text: &str) -> Result<Duration, String> {
    let pause = duration::parse(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_mins(1);
    allowed.contains(&pause).then_some(pause).ok_or_else(|| "use 1s to 1m".to_owned())
}

struct Printer<'a> {
    context: &'a Context,
    log: LogWriter,
    metrics_file: Option<PathBuf>,
}

impl Output for Printer<'_> {
    fn event(&self, event: &Event) {
        let line = match self.context.console.json {
            true => Text::json_line(&Document::about(None, json!({ "events": [event] }))),
            false => history::line(self.context, event),
        };
        let _ = (&self.log).write(line.with_empty_line().as_str().as_bytes());
    }

    fn report(&self, report: &Report, has_healing_stopped: bool) -> Result<(), Problem> {
        let Some(path) = &self.metrics_file else { return Ok(()) };
        write_output(path, prometheus::render_watched(report, has_healing_stopped))
    }
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    let (target, is_dry_run) = (context.connection.target()?, args.dry_run || context.read_only);
    let namespace = target.settings.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let named = args.heal.iter().map(|name| name.rsplit_once('@').unwrap_or((name, namespace)));
    let jobs = match args.heal_all {
        true => Jobs::All,
        false => Jobs::Named(
            named.map(|(job, namespace)| (namespace.to_owned(), job.to_owned())).collect(),
        ),
    };
    let heal = Heal { jobs, limit: args.max_victims };
    // A write to a pipe waits for a reader, and nothing would be watched meanwhile.
    if let Some(path) = args.metrics_file.as_ref().filter(|it| it.exists() && !it.is_file()) {
        let message = format!("the metrics file {} is not a regular file", path.display());
        return Err(Failure::usage(
            message,
            "name a file such as opsctl.prom in the exporter's folder",
        ));
    }
    let heals = args.heal_all || !args.heal.is_empty();
    if is_dry_run && args.publish {
        context.console.note("warning: nothing is published with --dry-run or --read-only");
    }
    let config = Config {
        options: args.checks.options(),
        history: context.history.clone(),
        retention: Retention { age: args.keep, bytes: u64::from(args.max_size) << 20 },
        audit: context.audit.clone(),
        interval: args.interval,
        grace: args.grace,
        healing: heals.then_some(Healing { heal, budget: args.max_repairs, is_dry_run }),
        notifier: args.notify.map(|command| Notifier { command, timeout: args.notify_timeout }),
        publishes: args.publish && !is_dry_run,
        target,
    };
    let log = LogWriter::new(io::stdout(), context.console.json);
    let printer = Printer { context, log, metrics_file: args.metrics_file };
    let ended = block_on(async { watch::run(&config, &printer).await.map_err(failure) });
    printer.log.finish();
    ended.map(|()| Exit::Ok)
}

fn failure(error: WatchError) -> Failure {
    let (exit, problem) = match error {
        WatchError::Taken(problem) => (Exit::Refused, problem),
        WatchError::Unsuitable(problem) => (Exit::Usage, problem),
        WatchError::Failed(problem) => (Exit::Failed, problem),
    };
    Failure { exit, problem }
}
