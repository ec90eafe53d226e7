//! `opsctl doctor --bundle`

use std::path::Path;

use opsctl::history::Query;
use opsctl::model::Problem;
use opsctl::os;
use opsctl::survey::bundle::{Bundle, WARNING};

use super::{Examination, Format, document, render};
use crate::commands::{Context, Text, history};

const EVENT_LIMIT: usize = 5000;

/// Returns the text that lists what it holds.
pub(super) fn write(path: &Path, context: &Context, found: &Examination) -> Result<Text, Problem> {
    let (context, report) = (&context.without_colour(), &found.report);
    let settings = context.connection.target().map_err(|it| it.problem)?.settings;
    let password = settings.http_auth.and_then(|it| Some(it.split_once(':')?.1.to_owned()));
    // A short one would be found in every other word.
    let secrets = settings.token.into_iter().chain(password).filter(|it| it.len() >= 8);
    let mut bundle = Bundle::of(report, secrets.collect());

    let text = render(Format::Text, context, found).with_empty_line();
    bundle.add_text("report.txt", "what `doctor` has printed", text.as_str());
    bundle.add_json("report.json", "the same, as --json prints it", &document(found));
    let mut timeline = history::read(context, &Query::default());
    timeline.events.drain(..timeline.events.len().saturating_sub(EVENT_LIMIT));
    let text = history::text(context, &timeline).with_empty_line();
    bundle.add_text("history.txt", "the latest events, as `history` prints them", text.as_str());
    bundle.add_json(
        "history.json",
        "the same, as --json prints them",
        &history::document(&timeline),
    );
    for (name, log) in
        ["audit.jsonl", "audit-of-watch.jsonl"].iter().zip(history::audit_logs(context))
    {
        bundle.add_audit_log(name, log.path());
    }
    let versions = [
        format!("opsctl {}", env!("CARGO_PKG_VERSION")),
        report.agent.to_string(),
        os::system_version(),
    ];
    bundle.add_text(
        "versions.txt",
        "of opsctl, the agent and the system",
        Text::lines(versions).with_empty_line().as_str(),
    );

    bundle.write(path)?;
    let contents = Text::lines(bundle.contents()).indented(2);
    Ok(Text::lines([
        format!("wrote {}, which only you can read:", path.display()).into(),
        contents,
        WARNING.into(),
    ]))
}
