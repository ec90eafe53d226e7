//! A job as its agent holds it, in lines for people.

use std::time::Duration;

use opsctl::model::redact_text;
use opsctl::model::text::span;
use serde_json::Value;

/// The ends of the names of settings that Nomad gives in nanoseconds.
const DURATIONS: [&str; 9] = [
    "Deadline",
    "Delay",
    "Duration",
    "Grace",
    "HealthyTime",
    "Interval",
    "Splay",
    "Stagger",
    "Timeout",
];
/// The job's own text, in which zero and false mean something, and no name is Nomad's.
const VERBATIM: [&str; 3] = ["Config", "Env", "Meta"];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SpecLine {
    pub depth: usize,
    pub name: String,
    /// Empty if the value is in the lines that follow.
    pub value: String,
}

/// Leaves out what is not set, which is most of it. It masks secrets, since screens get shared.
pub(super) fn lines(job: &Value) -> Vec<SpecLine> {
    members(job, 0, false)
}

fn members(object: &Value, depth: usize, is_verbatim: bool) -> Vec<SpecLine> {
    let mut members: Vec<_> = object.as_object().into_iter().flatten().collect();
    // An object's own settings stay next to its name, above the long lists.
    members.sort_by_key(|(name, value)| {
        (value.is_object() || value.is_array(), !matches!(name.as_str(), "ID" | "Name"))
    });
    let is_bookkeeping =
        |name: &str| !is_verbatim && (name.ends_with("Index") || name == "SubmitTime");
    let members = members.into_iter().filter(|(name, _)| !is_bookkeeping(name));
    members.flat_map(|(name, value)| setting(name, value, depth, is_verbatim)).collect()
}

fn setting(name: &str, value: &Value, depth: usize, is_verbatim: bool) -> Vec<SpecLine> {
    let line = |value: String| SpecLine { depth, name: name.to_owned(), value };
    let block = |body: Vec<SpecLine>| {
        let heading = (!body.is_empty()).then(|| line(String::new()));
        heading.into_iter().chain(body).collect()
    };
    let is_zero = [Value::from(0), false.into(), "".into()].contains(value);
    match value {
        Value::Null => Vec::new(),
        _ if is_zero && !is_verbatim && !matches!(name, "Count" | "Attempts" | "Version") => {
            Vec::new()
        }
        Value::Object(_) => {
            block(members(value, depth + 1, is_verbatim || VERBATIM.contains(&name)))
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            items.iter().flat_map(|item| setting(name, item, depth, is_verbatim)).collect()
        }
        Value::Array(items) => {
            let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            let mut words: Vec<_> = items.iter().map(text).collect();
            opsctl::model::redact(&mut words);
            vec![line(masked(name, &opsctl::model::text::shell_words(&words)))]
        }
        Value::String(text) if text.contains('\n') => {
            let text = masked(name, text);
            let part =
                |it: &str| SpecLine { depth: depth + 1, name: String::new(), value: it.to_owned() };
            block(text.lines().map(part).collect())
        }
        Value::String(text) => vec![line(masked(name, text))],
        _ => match value.as_u64().map(Duration::from_nanos) {
            Some(time) if !is_verbatim && DURATIONS.iter().any(|it| name.ends_with(it)) => {
                vec![line(if time.subsec_nanos() == 0 { span(time) } else { format!("{time:?}") })]
            }
            _ => vec![line(masked(name, &value.to_string()))],
        },
    }
}

/// The whole value if its name says that it is secret, and otherwise what looks like a secret in it.
fn masked(name: &str, value: &str) -> String {
    let probe = redact_text(&format!("{name}=x"));
    match probe.strip_prefix(&format!("{name}=")) {
        Some("x") | None => redact_text(value),
        Some(mask) => mask.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spec_shows_what_is_set_and_no_secret() {
        let task = json!({
            "Name": "db", "KillTimeout": 5_000_000_000u64, "Leader": false, "Vault": null,
            "Env": {"DB_PASSWORD": "two words", "RETRY_Delay": 0},
            "Config": {"args": ["--token", "hunter2", "a b"]},
            "Templates": [{"EmbeddedTmpl": "port = 1\nsecret = hunter2\n"}],
        });
        let job =
            json!({"Affinities": [], "Count": 0, "ID": "shop", "ModifyIndex": 7, "Tasks": [task]});
        let text = |it: SpecLine| format!("{}{} {}", ".".repeat(it.depth), it.name, it.value);
        let shown: Vec<_> = lines(&job).into_iter().map(text).collect();
        let expected = "ID shop|Count 0|Tasks |.Name db|.KillTimeout 5s|.Config |\
            ..args --token [redacted] 'a b'|.Env |..DB_PASSWORD [redacted]|..RETRY_Delay 0|\
            .Templates |..EmbeddedTmpl |... port = 1|... secret = [redacted]";
        assert_eq!(shown.join("|"), expected);
    }
}
