//! `opsctl history`

use std::time::Duration;

use crossterm::style::Color;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use opsctl::history::{Query, Timeline};
use opsctl::model::duration::{self, BadDuration};
use opsctl::model::text::shell_words;
use opsctl::model::{Event, EventKind, Severity};
use opsctl::remedy::AuditLog;
use serde::Serialize;

use super::document::Document;
use super::{CommandResult, Context, Exit, Text, findings};

/// Show what has happened on this node, and why
///
/// One timeline of what `opsctl watch` has recorded and of the repairs in the audit log, oldest
/// first, with the gaps when nothing was watching. It needs no agent. Run it as the watch's user.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this job, and what concerns the whole node
    job: Option<String>,

    /// Only the last part, such as 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = long_duration)]
    since: Option<Duration>,
}

#[derive(Serialize)]
pub(super) struct Body<'a> {
    events: &'a [Event],
}

/// Go's durations, and whole days too.
pub(super) fn long_duration(text: &str) -> Result<Duration, BadDuration> {
    match text.strip_suffix('d').and_then(|days| days.parse::<u16>().ok()) {
        Some(days) => Ok(Duration::from_hours(u64::from(days) * 24)),
        None => duration::parse(text),
    }
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    let namespace = context.connection.namespace().filter(|it| it != "*" && args.job.is_some());
    let since = args.since.map(|span| duration::before(Timestamp::now(), span));
    let timeline = read(context, &Query { job: args.job, namespace, since });
    let document = document(&timeline);
    let exit = if document.complete { Exit::Ok } else { Exit::Blind };
    context.console.narrate(text(context, &timeline));
    context.console.conclude(document, Ok(exit))
}

/// The audit log that was named, and the watch's if that is another.
pub(super) fn audit_logs(context: &Context) -> Vec<AuditLog> {
    let real = |log: &AuditLog| opsctl::os::real_path(log.path()).ok();
    let of_watch = context.history.audit_log().map(|path| AuditLog::new(Some(path)));
    let other = of_watch.filter(|it| real(it) != real(&context.audit));
    [context.audit.clone()].into_iter().chain(other).collect()
}

pub(super) fn read(context: &Context, query: &Query) -> Timeline {
    let mut timeline = context.history.read();
    audit_logs(context).iter().for_each(|log| log.add_to(&mut timeline));
    timeline.select(query)
}

pub(super) fn document(timeline: &Timeline) -> Document<Body<'_>> {
    Document::about(None, Body { events: &timeline.events }).unchecked(&timeline.unchecked)
}

pub(super) fn text(context: &Context, timeline: &Timeline) -> Text {
    let mut lines = Vec::new();
    for (at, event) in timeline.events.iter().enumerate() {
        lines.push(line(context, event));
        // The findings of one look share a snapshot, which is named after the last of them.
        let is_last =
            timeline.events.get(at + 1).is_none_or(|next| next.snapshot != event.snapshot);
        if let Some(path) = event.snapshot.as_deref().filter(|_| is_last) {
            let replay = shell_words(&["opsctl", "doctor", "--from", path]);
            lines.push(Text::from(format!("see `{replay}`")).indented(SUMMARY_COLUMN));
        }
    }
    if lines.is_empty() {
        lines.push("nothing has happened".into());
    }
    lines.extend(timeline.unchecked.iter().map(|it| findings::unchecked_line(context, it)));
    Text::lines(lines)
}

const SUMMARY_COLUMN: usize = "2026-01-02 03:04:05  executor-died  ".len();

pub(super) fn line(context: &Context, event: &Event) -> Text {
    let colour = match (event.kind, event.severity) {
        (EventKind::Finding, Some(Severity::Critical)) | (EventKind::ExecutorDied, _) => {
            Some(Color::Red)
        }
        (EventKind::Finding, Some(Severity::Warning)) | (EventKind::Warning, _) => {
            Some(Color::Yellow)
        }
        (EventKind::Cleared | EventKind::Repair, _) => Some(Color::Green),
        (EventKind::Gap, _) => Some(Color::Magenta),
        _ => None,
    };
    let kind = format!("{:<13}", event.kind);
    let kind =
        colour.map_or_else(|| Text::from(&kind), |colour| context.console.paint(&kind, colour));
    let time = event
        .time
        .to_zoned_datetime(TimeZone::system())
        .strftime("%Y-%m-%d %H:%M:%S  ")
        .to_string();
    Text::from(time) + kind + "  " + event.sentence()
}
