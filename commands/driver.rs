//! `opsctl driver`

use std::path::PathBuf;

use clap::{Subcommand, ValueEnum};
use opsctl::diagnose::Report;
use opsctl::model::DriverName;
use opsctl::model::text::list;
use opsctl::remedy::{Action, DriverPaths, DriverSite, DriverStatus};
use opsctl::survey::Surveyor;
use serde_json::json;

use super::action::{Attempt, Consent};
use super::document::Document;
use super::{CommandResult, Context, Exit, Failure, Text, findings};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Copy this program into Nomad's plugin folder, and print the configuration to add
    ///
    /// Run it again to upgrade the driver. It neither edits Nomad's configuration nor restarts the
    /// agent, so nothing changes for any task until you do.
    Install(Change),
    /// Delete the driver from Nomad's plugin folder
    ///
    /// It refuses while a run of the driver is alive, or while the loaded plugin could start one.
    Uninstall(Change),
    /// Show whether the driver is installed, loaded and healthy, its runs, and the next step
    Status(Paths),
}

#[derive(clap::Args)]
pub(super) struct Change {
    /// The name that jobs use for the driver
    #[arg(long, value_enum, default_value = "opsctl")]
    name: Name,

    #[command(flatten)]
    paths: Paths,

    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Name {
    /// Beside the built-in drivers, for the tasks that ask for it
    Opsctl,
    /// In place of the built-in raw_exec, for all its tasks
    RawExec,
}

#[derive(clap::Args)]
pub(super) struct Paths {
    /// Nomad's plugin_dir [default: ask the agent]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    plugin_dir: Option<PathBuf>,

    /// The driver's data_dir, not Nomad's [default: ask the agent, or /var/lib/opsctl-driver]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    data_dir: Option<PathBuf>,

    /// A file or folder that the agent has as -config; repeat it for each [default: the agent's]
    #[arg(long, value_name = "PATH", value_parser = absolute)]
    config: Vec<PathBuf>,
}

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

impl From<Paths> for DriverPaths {
    fn from(Paths { plugin_dir, data_dir, config }: Paths) -> Self {
        Self { plugin_dir, data_dir, config }
    }
}

pub(super) async fn run(command: Command, context: &Context) -> CommandResult {
    match command {
        Command::Install(args) => change(args, Action::InstallDriver, context).await,
        Command::Uninstall(args) => change(args, Action::UninstallDriver, context).await,
        Command::Status(paths) => status(&paths.into(), context).await,
    }
}

async fn change(
    Change { name, paths, consent }: Change,
    action: fn(Box<DriverSite>) -> Action,
    context: &Context,
) -> CommandResult {
    let name = match name {
        Name::Opsctl => DriverName::Opsctl,
        Name::RawExec => DriverName::RawExec,
    };
    let (mut attempt, mut report) = (Attempt::new(consent.dry_run), Report::default());
    let mut configuration = None;
    let ended = async {
        if !consent.dry_run {
            context.may_act()?;
        }
        let mut surveyor = Surveyor::new(context.connection.target()?);
        report = DriverSite::survey(&mut surveyor).await;
        let site = DriverSite::read(name, &paths.into(), &mut surveyor, &report).await?;
        let action = action(Box::new(site));
        attempt.plan = Some(action.plan(&report)?);
        attempt.confirm_and_apply(consent.yes, &mut surveyor, &report, context).await?;
        if let Action::InstallDriver(site) = action {
            configuration = site.configuration();
        }
        Ok::<_, Failure>(Exit::Ok)
    };
    let ended = ended.await;
    if let Some(text) = &configuration {
        let heading = Text::lines(["", "Add this to the agent's configuration:"]);
        context.console.narrate(Text::blocks([heading, lines_of(text)]));
    }
    let mut body = json!(attempt);
    body["configuration"] = json!(configuration);
    let mut document = Document::new(&report, body);
    // The folders can be named, so an action can succeed although no agent answers.
    document.error = None;
    context.console.conclude(document, ended)
}

async fn status(paths: &DriverPaths, context: &Context) -> CommandResult {
    let mut surveyor = Surveyor::new(context.connection.target()?);
    let mut report = DriverSite::survey(&mut surveyor).await;
    let mut drivers = Vec::new();
    for name in DriverName::ALL {
        match DriverSite::read(name, paths, &mut surveyor, &report).await {
            Ok(site) => drivers.push(site.status()),
            Err(refusal) => {
                let mut document = Document::new(&report, json!({ "drivers": [] }));
                document.complete = false;
                return context.console.conclude(document, Err(refusal.into()));
            }
        }
    }
    // What the survey missed of other tasks has no bearing on this answer.
    report.unchecked.retain(|it| it.in_scope && report.analysis.observation.node.is_none());
    report.unchecked.extend(drivers.iter().filter_map(|it| it.unchecked.clone()));
    let gaps = [findings::unchecked(context, &report)];
    context.console.narrate(findings::page(&report, drivers.iter().map(describe).chain(gaps)));
    if let Some(problem) = report.error.as_ref().filter(|_| !context.console.json) {
        context.console.problem(problem);
    }
    let exit = if report.is_complete() { Exit::Ok } else { Exit::Blind };
    context.console.conclude(Document::new(&report, json!({ "drivers": drivers })), Ok(exit))
}

fn describe(driver: &DriverStatus) -> Text {
    let loaded = match (driver.loaded, driver.plugin_pid) {
        (None, _) => "unknown".to_owned(),
        (_, None) => "no".to_owned(),
        (_, Some(pid)) => match (driver.healthy, &driver.loaded_version, &driver.health) {
            (Some(true), Some(version), _) => format!("pid {pid}, opsctl {version}, healthy"),
            (Some(false), _, Some(why)) => format!("pid {pid}, not healthy: {why}"),
            _ => format!("pid {pid}; its health is not known"),
        },
    };
    let runs = driver.runs.as_ref().map_or("unknown".to_owned(), |runs| {
        let forgotten = runs.iter().filter(|it| it.forgotten);
        match list(forgotten.map(|it| format!("{}/{}", it.alloc_id.short(), it.task))) {
            names if names.is_empty() => format!("{} live, none forgotten", runs.len()),
            names => format!("{} live; Nomad has forgotten {names}", runs.len()),
        }
    });
    let has_runs = driver.runs.as_ref().is_some_and(|it| !it.is_empty());
    let is_in_use = driver.installed || driver.plugin_pid.is_some() || has_runs;
    let rows = [
        ("installed", Some(driver.describe_file())),
        ("loaded", is_in_use.then_some(loaded)),
        ("data folder", is_in_use.then(|| driver.data_dir.display().to_string())),
        ("runs", is_in_use.then_some(runs)),
        ("next", driver.next_step.clone()),
    ];
    let rows = rows.into_iter().filter_map(|(label, text)| Some(format!("  {label:12} {}", text?)));
    let heading = format!("{} ({})", driver.name, driver.path.display());
    let configuration = driver.configuration.as_deref().map(|it| lines_of(it).indented(4));
    Text::blocks([
        Text::lines([heading].into_iter().chain(rows)),
        configuration.unwrap_or_default(),
    ])
}

fn lines_of(configuration: &str) -> Text {
    Text::lines(configuration.lines())
}
