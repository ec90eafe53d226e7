//! A job as JSON, as `nomad job inspect` and `nomad job run -output` print it.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Diagnostic, Inputs, Invalid, Offsets, Source, UncheckedJob};
use crate::wire::job::{Level, is_blank, quote};

/// Twice as deep as any real job. Finding lines costs one pass over the file for each level.
const MAX_DEPTH: usize = 32;

pub(super) fn read(source: &Source, inputs: &Inputs) -> Result<UncheckedJob, Invalid> {
    let whole_file = |level, message: &str| source.diagnostic(level, None, message.to_owned());
    if !inputs.flags.is_empty() || !inputs.files.is_empty() {
        let message = "a JSON job has no variables: leave out --var and --var-file";
        return Err(whole_file(Level::Error, message).into());
    }
    let Value::Object(mut outer) = parse(source)? else {
        return Err(whole_file(Level::Error, "a job must be one JSON object").into());
    };
    let mut offsets = Offsets::default();
    let root = source.text.trim();
    locate(source, root, "", 0, &mut offsets)?;

    let wrapper = outer.keys().find(|key| key.eq_ignore_ascii_case("Job")).cloned();
    let Some(json) = wrapper.and_then(|key| outer.remove(&key)) else {
        return Ok(UncheckedJob { json: Value::Object(outer), offsets, warnings: Vec::new() });
    };
    let beside = outer.iter().filter(|(_, value)| !is_blank(value)).take(10).map(|(key, _)| {
        let message = format!("{} is ignored: only \"Job\" is read", quote(key));
        source.diagnostic(Level::Warning, offsets.find(&format!("/{key}")), message)
    });
    let warnings = beside.collect();
    let inner = offsets.0.iter().filter_map(|(path, at)| Some((path.strip_prefix("/job")?, *at)));
    let offsets = Offsets(inner.map(|(path, at)| (path.to_owned(), at)).collect());
    Ok(UncheckedJob { json, offsets, warnings })
}

pub(super) fn parse(source: &Source) -> Result<Value, Diagnostic> {
    serde_json::from_str(&source.text).map_err(|cause| {
        let message = cause.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
        source.error_on_line(cause.line(), format!("this is not valid JSON: {message}"))
    })
}

/// Records where each value within `text` starts, and refuses a duplicate key.
fn locate(
    source: &Source,
    text: &str,
    path: &str,
    depth: usize,
    offsets: &mut Offsets,
) -> Result<(), Diagnostic> {
    let offset_of = |part: &str| part.as_ptr().addr() - source.text.as_ptr().addr();
    let error = |part, message| source.diagnostic(Level::Error, Some(offset_of(part)), message);
    if depth > MAX_DEPTH {
        return Err(error(text, format!("this nests deeper than the limit of {MAX_DEPTH}")));
    }
    // No real setting has so long a path, and every value below it would store a copy.
    if path.len() > 256 {
        return Ok(());
    }
    offsets.record(path, offset_of(text));
    let members = if text.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
        items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
    } else if text.starts_with('{') {
        serde_json::Deserializer::from_str(text).deserialize_map(Members).unwrap_or_default()
    } else {
        Vec::new()
    };
    let mut seen = BTreeSet::new();
    for (key, value) in &members {
        if !seen.insert(key) {
            return Err(error(value.get(), format!("{} is given twice", quote(key))));
        }
        locate(source, value.get(), &format!("{path}/{key}"), depth + 1, offsets)?;
    }
    Ok(())
}

/// Lists an object's members as they are written, repeated keys included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// The paths of the keys that a job was `sent` with and that Nomad has not `stored`.
///
/// Nomad silently drops a key that it does not know, whether it is misspelt or from a newer
/// release.
pub fn ignored_keys(sent: &Value, stored: &Value) -> Vec<String> {
    // Nomad moves these into the groups, or keeps them apart from the job.
    const MOVED: [&str; 4] = ["Migrate", "Reschedule", "Scaling", "ScalingPolicies"];
    let mut ignored = Vec::new();
    let mut pending = vec![(String::new(), sent, stored)];
    while let Some((path, sent, stored)) = pending.pop() {
        match (sent, stored) {
            (Value::Array(sent), Value::Array(stored)) => {
                let pairs = sent.iter().zip(stored).enumerate();
                pending.extend(pairs.map(|(index, (a, b))| (format!("{path}/{index}"), a, b)));
            }
            (Value::Object(sent), Value::Object(stored)) => {
                for (key, value) in sent.iter().filter(|(_, value)| !is_blank(value)) {
                    let any_case =
                        || stored.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
                    match stored.get_key_value(key).or_else(any_case) {
                        _ if MOVED.iter().any(|moved| moved.eq_ignore_ascii_case(key)) => {}
                        Some((_, kept)) => pending.push((format!("{path}/{key}"), value, kept)),
                        None => ignored.push(format!("{path}/{key}")),
                    }
                }
            }
            _ => {}
        }
    }
    ignored.sort();
    ignored
}
