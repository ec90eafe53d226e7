//! When and why an executor or a task has died.
//!
//! Stored format: part of a snapshot, and of `deaths.json` in the history.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AllocId, Pid, RunId, Signal, TaskEvent};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Death {
    pub alloc_id: AllocId,
    pub task: String,
    /// Set if it is the executor of this run that has died, and not the task.
    pub executor_of: Option<RunId>,
    pub time: Option<Timestamp>,
    pub cause: Cause,
}

/// What the host shows of a death. The default is that it shows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub status: Option<ExitStatus>,
    /// The kernel says that it has killed this process, or one of its task, for lack of memory.
    pub is_oom_kill: bool,
    /// The line with which Go's runtime gave up.
    pub panic: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Code(i32),
    Signal(i32),
}

impl ExitStatus {
    pub(crate) const KILLED: Self = Self::Signal(9);

    /// A shell exits with 128 and the number of the signal that has ended its child.
    pub(crate) fn suggests_kill(self) -> bool {
        matches!(self, Self::KILLED | Self::Code(137))
    }
}

impl std::fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(number) => match Signal::numbered(number) {
                Some(signal) => signal.fmt(f),
                None => write!(f, "signal {number}"),
            },
        }
    }
}

impl Cause {
    /// `None`: it is unknown.
    pub fn describe(&self) -> Option<String> {
        let why = match (&self.panic, self.is_oom_kill) {
            (_, true) => Some("an OOM kill (out of memory)".to_owned()),
            (Some(line), _) => Some(format!("a Go panic: {line}")),
            (None, false) => None,
        };
        match (self.status, why) {
            (Some(status), Some(why)) => Some(format!("{status}, after {why}")),
            (status, why) => why.or(status.map(|it| it.to_string())),
        }
    }
}

/// One entry of the kernel's log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OomKill {
    pub time: Timestamp,
    /// `None` outside the first PID namespace, where the kernel's number means another process.
    pub pid: Option<Pid>,
    pub name: String,
    pub cgroup: String,
}

impl OomKill {
    /// The log has a clock of its own, and an agent takes a moment to notice an exit.
    pub(crate) fn is_near(&self, time: Timestamp) -> bool {
        self.time.duration_since(time).unsigned_abs() < Duration::from_secs(3)
    }
}

impl TaskEvent {
    /// What is known of the exit that it reports. `kills` is called only if they could add to that.
    pub(crate) fn cause_with<'a>(
        &self,
        (alloc, task): (&AllocId, &str),
        kills: impl FnOnce() -> &'a [OomKill],
    ) -> Cause {
        let mut cause = self.cause.clone().unwrap_or_default();
        if !cause.is_oom_kill && cause.status.is_some_and(ExitStatus::suggests_kill) {
            let own = format!("{alloc}.{task}");
            let is_own = |name: &str| name.strip_suffix(".scope").unwrap_or(name) == own;
            cause.is_oom_kill =
                kills().iter().any(|it| it.is_near(self.time) && it.cgroup.split('/').any(is_own));
        }
        cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_kill_in_the_tasks_cgroup_at_that_time_explains_an_exit() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let cause = Some(Cause { status: Some(ExitStatus::Code(137)), ..Cause::default() });
        let event = TaskEvent { time: at(100), cause, ..TaskEvent::default() };
        let explains = |second, cgroup: &str| {
            let kills =
                [OomKill { time: at(second), pid: None, name: "".into(), cgroup: cgroup.into() }];
            event.cause_with((&"a1".into(), "web"), || &kills).is_oom_kill
        };
        assert!(
            explains(99, "/nomad/a1.web") && explains(100, "/nomad.slice/share.slice/a1.web.scope")
        );
        assert!(!explains(50, "/nomad/a1.web") && !explains(99, "/nomad/a1.web2"));
    }

    #[test]
    fn unknown_stays_unknown() {
        assert_eq!(Cause::default().describe(), None);
        let killed = Cause { status: Some(ExitStatus::KILLED), ..Cause::default() };
        assert_eq!(killed.describe().unwrap(), "SIGKILL");
    }
}
