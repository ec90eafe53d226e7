//! `opsctl fleet doctor`

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use opsctl::client::Session;
use opsctl::diagnose::Ignore;
use opsctl::fleet::{self, DoctorJob, Fleet, NodeFilter};
use opsctl::model::{AgentKind, duration};
use opsctl::remedy::{Action, FleetDoctor};
use serde_json::{Value, json};

use super::text;
use crate::commands::action::{Attempt, Consent, unsurveyed};
use crate::commands::context::block_on;
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Exit, Failure, Text};

/// Run `doctor` on many nodes, and show one table
///
/// One sysbatch job runs it on the chosen nodes, which need opsctl and the raw_exec driver. The job
/// is removed afterwards; --dry-run shows the whole of it. Exits as `doctor` does; a node that did
/// not report is unchecked (3).
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only nodes of these datacenters
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    datacenter: Vec<String>,

    /// Only nodes of this pool
    #[arg(long, value_name = "NAME", value_parser = name)]
    pool: Option<String>,

    /// Only nodes of these classes
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = name)]
    class: Vec<String>,

    /// Where the nodes have opsctl: a path, or a name on their agent's PATH
    #[arg(long, value_name = "PATH", default_value = "opsctl")]
    program: String,

    /// How the job reaches its own node's agent
    #[arg(long, value_name = "ADDRESS", hide_short_help = true, value_parser = without_secret)]
    #[arg(default_value = "unix://${NOMAD_SECRETS_DIR}/api.sock")]
    node_address: String,

    /// Do not report this code, or this code for one job, on any node. Can be repeated
    #[arg(long, value_name = "CODE[:JOB]", value_delimiter = ',', value_parser = ignore)]
    ignore: Vec<String>,

    /// A node that has not reported by then is unchecked
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration::parse)]
    timeout: Duration,

    /// Run no job: merge the *.json files here, from `doctor --json` or `doctor --save`
    #[arg(long, value_name = "DIR", group = "saved")]
    #[arg(conflicts_with_all = ["datacenter", "pool", "class", "program", "node_address"])]
    #[arg(conflicts_with_all = ["ignore", "timeout", "dry_run"])]
    from: Option<PathBuf>,

    /// Run no job: read what `watch --publish` keeps in Nomad's variables
    #[arg(long, group = "saved")]
    #[arg(conflicts_with_all = ["program", "node_address", "ignore", "timeout", "dry_run"])]
    published: bool,

    /// A node whose report is older than this is unchecked [default: 5m with --published]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "saved")]
    max_age: Option<Duration>,

    #[command(flatten)]
    consent: Consent,
}

/// Nomad would expand these, and run the job on other nodes than were shown.
fn name(text: &str) -> Result<String, &'static str> {
    let is_exact = !text.is_empty() && !text.contains('*') && !text.contains("${");
    is_exact.then(|| text.to_owned()).ok_or("give the exact name")
}

fn without_secret(text: &str) -> Result<String, &'static str> {
    let refusal = "it goes into the job, so it cannot hold a password";
    (!text.contains('@')).then(|| text.to_owned()).ok_or(refusal)
}

fn ignore(text: &str) -> Result<String, String> {
    text.parse::<Ignore>().map(|_| text.to_owned())
}

/// What a run has found out, which is reported even if it then fails.
#[derive(Default)]
struct Partial {
    session: Option<Session>,
    job: Value,
    fleet: Option<Fleet>,
}

pub(crate) fn run(args: Args, context: &Context) -> CommandResult {
    let mut partial = Partial::default();
    let ended = match &args.from {
        Some(folder) => fleet::read_folder(folder, args.max_age)
            .map(|nodes| partial.fleet = Some(Fleet::new(nodes, None)))
            .map_err(Failure::bad_input),
        None if args.published => block_on(read_published(&args, &mut partial, context)),
        None => block_on(run_job(&args, &mut partial, context)),
    };
    let Partial { session, job, fleet } = partial;
    let exit = fleet.as_ref().map_or(Exit::Ok, |fleet| fleet.verdict().into());
    fleet
        .iter()
        .for_each(|fleet| context.console.narrate(text::report(context, fleet, args.published)));
    let fleet = fleet.unwrap_or_default();
    let body = json!({"dry_run": args.consent.dry_run, "job": job, "nodes": fleet.nodes, "findings": fleet.findings});
    let mut document = Document::about(session.as_ref(), body).unchecked(&fleet.unchecked);
    document.complete = fleet.is_complete();
    context.console.conclude(document, ended.map(|()| exit))
}

async fn read_published(
    args: &Args,
    partial: &mut Partial,
    context: &Context,
) -> Result<(), Failure> {
    let session = partial.session.insert(context.session().await?);
    if session.agent.kind == AgentKind::Embedded {
        return Err(Failure::usage("the embedded agent has no cluster", "run `opsctl doctor`"));
    }
    let max_age = args.max_age.unwrap_or(fleet::STALE_AFTER);
    let fleet = fleet::read_published(&session.client, &args.filter(), max_age).await?;
    if fleet.nodes.is_empty() {
        return Err(Failure::usage(
            "no node matches",
            "check --datacenter, --pool and --class against `nomad node status`",
        ));
    }
    partial.fleet = Some(fleet);
    Ok(())
}

async fn run_job(args: &Args, partial: &mut Partial, context: &Context) -> Result<(), Failure> {
    let Consent { dry_run, yes } = args.consent;
    if !dry_run {
        context.may_act()?;
    }
    let session = partial.session.insert(context.session().await?);
    let report = unsurveyed(session);
    let job = args.job(session.client.namespace().unwrap_or("default"));
    let doctor = FleetDoctor::read(session, job).await?;
    partial.job = doctor.job.spec(Timestamp::now());
    let summary = doctor.job.summary().into_iter().map(|(key, it)| format!("  {key:5}  {it}"));
    let plan = Action::FleetDoctor(doctor).plan(&report)?;
    let steps = format!("Through {}, opsctl will {}.", session.name(), plan.steps.join(", "));
    let text = Text::lines(match dry_run {
        true => [Text::json(&partial.job), steps.into()],
        false => [steps.into(), Text::lines(summary)],
    });
    // Stdout is for the report, but in a dry run this is the result.
    match (context.console.json, dry_run) {
        (false, true) => context.console.say(text),
        (true, _) if dry_run || yes => {}
        _ => context.console.note(text),
    }
    if dry_run {
        return Ok(());
    }
    context.confirm("Run it?", yes)?;
    let mut attempt = Attempt::default();
    let result = attempt.run(plan, session, context).await;
    partial.fleet = attempt.outcome.and_then(|outcome| outcome.details.fleet);
    result.map(drop)
}

impl Args {
    fn filter(&self) -> NodeFilter {
        NodeFilter {
            datacenters: self.datacenter.clone(),
            pool: self.pool.clone().filter(|pool| pool != "all"),
            classes: self.class.clone(),
        }
    }

    fn job(&self, namespace: &str) -> DoctorJob {
        let mut nonce = uuid::Uuid::new_v4().simple().to_string();
        nonce.truncate(8);
        DoctorJob {
            namespace: namespace.to_owned(),
            filter: self.filter(),
            program: self.program.clone(),
            agent_address: self.node_address.clone(),
            ignore: self.ignore.clone(),
            timeout: self.timeout,
            nonce,
        }
    }
}
