//! `opsctl alloc status`

mod json;
mod text;

use opsctl::attribute::Run;
use opsctl::diagnose::Report;
use opsctl::model::{AllocQuery, Allocation, Finding, Observation, TaskRef, Unchecked};
use opsctl::survey::Depth;

use crate::commands::document::Document;
use crate::commands::source::Source;
use crate::commands::{CommandResult, Context, Exit, Failure};

/// Show this node's allocations, each with its executors and live processes
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of an id, or a name: JOB, JOB.GROUP or JOB.GROUP[INDEX]. Shown in full
    #[arg(value_name = "ALLOC")]
    allocation: Option<String>,

    /// Check only ALLOC and the rivals for its slots, not the whole node. This is faster
    #[arg(long, requires = "allocation")]
    only: bool,

    /// Only this job's
    #[arg(long)]
    job: Option<String>,

    /// Only those with one of these client statuses
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = ["pending", "running", "complete", "failed", "lost", "unknown"])]
    status: Vec<String>,

    /// Show every allocation in full, not one line for each task
    #[arg(long, short)]
    verbose: bool,

    #[command(flatten)]
    source: Source,
}

/// What both forms of the output read from.
struct View<'a> {
    observation: &'a Observation,
    report: &'a Report,
    /// The report has only the findings that concern the allocations that are shown.
    is_focused: bool,
}

impl View<'_> {
    /// A server that runs no tasks lists the allocations of every node.
    fn is_of_cluster(&self) -> bool {
        self.observation.agent.as_ref().is_some_and(|agent| agent.node_id.is_none())
    }

    /// Without a task: those about the allocation as a whole, or any of its tasks.
    fn findings(&self, allocation: &Allocation, task: Option<&str>) -> Vec<&Finding> {
        let is_about = |finding: &&Finding| {
            finding.alloc_id.as_ref() == Some(&allocation.id)
                && task.zip(finding.task.as_deref()).is_none_or(|(wanted, its)| wanted == its)
        };
        self.report.findings.iter().filter(is_about).collect()
    }

    /// The supervised run, or else the orphan that is all there is of the task.
    fn current(&self, task: &TaskRef) -> Option<&Run> {
        let attribution = &self.report.analysis.attribution;
        let orphan = || attribution.runs_of(task).rfind(|run| run.main.is_some());
        attribution.current(task).or_else(orphan)
    }
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    let only = args.allocation.clone().filter(|_| args.only);
    let (report, failure) = match args.source.survey_only(context, Depth::Candidates, only) {
        Ok(mut report) => {
            // A server has given the list, so the agent's silence would otherwise go unmentioned.
            let silence = report.error.as_ref().filter(|_| report.observation().server.is_some());
            let gap = silence.map(|it| Unchecked::gap("the agent", &it.message));
            report.unchecked.extend(gap);
            (report, None)
        }
        Err(failure) => (Report::default(), Some(failure)),
    };
    let selected = failure.map_or_else(|| select(&args, &report), Err);
    let view = View { observation: report.observation(), report: &report, is_focused: args.only };
    if context.console.json {
        let body = json::body(&view, selected.as_deref().unwrap_or_default());
        let mut document = Document::new(&report, body);
        // The list is given although the survey had an error.
        document.error = None;
        return context.console.conclude(document, selected.map(|_| Exit::Ok));
    }
    let in_full = args.verbose || args.allocation.is_some();
    context.console.say(text::render(&view, &selected?, in_full, context));
    Ok(Exit::Ok)
}

fn select<'a>(args: &Args, report: &'a Report) -> Result<Vec<&'a Allocation>, Failure> {
    let observation = report.observation();
    if let Some(problem) = report.error.clone().filter(|_| observation.allocations.is_none()) {
        return Err(Failure::blind(problem));
    }
    let mut selected: Vec<_> = observation.listed().iter().collect();
    if let Some(query) = &args.allocation {
        selected = AllocQuery(query).all(observation.listed()).map_err(Failure::bad_input)?;
        if selected.is_empty() {
            return Err(not_listed(query, report));
        }
    }
    selected.retain(|allocation| {
        args.job.as_ref().is_none_or(|job| *job == allocation.job)
            && (args.status.is_empty()
                || args.status.contains(&allocation.client_status.to_string()))
    });
    selected.sort_by_key(|it| {
        // The length first, so that [2] comes before [10].
        let name = (it.name.len(), &it.name);
        (it.client_status.is_finished(), &it.namespace, &it.job, name, it.created)
    });
    Ok(selected)
}

fn not_listed(query: &str, report: &Report) -> Failure {
    // An allocation that the token may not read can exist without being listed.
    let is_hidden = !report.is_complete() && report.observation().is_local();
    Failure::new(
        if is_hidden { Exit::Blind } else { Exit::Usage },
        format!("no allocation {query:?} is listed by {}", report.agent),
        "`opsctl alloc status` lists them, and what could not be seen",
    )
}
