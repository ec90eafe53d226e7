//! What Nomad's own log says of the end of an executor.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex_lite::Regex;
use serde::Deserialize;

use crate::model::text::shorten;
use crate::model::{AllocId, ExitStatus, Pid, redact_text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutorLine {
    pub time: Timestamp,
    pub alloc: AllocId,
    pub task: String,
    pub event: ExecutorEvent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExecutorEvent {
    Exited(Pid, Option<ExitStatus>),
    /// The first line of a panic. Only from 1.11 or so is it logged above the debug level.
    Panicked(String),
}

/// A line as `log_json` writes it.
#[derive(Deserialize)]
struct Fields {
    #[serde(rename = "@timestamp")]
    time: Timestamp,
    #[serde(rename = "@module")]
    module: String,
    #[serde(rename = "@message")]
    message: String,
    alloc_id: AllocId,
    task_name: String,
    /// Older releases call it `pid`, and make it a number.
    #[serde(default, alias = "pid")]
    id: serde_json::Value,
    #[serde(default)]
    error: String,
}

/// `None`: the line is about something else.
pub fn parse(line: &str) -> Option<ExecutorLine> {
    let line = Some(line.trim()).filter(|it| it.contains(".executor"))?;
    let fields =
        if line.starts_with('{') { serde_json::from_str(line).ok()? } else { fields(line)? };
    let Fields { time, module, message, alloc_id: alloc, task_name: task, id, error } = fields;
    let (_, below) = module.strip_prefix("client.driver_mgr.")?.split_once(".executor")?;
    let is_panic = ["panic: ", "fatal error: ", "SIG"].iter().any(|it| message.starts_with(it));
    let event = match (below, &*message) {
        ("", "plugin process exited") => {
            ExecutorEvent::Exited(id.to_string().trim_matches('"').parse().ok()?, status(&error))
        }
        // What the executor prints is logged under its program's name.
        _ if is_panic && below.starts_with('.') => {
            ExecutorEvent::Panicked(shorten(&redact_text(&message), 200).into_owned())
        }
        _ => return None,
    };
    Some(ExecutorLine { time, alloc, task, event })
}

fn fields(line: &str) -> Option<Fields> {
    static PATTERNS: LazyLock<Option<(Regex, Regex)>> = LazyLock::new(|| {
        let line = Regex::new(r"^(\S+) \[\w+\] +(\S+): (.*): (alloc_id=.*)$").ok()?;
        Some((line, Regex::new(r#"(\w+)=("(?:[^"\\]|\\.)*"|\S*)"#).ok()?))
    });
    let (whole, pair) = PATTERNS.as_ref()?;
    let (_, [time, module, message, pairs]) = whole.captures(line)?.extract();
    let mut object =
        serde_json::json!({"@timestamp": time, "@module": module, "@message": message});
    for (_, [key, value]) in pair.captures_iter(pairs).map(|it| it.extract()) {
        object[key] = serde_json::from_str::<String>(value).unwrap_or(value.to_owned()).into();
    }
    serde_json::from_value(object).ok()
}

/// Go names a signal by its description.
fn status(error: &str) -> Option<ExitStatus> {
    const SIGNALS: [&str; 15] = [
        "hangup",
        "interrupt",
        "quit",
        "illegal instruction",
        "trace/breakpoint trap",
        "aborted",
        "bus error",
        "floating point exception",
        "killed",
        "user defined signal 1",
        "segmentation fault",
        "user defined signal 2",
        "broken pipe",
        "alarm clock",
        "terminated",
    ];
    match error.strip_prefix("signal: ").map(|it| it.trim_end_matches(" (core dumped)")) {
        Some(name) => (1..).zip(SIGNALS).find(|it| it.1 == name).map(|it| ExitStatus::Signal(it.0)),
        None => error.strip_prefix("exit status ")?.parse().ok().map(ExitStatus::Code),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str =
        "  2026-01-02T03:04:05.678+0100 [ERROR] client.driver_mgr.raw_exec.executor";

    #[test]
    fn exits_and_panics_are_read_as_each_release_writes_them() {
        let event = |rest: &str| parse(&format!("{START}{rest}")).map(|it| (it.task, it.event));
        let exited = |pid, status| ExecutorEvent::Exited(Pid(pid), Some(status));
        assert_eq!(
            event(
                r#": plugin process exited: alloc_id=a driver=raw_exec task_name=t path=/n pid=7 error="signal: killed""#
            ),
            Some(("t".into(), exited(7, ExitStatus::KILLED)))
        );
        assert_eq!(
            event(
                r#": plugin process exited: alloc_id=a task_name="a b" id=8 error="exit status 2""#
            ),
            Some(("a b".into(), exited(8, ExitStatus::Code(2))))
        );
        assert_eq!(
            event(
                ".nomad.exe: fatal error: stack overflow: alloc_id=a driver=raw_exec task_name=t"
            ),
            Some(("t".into(), ExecutorEvent::Panicked("fatal error: stack overflow".into())))
        );
        assert_eq!(event(".nomad: goroutine 1 [running]:: alloc_id=a task_name=t"), None);

        let json = r#"{"@message":"plugin process exited","@module":"client.driver_mgr.exec.executor",
            "@timestamp":"2026-01-02T03:04:05Z","alloc_id":"a","task_name":"t","pid":9,"error":"signal: terminated"}"#;
        assert_eq!(parse(json).unwrap().event, exited(9, ExitStatus::Signal(15)));
    }

    #[test]
    fn a_task_cannot_forge_a_line_through_its_own_message() {
        let own = "2026-01-02T03:04:05Z [INFO]  client.alloc_runner.task_runner: Task event: msg=";
        assert_eq!(parse(&format!("{own}{START}.nomad: panic: x: alloc_id=a task_name=t")), None);
    }
}
