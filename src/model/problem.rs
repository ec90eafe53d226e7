//! Errors for people, and the list of what a report could not check.
//!
//! Public format: `error` and `unchecked` in every JSON document. Snapshots store them too.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What failed, and what to try next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub message: String,
    pub hint: String,
}

impl Problem {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { message: message.into(), hint: hint.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Something that a report has not checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unchecked {
    pub what: String,
    pub reason: String,
    /// `false` for what opsctl never checks, such as another driver's tasks. Such an entry leaves
    /// the report complete.
    pub in_scope: bool,
}

impl Unchecked {
    /// Something that should have been checked.
    pub fn gap(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { what: what.into(), reason: reason.into(), in_scope: true }
    }

    /// Something that opsctl does not set out to check.
    pub fn note(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { in_scope: false, ..Self::gap(what, reason) }
    }
}
