//! `opsctl alloc logs`

mod printer;
mod source;

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use futures_util::future::try_join_all;
use opsctl::client::Log;
use opsctl::model::{Allocation, Problem, Unchecked};
use serde_json::json;

use self::printer::Printer;
use self::source::Source;
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Exit, Failure};

/// For `--tail` and `--json`, which hold what they print in memory.
const MAX_HELD_BYTES: usize = 16 << 20;
/// How long a log that is not being followed may stall.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a log that is followed may be quiet before its unfinished line is shown.
const QUIET: Duration = Duration::from_secs(1);

/// Print a task's output
///
/// If the name fits several allocations, or with --both, each line starts with its source. While
/// the embedded agent is down, its data folder is read instead.
///
/// Terminal escapes are shown as text, unless --raw is given. With --json and without --follow, the
/// document holds the last 16 MiB at most.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// Needed if an allocation has several main tasks
    #[arg(long)]
    task: Option<String>,

    /// Its stderr, instead of its stdout
    #[arg(long)]
    stderr: bool,

    /// Its stdout and its stderr
    #[arg(long, conflicts_with = "stderr")]
    both: bool,

    /// Keep printing what it writes
    #[arg(long, short)]
    follow: bool,

    /// Start this many lines before the end of each log
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<usize>,

    /// Print the bytes as they are
    #[arg(long)]
    raw: bool,
}

/// A log, and what tells it from the others that are printed with it.
struct Chosen<'a> {
    allocation: &'a Allocation,
    log: Log<'a>,
    label: String,
}

/// Why a log was not printed to its end.
enum Stop {
    Read(Problem),
    Write(io::Error),
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let source = Source::open(context).await?;
    if let Source::Folder(folder) = &source {
        let path = folder.path().display();
        context
            .console
            .note(format!("warning: the embedded agent does not answer; reading {path}"));
    }
    let allocations = source.find(&args.allocation, context).await?;
    let logs = args.choose(&allocations).map_err(Failure::bad_input)?;
    match context.console.json && !args.follow {
        true => document(&args, &source, &logs, context).await,
        false => print(&args, &source, &logs, context).await,
    }
}

impl Args {
    /// A job's groups have different tasks, so `--task` also chooses among its allocations.
    fn choose<'a>(&self, allocations: &'a [Allocation]) -> Result<Vec<Chosen<'a>>, Problem> {
        let task = self.task.as_deref();
        let has_task = |it: &Allocation| task.is_some() && it.choose_task(task).is_ok();
        let is_narrowed = allocations.iter().any(has_task);
        let allocations: Vec<_> =
            allocations.iter().filter(|it| !is_narrowed || has_task(it)).collect();
        let spans_namespaces = allocations.windows(2).any(|it| it[0].namespace != it[1].namespace);
        let streams = if self.both { vec![false, true] } else { vec![self.stderr] };
        let mut chosen = Vec::new();
        for &allocation in &allocations {
            let task = &allocation.choose_task(task)?.name;
            for &stderr in &streams {
                let log = Log { allocation: &allocation.id, task, stderr };
                let mut words = Vec::new();
                words.extend(spans_namespaces.then_some(&*allocation.namespace));
                if allocations.len() > 1 {
                    words.extend([&*allocation.name, allocation.id.short()]);
                }
                words.extend(self.both.then(|| log.stream()));
                chosen.push(Chosen { allocation, log, label: words.join(" ") });
            }
        }
        Ok(chosen)
    }
}

async fn document(
    args: &Args,
    source: &Source,
    logs: &[Chosen<'_>],
    context: &Context,
) -> CommandResult {
    let (lines, limit) = (args.tail.unwrap_or(usize::MAX), MAX_HELD_BYTES / logs.len().max(1));
    let (mut entries, mut unchecked) = (Vec::new(), Vec::new());
    for Chosen { allocation, log, label } in logs {
        let text = match source.tail(*log, lines, limit).await {
            Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            Err(problem) if logs.len() == 1 => return Err(Failure::blind(problem)),
            Err(problem) => {
                unchecked.push(Unchecked::gap(format!("the log {label}"), problem.message));
                None
            }
        };
        entries.push(json!({
            "alloc_id": allocation.id,
            "name": allocation.name,
            "namespace": allocation.namespace,
            "task": log.task,
            "stream": log.stream(),
            "text": text,
        }));
    }
    let result = all_were_read(unchecked.len(), logs.len(), "`unchecked` says why");
    let body = if entries.len() == 1 { entries.remove(0) } else { json!({"logs": entries}) };
    let session = match source {
        Source::Agent(session) => Some(&**session),
        Source::Folder(folder) => {
            let reason = format!("it does not answer, so {} was read", folder.path().display());
            unchecked.push(Unchecked::note("the embedded agent", reason));
            None
        }
    };
    context.console.conclude(Document::about(session, body).unchecked(&unchecked), result)
}

async fn print(
    args: &Args,
    source: &Source,
    logs: &[Chosen<'_>],
    context: &Context,
) -> CommandResult {
    let labels: Vec<_> = logs.iter().map(|it| &*it.label).collect();
    let printer = RefCell::new(Printer::new(io::stdout().lock(), &labels, args.raw));
    // One log that cannot be read does not keep the others from being printed.
    let one = async |(index, chosen): (usize, &Chosen<'_>)| {
        let problem = match copy(args, source, chosen.log, &printer, index).await {
            Ok(()) => None,
            Err(Stop::Write(error)) => return Err(error),
            Err(Stop::Read(problem)) => Some(problem),
        };
        printer.borrow_mut().finish(index)?;
        if let Some(problem) = problem.as_ref().filter(|_| logs.len() > 1) {
            context.console.note(format!("warning: {}: {problem}", chosen.label));
        }
        Ok(problem)
    };
    let ended = async {
        if args.follow {
            return try_join_all(logs.iter().enumerate().map(&one)).await;
        }
        // Lines carry no time to sort them by, so the logs come one after the other.
        let mut ended = Vec::new();
        for log in logs.iter().enumerate() {
            ended.push(one(log).await?);
        }
        Ok(ended)
    };
    let problems: Vec<_> = match ended.await {
        Ok(ended) => ended.into_iter().flatten().collect(),
        // A reader that has seen enough, such as `head`, is not a failure. A full disk is.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Vec::new(),
        Err(error) => {
            let message = format!("cannot write the log: {error}");
            return Err(Failure::failed(message, "check where stdout goes"));
        }
    };
    match problems.first() {
        None => Ok(Exit::Ok),
        Some(problem) if logs.len() == 1 => Err(Failure::blind(problem.clone())),
        Some(problem) => all_were_read(problems.len(), logs.len(), &problem.hint),
    }
}

async fn copy(
    args: &Args,
    source: &Source,
    log: Log<'_>,
    printer: &RefCell<Printer<impl Write>>,
    index: usize,
) -> Result<(), Stop> {
    let mut last = None;
    if let Some(lines) = args.tail {
        let bytes = source.tail(log, lines, MAX_HELD_BYTES).await.map_err(Stop::Read)?;
        if !args.follow {
            return printer.borrow_mut().write(index, &bytes).map_err(Stop::Write);
        }
        last = Some(bytes.len());
    }
    let mut stream = source.stream(log, last, args.follow).await.map_err(Stop::Read)?;
    let patience = if args.follow { QUIET } else { TIMEOUT };
    loop {
        let written = match tokio::time::timeout(patience, stream.chunk()).await {
            Ok(Ok(Some(bytes))) => printer.borrow_mut().write(index, &bytes),
            Ok(Ok(None)) => return Ok(()),
            Ok(Err(problem)) => return Err(Stop::Read(problem)),
            Err(_) if args.follow => printer.borrow_mut().flush(index),
            Err(_) => return Err(Stop::Read(stream.broke_off())),
        };
        written.map_err(Stop::Write)?;
    }
}

fn all_were_read(failed: usize, all: usize, hint: &str) -> CommandResult {
    match failed {
        0 => Ok(Exit::Ok),
        _ => Err(Failure::new(
            Exit::Blind,
            format!("{failed} of {all} logs could not be read"),
            hint,
        )),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use opsctl::model::TaskStatus;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: Args,
    }

    fn labels(flags: &[&str]) -> Result<Vec<String>, Problem> {
        let all = [("1", "a", "web"), ("2", "b", "web"), ("3", "b", "db")];
        let all = all.map(|(id, namespace, task)| Allocation {
            id: id.into(),
            name: format!("shop.{task}[0]"),
            namespace: namespace.into(),
            tasks: vec![TaskStatus { name: task.into(), ..TaskStatus::default() }],
            ..Allocation::default()
        });
        let Line { args } = Line::parse_from([&["logs", "shop"], flags].concat());
        Ok(args.choose(&all)?.into_iter().map(|it| it.label).collect())
    }

    #[test]
    fn a_task_chooses_among_allocations_and_a_label_says_only_what_differs() {
        assert_eq!(labels(&["--task=web"]).unwrap(), ["a shop.web[0] 1", "b shop.web[0] 2"]);
        assert_eq!(labels(&["--task=db", "--both"]).unwrap(), ["stdout", "stderr"]);
        assert_eq!(labels(&["--both"]).unwrap().len(), 6);
        assert!(labels(&["--task=none"]).is_err());
    }
}
