//! Runs the `hcl` crate's parser, and explains its errors.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use hcl::edit::expr::Expression;
use hcl::edit::parser;
use hcl::edit::structure::Body;

use crate::jobspec::{Diagnostic, Source};
use crate::wire::job::Level;

/// The parser compares each key of a map with every key before it. With at most this many keys it
/// is always quick, so it gets no time limit, which a busy machine could exceed.
const FEW_KEYS: usize = 5000;
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// As the main thread has. The parser's limit on nesting assumes it.
const STACK_BYTES: usize = 8 << 20;

pub(super) fn parse_file(source: &Source) -> Result<Body, Diagnostic> {
    let parsed = within_time_limit(&source.text, parser::parse_body);
    parsed.map_err(|why| source.diagnostic(Level::Error, None, why))?.map_err(|cause| {
        let hint = likely_cause(cause.line()).map(|hint| format!(" ({hint})")).unwrap_or_default();
        let message = format!("this is not valid HCL: {}{hint}", cause.message());
        source.error_on_line(cause.location().line(), message)
    })
}

pub(super) fn parse_expression(text: &str) -> Result<Expression, String> {
    within_time_limit(text, parser::parse_expr)?
        .map_err(|cause| format!("this is not valid HCL: {}", cause.message()))
}

fn within_time_limit<T: Send + 'static>(text: &str, parse: fn(&str) -> T) -> Result<T, String> {
    // Each key is followed by one of these.
    if text.matches(['=', ':']).count() <= FEW_KEYS {
        return Ok(parse(text));
    }
    // The parser cannot be interrupted. If it is too slow, its thread ends with the command.
    let (text, (sender, receiver)) = (text.to_owned(), mpsc::channel());
    let parsing = thread::Builder::new().stack_size(STACK_BYTES);
    parsing
        .spawn(move || _ = sender.send(parse(&text)))
        .map_err(|error| format!("cannot start the parser: {error}"))?;
    receiver.recv_timeout(TIME_LIMIT).map_err(|_| {
        format!(
            "parsing took longer than the limit of {TIME_LIMIT:?}, probably because a map has more \
             than {FEW_KEYS} keys; put that map in a JSON file, and use jsondecode(file(...))"
        )
    })
}

/// The parser only says what it expected. That does not help if the cause is an invisible character.
fn likely_cause(line: &str) -> Option<String> {
    let is_odd = |c: &char| "\u{1b}\u{a0}\u{200b}\u{feff}\u{201c}\u{201d}".contains(*c);
    Some(if let Some(odd) = line.chars().find(is_odd) {
        format!("the line has the character U+{:04X}; retype it", u32::from(odd))
    } else if line.starts_with("```") {
        "remove the Markdown fence".to_owned()
    } else if line.trim_start().starts_with('{') {
        "if this is JSON, nothing may come before its first brace".to_owned()
    } else if line.contains("<<") && line.ends_with([' ', '\t']) {
        "remove the spaces at the end of the line".to_owned()
    } else if line.contains("${") {
        "write $${...} for a ${...} that is meant for a shell".to_owned()
    } else {
        return None;
    })
}
