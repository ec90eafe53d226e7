//! The results of an allocation's checks.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::lenient::{nonempty, set_time};
use crate::model::text::shorten;
use crate::model::{CheckResult, CheckStatus, redact_text};

/// By the checks' ids.
#[derive(Deserialize)]
pub struct Results(Option<BTreeMap<String, Result>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Result {
    mode: String,
    status: CheckStatus,
    status_code: u16,
    output: String,
    timestamp: i64,
    task: Option<String>,
    service: Option<String>,
    check: String,
}

impl From<Results> for Vec<CheckResult> {
    fn from(Results(results): Results) -> Self {
        let result = |wire: Result| CheckResult {
            service: wire.service.unwrap_or_default(),
            name: wire.check,
            task: nonempty(wire.task),
            status: wire.status,
            status_code: Some(wire.status_code).filter(|code| *code > 0),
            // It is the task's own text, and goes into snapshots and notices.
            output: match wire.status {
                CheckStatus::Success | CheckStatus::Pending => String::new(),
                _ => redact_text(&shorten(wire.output.trim_start_matches("nomad: "), 1000)),
            },
            is_optional: wire.mode == "readiness",
            time: set_time(Timestamp::from_second(wire.timestamp).ok()),
        };
        let mut all: Self =
            results.into_iter().flat_map(BTreeMap::into_values).map(result).collect();
        all.sort_by(|one, other| (&one.service, &one.name).cmp(&(&other.service, &other.name)));
        all
    }
}
