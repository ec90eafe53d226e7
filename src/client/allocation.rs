//! Finding one allocation, acting on it, and reading its logs.

use std::time::Duration;

use serde_json::json;

use super::{Client, ClientError, Method, Request};
use crate::model::job::LogPolicy;
use crate::model::{AllocId, Allocation, CheckResult, Signal};
use crate::wire;

/// Nomad sends no header until a followed log has something in it.
pub(super) const FOR_EVER: Duration = Duration::from_hours(24 * 365);

/// One of a task's two logs.
#[derive(Clone, Copy, Debug)]
pub struct Log<'a> {
    pub allocation: &'a AllocId,
    pub task: &'a str,
    pub stderr: bool,
}

impl Log<'_> {
    /// `stdout` or `stderr`.
    pub fn stream(self) -> &'static str {
        if self.stderr { "stderr" } else { "stdout" }
    }
}

impl Client {
    /// On any node and in any namespace. Their tasks' definitions are missing.
    pub(crate) async fn allocations_by_prefix(
        &self,
        prefix: &str,
    ) -> Result<Vec<Allocation>, ClientError> {
        // Nomad takes only whole bytes of an id, and no more than its first part is needed.
        let head = prefix.split('-').next().unwrap_or_default();
        let even = head.get(..head.len().min(8) & !1).unwrap_or_default();
        let request = self.get(&["allocations"]).query("namespace", "*").query("prefix", even);
        let listed = request.pages::<wire::allocation::Allocation>().await?;
        let listed = listed.into_iter().map(Allocation::from);
        Ok(listed.filter(|found| found.id.as_str().starts_with(prefix)).collect())
    }

    /// With the log settings of one of its tasks.
    pub(crate) async fn allocation_with_logs(
        &self,
        id: &AllocId,
        task: &str,
    ) -> Result<(Allocation, Option<LogPolicy>), ClientError> {
        let found: wire::allocation::Allocation =
            self.get(&["allocation", id.as_str()]).json().await?;
        let logs = found.log_policy(task);
        Ok((found.into(), logs))
    }

    /// Those that the agent runs itself, and not Consul's.
    pub(crate) async fn checks(&self, id: &AllocId) -> Result<Vec<CheckResult>, ClientError> {
        let request = self.get(&["client", "allocation", id.as_str(), "checks"]);
        Ok(request.json::<wire::check::Results>().await?.into())
    }

    /// Returns before its tasks have ended. The scheduler places a replacement.
    pub(crate) async fn stop_allocation(&self, id: &AllocId) -> Result<(), ClientError> {
        self.request(Method::PUT, &["allocation", id.as_str(), "stop"]).bytes().await.map(drop)
    }

    /// One task, or all that run. Nomad answers only once they have ended, hence `patience`.
    pub(crate) async fn restart_tasks(
        &self,
        id: &AllocId,
        task: Option<&str>,
        patience: Duration,
    ) -> Result<(), ClientError> {
        let request = self.request(Method::PUT, &["client", "allocation", id.as_str(), "restart"]);
        let body = json!({"TaskName": task.unwrap_or_default()});
        request.body(&body).patient(patience).bytes().await.map(drop)
    }

    pub(crate) async fn signal_task(
        &self,
        id: &AllocId,
        task: &str,
        signal: Signal,
    ) -> Result<(), ClientError> {
        let request = self.request(Method::PUT, &["client", "allocation", id.as_str(), "signal"]);
        request.body(&json!({"Task": task, "Signal": signal})).bytes().await.map(drop)
    }

    /// The log from its start, or from `last` bytes before its end.
    pub async fn log_stream(
        &self,
        log: Log<'_>,
        last: Option<usize>,
        follow: bool,
    ) -> Result<reqwest::Response, ClientError> {
        let request = self.log(log, last).query("follow", &follow.to_string());
        request.patient(if follow { FOR_EVER } else { Duration::ZERO }).stream().await
    }

    /// The last `limit` bytes.
    pub(crate) async fn log_end(&self, log: Log<'_>, limit: usize) -> Result<Vec<u8>, ClientError> {
        self.log(log, Some(limit)).bytes().await
    }

    /// The last `lines` lines, or as much of them as fits in `limit` bytes.
    pub async fn log_tail(
        &self,
        log: Log<'_>,
        lines: usize,
        limit: usize,
    ) -> Result<Vec<u8>, ClientError> {
        let mut window = lines.saturating_mul(256).clamp(1, limit);
        loop {
            let mut tail = self.log(log, Some(window)).bytes().await?;
            match start_of_last(lines, &tail) {
                Some(start) => return Ok(tail.split_off(start)),
                None if tail.len() < window || window == limit => return Ok(tail),
                None => window = window.saturating_mul(8).min(limit),
            }
        }
    }

    fn log(&self, log: Log<'_>, last: Option<usize>) -> Request<'_> {
        self.get(&["client", "fs", "logs", log.allocation.as_str()])
            .query("task", log.task)
            .query("type", log.stream())
            .query("origin", if last.is_some() { "end" } else { "start" })
            .query("offset", &last.unwrap_or(0).to_string())
            .query("plain", "true")
    }
}

/// Where the last `lines` lines begin. `None` unless the line before them ends within `text`, which
/// shows that they are whole.
pub fn start_of_last(lines: usize, text: &[u8]) -> Option<usize> {
    let Some(skipped) = lines.checked_sub(1) else { return Some(text.len()) };
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    let mut ends = text.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n');
    ends.nth(skipped).map(|(at, _)| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_last_line_counts_as_one() {
        assert_eq!(start_of_last(1, b"a\nb\n"), Some(2));
        assert_eq!(start_of_last(1, b"a\nb"), Some(2));
        assert_eq!(start_of_last(2, b"a\nb\n"), None);
        assert_eq!(start_of_last(0, b"a\nb\n"), Some(4));
    }
}
