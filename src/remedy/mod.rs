//! Repairs. Every one goes the same way: plan, confirm, record, act, verify.
//!
//! Planning is pure, and confirming is the caller's. [`Plan::apply`] does the rest.

mod audit;
mod plan;
mod reap;

use std::time::Duration;

pub use self::audit::AuditLog;
use self::plan::Work;
pub use self::plan::{Ending, Outcome, Plan, Refusal, RefusalKind, Touched};
pub use self::reap::{Reap, Selection};
use crate::diagnose::{Case, Report};
use crate::model::{Look, Problem, ProcessTree};
use crate::survey::Surveyor;

/// What the operator asks for.
#[derive(Clone, Debug)]
pub enum Action {
    Reap(Reap),
}

/// Told what an action is doing or waiting for now. The same line may come many times.
pub type Progress<'a> = &'a dyn Fn(&str);

impl Action {
    /// `report` must be of `look`.
    pub fn plan(&self, look: &Look, report: &Report) -> Result<Plan, Refusal> {
        let tree = ProcessTree::new(&look.processes);
        let case = Case::new(look, &tree, &report.attribution, Duration::ZERO);
        match self {
            Self::Reap(reap) => reap.plan(&case, report),
        }
    }

    /// The same action for its other targets, if it has any.
    pub fn without(mut self, target: &str) -> Option<Self> {
        let Self::Reap(Reap { selection: Selection::Findings(ids), .. }) = &mut self else {
            return None;
        };
        ids.retain(|id| id.as_str() != target);
        (!ids.is_empty()).then_some(self)
    }
}

impl Plan {
    /// Nothing happens unless it is on record first. The world may have changed since the plan
    /// was shown, so each action checks it again, and may do less, but never more.
    pub async fn apply(
        &self,
        surveyor: &mut Surveyor,
        audit: &AuditLog,
        progress: Progress<'_>,
    ) -> Result<Outcome, Problem> {
        if self.is_empty() {
            return Ok(Outcome::default());
        }
        let mut entry = audit.begin(self, progress).await?;
        let mut outcome = match &self.work {
            Work::Reap(victims) => reap::apply(victims, surveyor, progress).await,
        };
        if let Err(problem) = entry.end(&outcome) {
            outcome.notes.push(problem.message);
        }
        Ok(outcome)
    }
}
