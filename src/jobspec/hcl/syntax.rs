//! Runs the `hcl` crate's parser, and explains its errors.

use hcl::edit::expr::Expression;
use hcl::edit::parser;
use hcl::edit::structure::Body;

use crate::jobspec::{Diagnostic, Source};
use crate::wire::job::Level;

/// The parser compares each key of a map with every key before it, so a file that is one huge map
/// would take minutes.
const MAX_KEYS: usize = 50_000;

pub(super) fn parse_file(source: &Source) -> Result<Body, Diagnostic> {
    check_key_count(&source.text).map_err(|why| source.diagnostic(Level::Error, None, why))?;
    parser::parse_body(&source.text).map_err(|cause| {
        let hint = likely_cause(cause.line()).map(|hint| format!(" ({hint})")).unwrap_or_default();
        let message = format!("this is not valid HCL: {}{hint}", cause.message());
        source.error_on_line(cause.location().line(), message)
    })
}

pub(super) fn parse_expression(text: &str) -> Result<Expression, String> {
    check_key_count(text)?;
    parser::parse_expr(text).map_err(|cause| format!("this is not valid HCL: {}", cause.message()))
}

/// Counts the characters that can follow a key, which needs no parsing and misses none.
fn check_key_count(text: &str) -> Result<(), String> {
    if text.matches(['=', ':']).count() <= MAX_KEYS {
        return Ok(());
    }
    Err(format!(
        "this has more than the limit of {MAX_KEYS} keys, counting every `=` and `:`; move large \
         maps and texts to files, and use jsondecode(file(...)) or file(...)"
    ))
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
