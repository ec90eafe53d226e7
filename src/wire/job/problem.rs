//! What is wrong with a job, and where.

use std::fmt;

use serde::Serialize;

/// Public format: `diagnostics[].level` in the JSON of `job run` and `job validate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The job is refused.
    Error,
    /// The job runs without the setting.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct JobProblem {
    pub level: Level,
    /// The path of the value, such as `/TaskGroups/0/Count`. The last component may not exist.
    pub path: String,
    /// The same for people, such as `group "web", task "server"`. Empty for the job itself.
    pub place: String,
    pub message: String,
}

impl fmt::Display for JobProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}

/// A job with at least one error. Displays its errors, one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", lines(self.errors()))]
pub(crate) struct Rejected {
    /// The errors and the warnings.
    pub problems: Vec<JobProblem>,
}

impl Rejected {
    pub(crate) fn errors(&self) -> impl Iterator<Item = &JobProblem> {
        self.problems.iter().filter(|problem| problem.level == Level::Error)
    }
}

pub(crate) fn lines(problems: impl IntoIterator<Item: ToString>) -> String {
    problems.into_iter().map(|problem| problem.to_string()).collect::<Vec<_>>().join("\n")
}
