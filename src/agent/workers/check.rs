//! Runs one check again and again, and reports each change of its status.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::probe::{Answer, Prober, Target};
use crate::agent::handle::Handle;
use crate::agent::reconcile::{Report, Request};
use crate::agent::state::CheckKey;
use crate::model::CheckStatus;
use crate::model::job::Check;

/// The latest answer to each check. It can quote the task, so it is never saved.
#[derive(Clone, Default)]
pub(in crate::agent) struct Results(Arc<Mutex<BTreeMap<CheckKey, (Timestamp, Answer)>>>);

impl Results {
    pub(in crate::agent) fn get(&self, key: &CheckKey) -> Option<(Timestamp, Answer)> {
        self.all().get(key).cloned()
    }

    pub(super) fn retain(&self, is_wanted: impl Fn(&CheckKey) -> bool) {
        self.all().retain(|key, _| is_wanted(key));
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<CheckKey, (Timestamp, Answer)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) async fn run(handle: Handle, prober: Prober, key: CheckKey) {
    let Some((check, target)) = Target::of(&handle, &key) else { return };
    let (began, mut streak, mut reported) = (Instant::now(), Streak::default(), None);
    loop {
        let start = Instant::now();
        let answer = prober.probe(&handle, &target, check.timeout).await;
        let status = streak.add(&check, answer.status, start - began);
        // A report is refused while the state cannot be saved, and is then made again.
        let latest = status.map(|status| (status, answer.summary.clone()));
        if latest.is_some() && latest != reported {
            let report = Report::Check(key.clone(), answer.status, answer.summary.clone());
            if handle.submit(Request::Report(report)).await.is_ok() {
                reported = latest;
            }
        }
        handle.checks.all().insert(key.clone(), (Timestamp::now(), answer));
        if check.restart.is_some_and(|it| streak.counted_failures >= it.limit) {
            let _ = handle.submit(Request::Report(Report::Unhealthy(key.clone()))).await;
        }
        sleep(check.interval.saturating_sub(start.elapsed())).await;
    }
}

/// The latest answers that agree.
#[derive(Default)]
struct Streak {
    status: CheckStatus,
    length: u32,
    /// Those in a row that count for `check_restart`.
    counted_failures: u32,
}

impl Streak {
    /// Returns the check's status, unless too few answers agree on it yet.
    fn add(&mut self, check: &Check, status: CheckStatus, age: Duration) -> Option<CheckStatus> {
        self.length = if status == self.status { self.length.saturating_add(1) } else { 1 };
        self.status = status;
        let needed = match status {
            CheckStatus::Success => check.successes_to_pass,
            CheckStatus::Failure => check.failures_to_fail,
            CheckStatus::Warning | CheckStatus::Pending => 1,
        };
        let settled = (self.length >= needed).then_some(status);
        let counts = check.restart.is_some_and(|restart| {
            age >= restart.grace
                && match settled {
                    Some(CheckStatus::Failure) => true,
                    Some(CheckStatus::Warning) => !restart.ignores_warnings,
                    _ => false,
                }
        });
        self.counted_failures = if counts { self.counted_failures.saturating_add(1) } else { 0 };
        settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::CheckStatus::{Failure, Success, Warning};
    use crate::model::job::{CheckRestart, OnUpdate, Probe};

    #[test]
    fn only_settled_failures_in_a_row_after_the_grace_count_for_a_restart() {
        let second = Duration::from_secs(1);
        let check = Check {
            name: String::new(),
            probe: Probe::Tcp,
            task: None,
            port: None,
            interval: second,
            timeout: second,
            on_update: OnUpdate::RequireHealthy,
            successes_to_pass: 1,
            failures_to_fail: 2,
            restart: Some(CheckRestart { limit: 9, grace: 2 * second, ignores_warnings: true }),
        };
        let (mut streak, mut age) = (Streak::default(), 0..);
        let answers = [Failure, Failure, Failure, Failure, Warning, Failure, Success].map(|it| {
            (streak.add(&check, it, second * age.next().unwrap()), streak.counted_failures)
        });
        let [failed, warned, passed] = [Failure, Warning, Success].map(Some);
        assert_eq!(
            answers,
            [(None, 0), (failed, 0), (failed, 1), (failed, 2), (warned, 0), (None, 0), (passed, 0)]
        );
    }
}
