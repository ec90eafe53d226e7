//! `opsctl doctor`

mod bundle;
mod gate;
mod gate_text;
pub(super) mod nagios;
pub(super) mod prometheus;

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use opsctl::attribute::Analysis;
use opsctl::fleet::{Instance, instances};
use opsctl::model::{Code, Finding, Observation, Problem};
use opsctl::os::{self, Readers};
use opsctl::survey::stored;
use opsctl::upgrade::{Assessment, Comparison};
use serde::Serialize;

use self::gate::{Examination, Gate};
use super::document::Document;
use super::source::Source;
use super::{CommandResult, Context, Exit, Failure, Text, findings};

/// Check a node: does what runs match what the agent says?
///
/// Exits 0 if the node is healthy and all was checked, 1 for warnings, 2 for critical findings, and
/// 3 if it could not see enough. It changes nothing.
#[derive(clap::Args)]
#[command(after_long_help = catalogue())]
pub(super) struct Args {
    #[command(flatten)]
    source: Source,

    /// Also write what was seen, without secrets, for --from
    #[arg(long, value_name = "SNAPSHOT")]
    save: Option<PathBuf>,

    /// Also write an archive for a bug report: snapshot, report, history, and the ends of logs
    #[arg(long, value_name = "FILE.tar.gz", conflicts_with = "from")]
    bundle: Option<PathBuf>,

    /// The form of the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Replace this file with the report in one step, also when the check fails
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print nothing; only set the exit code
    #[arg(long, short)]
    quiet: bool,

    #[command(flatten)]
    gate: Gate,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Prometheus,
    Nagios,
}

#[derive(Serialize)]
struct Body<'a> {
    findings: &'a [Finding],
    ignored: &'a [Finding],
    taken: jiff::Timestamp,
    instances: Vec<Instance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upgrade: Option<&'a Assessment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<&'a Comparison>,
}

fn catalogue() -> String {
    let lines = Code::ALL.iter().map(|code| format!("\n  {code:<17} {}", code.meaning()));
    lines.fold("Findings:".to_owned(), |text, line| text + &line)
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    let mut contents = None;
    let (mut found, mut exit) = match args.gate.examine(
        &args.source,
        args.save.is_some() || args.bundle.is_some(),
        context,
    ) {
        Ok(mut found) => {
            let mut exit = if found.unsteady { Exit::GaveUp } else { found.verdict().into() };
            let saved = args.save.as_ref().map(|path| stored::save(path, found.report.snapshot()));
            let bundled = args.bundle.as_ref().map(|path| bundle::write(path, context, &found));
            let listed = bundled.map(|it| it.map(|list| contents = Some(list)));
            if let Some(problem) = saved.into_iter().chain(listed).find_map(Result::err) {
                (found.report.error, exit) = (Some(problem), Exit::Failed);
            }
            (found, exit)
        }
        // Monitoring must see this failure too, in the format that it reads.
        Err(Failure { exit, problem }) => {
            let mut found = Examination::default();
            let taken = jiff::Timestamp::now();
            found.report.analysis = Analysis::new(Observation { taken, ..Observation::default() });
            found.report.error = Some(problem);
            (found, exit)
        }
    };
    let format = match args.format {
        Format::Text if context.console.json => Format::Json,
        chosen => chosen,
    };
    if let Some(path) = &args.output
        && let Err(problem) = write_output(path, render(format, &context.without_colour(), &found))
    {
        (found.report.error, exit) = (Some(problem), Exit::Failed);
    }
    let is_failure = matches!(exit, Exit::Failed | Exit::Usage);
    // A monitor reads only stdout, so it must find a failure there.
    let alerts = format == Format::Nagios && is_failure;
    let is_quiet = args.quiet && !alerts;
    let unsaved = (args.output.is_none() || alerts).then_some(format);
    let shown = context.console.json.then_some(Format::Json).or(unsaved);
    let (observation, report) = (found.report.observation(), &found.report);
    let has_nothing =
        observation.processes.is_empty() && observation.agent.is_none() && report.error.is_some();
    match shown.filter(|_| !is_quiet) {
        Some(Format::Text) if has_nothing => {}
        Some(format) => context.console.say(render(format, context, &found)),
        None => {}
    }
    contents.into_iter().filter(|_| !args.quiet).for_each(|list| context.console.note(list));
    let is_in_report = matches!(shown, Some(Format::Json | Format::Nagios)) && !is_quiet;
    let must_be_told = !is_quiet || is_failure;
    if let Some(problem) = report.error.as_ref().filter(|_| must_be_told && !is_in_report) {
        context.console.problem(problem);
    }
    // A plugin has the codes 0 to 3 alone, and exits with the status that it prints.
    Ok(if format == Format::Nagios { found.verdict().into() } else { exit })
}

/// Replaces a file that a monitor reads.
pub(super) fn write_output(path: &Path, text: Text) -> Result<(), Problem> {
    let written =
        os::replace_file(path, text.with_empty_line().as_str().as_bytes(), Readers::Everyone);
    written.map_err(|error| {
        let message = format!("cannot write {}: {error}", path.display());
        Problem::new(message, "choose a writable folder with free space")
    })
}

fn document(found: &Examination) -> Document<Body<'_>> {
    let report = &found.report;
    let body = Body {
        findings: &report.findings,
        ignored: &report.ignored,
        taken: report.observation().taken,
        instances: instances(&report.analysis),
        upgrade: found.before.as_ref(),
        baseline: found.after.as_ref(),
    };
    Document::new(report, body)
}

fn render(format: Format, context: &Context, found: &Examination) -> Text {
    let report = &found.report;
    let is_gate = found.before.is_some() || found.after.is_some();
    match format {
        Format::Text if is_gate => gate_text::report(context, found),
        Format::Text => findings::report(context, report),
        Format::Json => Text::json(&document(found)),
        Format::Prometheus => prometheus::render(report, found.verdict()),
        Format::Nagios => {
            nagios::render(report, found.verdict(), is_gate.then(|| gate_text::headline(found)))
        }
    }
}
