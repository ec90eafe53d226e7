//! Runs the `hcl` crate's parser, and explains its errors.

use hcl::edit::expr::Expression;
use hcl::edit::parser;
use hcl::edit::structure::Body;
use regex_lite::Regex;

use crate::jobspec::{Diagnostic, Source};
use crate::wire::job::{Level, quote};

/// The parser compares each key of a map with every key before it, so a file that is one huge map
/// would take minutes.
const MAX_KEYS: usize = 50_000;

/// Each costs a pass of the parser.
const MAX_REPEATED_KEYS: usize = 32;
const MAX_BYTES_PARSED_AGAIN: usize = 1 << 20;

/// A file's syntax, and the text that its spans refer to.
pub(super) struct Parsed {
    pub source: Source,
    pub body: Body,
    pub warnings: Vec<Diagnostic>,
}

pub(super) fn parse_file(source: &Source) -> Result<Parsed, Diagnostic> {
    let keys =
        check_key_count(&source.text).map_err(|why| source.diagnostic(Level::Error, None, why))?;
    let (mut source, mut warnings) = (source.clone(), Vec::new());
    loop {
        let cause = match parser::parse_body(&source.text) {
            Ok(body) => return Ok(Parsed { source, body, warnings }),
            Err(cause) => cause,
        };
        let (at, line) = (cause.location().offset(), cause.location().line());
        let Some(key) = repeated_key(&cause, &source.text) else {
            let hint =
                likely_cause(cause.line()).map(|hint| format!(" ({hint})")).unwrap_or_default();
            let message = format!("this is not valid HCL: {}{hint}", cause.message());
            return Err(source.error_on_line(line, message));
        };
        let name = key.trim_matches('"');
        let twice = format!("this map has the key {} twice", quote(name));
        let repeats = warnings.len() + 1;
        let is_costly = repeats * keys > MAX_KEYS
            || warnings.len() * source.text.len() > MAX_BYTES_PARSED_AGAIN;
        if repeats > MAX_REPEATED_KEYS || is_costly {
            return Err(source.error_on_line(line, format!("{twice}; remove one")));
        }
        warnings.push(source.diagnostic(
            Level::Warning,
            Some(at),
            format!("{twice}; the last counts"),
        ));
        // Nomad allows that, but the parser does not. To it, `("a")` and `(("a"))` are different keys.
        let unlike = format!("{}\"{name}\"{}", "(".repeat(repeats), ")".repeat(repeats));
        source = source.replacing(at..at + key.len(), &unlike);
    }
}

/// The key as it is written, if it is a plain word or string.
fn repeated_key<'a>(cause: &parser::Error, text: &'a str) -> Option<&'a str> {
    let rest = text.get(cause.location().offset()..)?;
    let key =
        Regex::new(r#"^("[^"\\\n]*"|[A-Za-z_][\w-]*)\s*[=:]"#).ok()?.captures(rest)?.get(1)?;
    cause.message().contains("redefined object key").then_some(key.as_str())
}

pub(super) fn parse_expression(text: &str) -> Result<Expression, String> {
    check_key_count(text)?;
    parser::parse_expr(text).map_err(|cause| format!("this is not valid HCL: {}", cause.message()))
}

/// Counts the characters that can follow a key, which needs no parsing and misses none.
fn check_key_count(text: &str) -> Result<usize, String> {
    if let count @ ..=MAX_KEYS = text.matches(['=', ':']).count() {
        return Ok(count);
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
