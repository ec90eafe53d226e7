//! The latest result of a service's check, as an agent reports it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::text::shorten;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Success,
    /// A script has exited with 1. Nomad's API has no such status, and shows it as a failure.
    Warning,
    Failure,
    #[default]
    #[serde(other)]
    Pending,
}

impl CheckStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::Warning => "warning",
            Self::Failure => "failure",
            Self::Pending => "pending",
        }
    }
}

/// Stored format: part of a snapshot. Public format: `checks` in `alloc status --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CheckResult {
    pub service: String,
    pub name: String,
    pub task: Option<String>,
    pub status: CheckStatus,
    /// Set if an HTTP server has answered.
    pub status_code: Option<u16>,
    pub output: String,
    /// It has `on_update = "ignore"`, so the job's health does not depend on it.
    pub is_optional: bool,
    pub time: Option<Timestamp>,
}

impl CheckResult {
    /// `HTTP 500: no database`
    pub fn answer(&self) -> String {
        let code = self.status_code.map(|code| format!("HTTP {code}"));
        let said = self.output.lines().map(str::trim).find(|it| !it.is_empty());
        let said = said.map(|line| shorten(line, 200).into_owned());
        code.into_iter().chain(said).collect::<Vec<_>>().join(": ")
    }
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}: {}", self.name, self.service, self.status.as_str())?;
        match self.status {
            CheckStatus::Warning | CheckStatus::Failure => write!(f, " ({})", self.answer()),
            CheckStatus::Success | CheckStatus::Pending => Ok(()),
        }
    }
}
