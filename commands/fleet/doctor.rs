//! `opsctl fleet doctor`

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use opsctl::diagnose::Ignore;
use opsctl::fleet::{
    self, DoctorJob, Fleet, Gathering, JOB_ID, Selection, Submission, SubmitError,
};
use opsctl::model::text::{count, shell_words, span};
use opsctl::model::{AgentKind, NodeListing, duration};
use opsctl::os::Shutdown;
use serde_json::{Value, json};

use super::text;
use crate::commands::action::Consent;
use crate::commands::console::{self, SCHEMA};
use crate::commands::context::block_on;
use crate::commands::session::{Session, not_done};
use crate::commands::{Context, Exit, Failure, Outcome};

/// Run `doctor` on many nodes, and show one table
///
/// One sysbatch job runs it on the chosen nodes, which need opsctl and the raw_exec driver. The job
/// is removed afterwards. Exits as `doctor` does; a node that did not report is unchecked (3).
#[derive(clap::Args)]
pub struct Args {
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
    #[arg(long, value_name = "DIR")]
    #[arg(conflicts_with_all = ["datacenter", "pool", "class", "program", "node_address"])]
    #[arg(conflicts_with_all = ["ignore", "timeout", "dry_run"])]
    from: Option<PathBuf>,

    /// With --from: a node whose report is older than this is unchecked
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "from")]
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

/// How far a run got.
#[derive(Default)]
struct Course {
    agent: Value,
    job: Value,
    fleet: Option<Fleet>,
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let mut course = Course::default();
    let ended = match &args.from {
        Some(folder) => fleet::read_folder(folder, args.max_age)
            .map(|nodes| course.fleet = Some(Fleet::new(nodes, None)))
            .map_err(|problem| Failure { exit: Exit::Usage, problem }),
        None => block_on(course.run(&args, context)),
    };
    let Course { agent, job, fleet } = course;
    let exit = fleet.as_ref().map_or(Exit::Ok, |fleet| fleet.verdict().into());
    if !context.console.json {
        fleet.inspect(|fleet| context.console.say(text::report(context, fleet)));
        return ended.map(|()| exit);
    }
    let (fleet, failure) = (fleet.unwrap_or_default(), ended.err());
    context.console.document(&json!({
        "schema": SCHEMA,
        "agent": agent,
        "complete": fleet.is_complete(),
        "unchecked": fleet.unchecked,
        "error": failure.as_ref().map(|failure| &failure.problem),
        "dry_run": args.consent.dry_run,
        "job": job,
        "nodes": fleet.nodes,
        "findings": fleet.findings,
    }));
    Ok(failure.map_or(exit, |failure| failure.exit))
}

impl Course {
    async fn run(&mut self, args: &Args, context: &Context) -> Result<(), Failure> {
        if !args.consent.dry_run {
            context.may_act()?;
        }
        let session = Session::open(context).await?;
        let Session { client, agent, .. } = &session;
        let address = client.address().to_string();
        self.agent = json!({
            "kind": agent.kind, "address": address, "node_id": agent.node_id, "version": agent.version,
        });
        if agent.kind == AgentKind::Embedded {
            let hint = "gather `opsctl doctor --json` from each host, and merge them with --from";
            return Err(Failure::usage("the embedded agent is one node, and has no fleet", hint));
        }
        let job = args.job(client.namespace().unwrap_or("default"));
        let mut nodes = client.nodes().await?;
        nodes.retain(|node| job.selection.covers(node));
        if nodes.is_empty() {
            let hint = "`nomad node status` lists the nodes with their datacenter, pool and class";
            return Err(Failure::usage("no node is among those chosen", hint));
        }
        self.job = job.spec(Timestamp::now());
        self.show(&session, &nodes, args.consent);
        if args.consent.dry_run {
            return Ok(());
        }
        context.confirm("Run it?", args.consent.yes)?;
        let servers = Some(client.servers().await.map_err(|error| error.to_string()));

        // From here on Ctrl-C must not end opsctl before it has removed the job.
        let mut shutdown = Shutdown::listen().map_err(|error| {
            Failure::new(Exit::Failed, format!("cannot listen for Ctrl-C: {error}"), "try again")
        })?;
        let (submission, gathering) = (Submission { client, job: &job }, Gathering::new(&nodes));
        let evaluation = match submission.submit().await {
            Ok(evaluation) => evaluation,
            Err(error) => {
                // The first failure is the one to hear of, and a job that is left expires.
                let _ = submission.remove().await;
                return Err(unsubmitted(error, &job));
            }
        };
        let style = ProgressStyle::with_template("{bar:40} {pos} of {len} nodes, {elapsed}");
        let bar = ProgressBar::new(nodes.len() as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let gather = submission.gather(&evaluation, &gathering, |it| bar.set_position(it as u64));
        let is_interrupted = tokio::select! {
            _ = tokio::time::timeout(args.timeout, gather) => false,
            () = shutdown.requested() => true,
        };
        bar.finish_and_clear();
        let late = format!("no report within {}", span(args.timeout));
        let results = gathering.finish(if is_interrupted { "interrupted" } else { &late });
        self.fleet = Some(Fleet::new(results, servers));
        submission.remove().await.map_err(|error| {
            Failure::new(Exit::Survived, format!("the job was not removed: {error}"), removal(&job))
        })?;
        if is_interrupted {
            return Err(Failure::new(
                Exit::GaveUp,
                "interrupted; the job is removed",
                "run it again",
            ));
        }
        Ok(())
    }

    /// On stderr, since stdout is the report's; but in a dry run this is the result.
    fn show(&self, session: &Session, nodes: &[NodeListing], consent: Consent) {
        let console = session.console;
        let able = nodes.iter().filter(|node| node.obstacle().is_none()).count();
        let (chosen, agent) = (count(nodes.len(), "node"), session.name());
        let plan =
            format!("This job runs on {able} of {chosen}, by way of {agent}, and is removed.");
        let text = format!("{}\n{plan}", console::json(&self.job));
        match (console.json, consent) {
            (false, Consent { dry_run: true, .. }) => console.say(text),
            (true, Consent { dry_run: true, .. } | Consent { yes: true, .. }) => {}
            _ => text.lines().for_each(|line| console.note(line)),
        }
    }
}

impl Args {
    fn job(&self, namespace: &str) -> DoctorJob {
        let mut nonce = uuid::Uuid::new_v4().simple().to_string();
        nonce.truncate(8);
        DoctorJob {
            namespace: namespace.to_owned(),
            selection: Selection {
                datacenters: self.datacenter.clone(),
                pool: self.pool.clone().filter(|pool| pool != "all"),
                classes: self.class.clone(),
            },
            program: self.program.clone(),
            agent_address: self.node_address.clone(),
            flags: self.ignore.iter().map(|rule| format!("--ignore={rule}")).collect(),
            timeout: self.timeout,
            nonce,
        }
    }
}

fn removal(job: &DoctorJob) -> String {
    let words = ["nomad", "job", "stop", "-purge", "-namespace", &job.namespace, JOB_ID];
    format!("remove it with `{}`", shell_words(&words))
}

fn unsubmitted(error: SubmitError, job: &DoctorJob) -> Failure {
    match error {
        SubmitError::Client(error) => not_done(error),
        SubmitError::Busy(expires) => {
            let until = expires.map(|time| format!(", until {time:.0}")).unwrap_or_default();
            let message = format!("another run has the job {JOB_ID}{until}; nothing changed");
            Failure::new(Exit::Refused, message, format!("wait for it, or {}", removal(job)))
        }
    }
}
