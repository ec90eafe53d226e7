//! Adds local files and variables to a job's text, because Nomad's server cannot read them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use hcl::edit::expr::FuncCall;

use super::span;
use super::value::Value;

/// The calls that read a file, by their offsets.
#[derive(Default)]
pub(super) struct Reads(BTreeMap<usize, Read>);

struct Read {
    call: Range<usize>,
    argument: Range<usize>,
    /// By path: a call in a loop can read many.
    results: BTreeMap<String, Value>,
}

impl Reads {
    pub(super) fn record(&mut self, call: &FuncCall, path: &Value, result: &Value) {
        let (Some(argument), Ok(path)) = (call.args.get(0), path.to_text()) else { return };
        let read = Read { call: span(call), argument: span(argument), results: BTreeMap::new() };
        self.0.entry(read.call.start).or_insert(read).results.insert(path, result.clone());
    }
}

/// Rewrites `file(PATH)` as `({"path" = "content"}[PATH])`, keeping every line in its place.
pub(super) fn inline_files(text: &str, reads: &Reads) -> String {
    let mut edits = Vec::new();
    for read in reads.0.values() {
        let table = literal(&Value::Map(read.results.clone()));
        edits.push((read.call.start..read.argument.start, format!("({table}["), ""));
        edits.push((read.argument.end..read.call.end, "]".to_owned(), ")"));
    }
    edits.sort_by_key(|(range, ..)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, before, after) in edits {
        let line_ends = text.get(range.clone()).unwrap_or_default().matches('\n');
        result.extend([text.get(done..range.start).unwrap_or_default(), &before]);
        result.extend(line_ends.chain([after]));
        done = range.end;
    }
    result + text.get(done..).unwrap_or_default()
}

pub(super) fn variable_file(values: &BTreeMap<String, Value>) -> String {
    values.iter().map(|(name, value)| format!("{name} = {}\n", literal(value))).collect()
}

/// HCL for a value, on one line.
fn literal(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => value.to_json().to_string(),
        Value::Text(text) => string(text),
        Value::List(items) | Value::Set(items) => {
            format!("[{}]", items.iter().map(literal).collect::<Vec<_>>().join(", "))
        }
        Value::Map(members) => {
            let members = members.iter().map(|(k, v)| format!("{} = {}", string(k), literal(v)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
    }
}

/// The `hcl` crate's formatter is not used: it can leave a `$${` as it is, which then reads as `${`.
fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        // Escaped as code points, `$` and `%` cannot start an interpolation.
        if c.is_control() || "\"\\$%".contains(c) {
            let _ = write!(quoted, "\\u{:04x}", u32::from(c));
        } else {
            quoted.push(c);
        }
    }
    quoted + "\""
}
