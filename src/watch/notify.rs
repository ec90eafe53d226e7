//! Gives each notice to the operator's command, one at a time and at most once.

use std::time::Duration;

use super::Watch;
use super::incidents::Notice;
use crate::model::text::printable_json;
use crate::model::{Event, EventKind};
use crate::os;

const OUTBOX_LIMIT: usize = 500;

pub struct Notifier {
    /// A line for the system's shell. No text of a notice ever becomes part of it.
    pub command: String,
    pub timeout: Duration,
}

pub(super) fn post(watch: &Watch, notices: Vec<Notice>) {
    let recorder = &watch.recorder;
    for notice in notices.into_iter().filter(|_| watch.config.notifier.is_some()) {
        if recorder.state.borrow().outbox.len() < OUTBOX_LIMIT {
            recorder.state.borrow_mut().outbox.push_back(notice);
            recorder.has_notice.notify_one();
        } else {
            record_loss(watch, &notice, "too many notices are waiting");
        }
    }
}

pub(super) async fn run(watch: &Watch<'_>) {
    let recorder = &watch.recorder;
    let Some(Notifier { command, timeout }) = &watch.config.notifier else {
        return recorder.state.borrow_mut().outbox.clear();
    };
    let next = async || loop {
        if let Some(notice) = recorder.state.borrow_mut().outbox.pop_front() {
            return notice;
        }
        recorder.has_notice.notified().await;
    };
    while let Some(notice) = watch.unless_stopping(next()).await {
        recorder.flush();
        let json = serde_json::to_string(&notice).unwrap_or_default();
        let (input, command, timeout) =
            (format!("{}\n", printable_json(&json)), os::shell(command), *timeout);
        if let Err(error) =
            os::blocking_io(move || os::run_with_limit(command, input.into(), timeout)).await
        {
            record_loss(watch, &notice, &crate::model::redact_text(&error.to_string()));
        }
    }
}

fn record_loss(watch: &Watch, notice: &Notice, why: &str) {
    let summary =
        format!("--notify has failed on incident {} ({}): {why}", notice.id, notice.summary);
    watch.recorder.record(Event::now(EventKind::Warning, summary));
}
