//! What may be reaped with no person to confirm it. It is always a part of what `reap --all` ends.

use std::time::Duration;

use super::{Reap, Selection, choose};
use crate::diagnose::Report;
use crate::diagnose::last_copy::{Need, need_for};
use crate::model::text::count;
use crate::model::{Finding, Subject};
use crate::remedy::plan::Work;
use crate::remedy::target::{run_of, subject_of};
use crate::remedy::{Plan, Refusal};

#[derive(Clone, Debug)]
pub struct Heal {
    pub jobs: Jobs,
    /// With more strays than this, nothing is reaped.
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub enum Jobs {
    All,
    /// Each with its namespace.
    Named(Vec<(String, String)>),
}

pub(crate) enum Decision {
    Repair(Box<Plan>),
    /// It is the only copy that serves, and its replacement is not due for this long.
    Wait(Duration),
    Leave(String),
}

impl Jobs {
    fn covers(&self, subject: &Subject) -> bool {
        let Self::Named(jobs) = self else { return true };
        let is_it = |(namespace, job): &(String, String)| {
            subject.is_of_job(job)
                && (namespace == "*" || subject.namespace.as_ref() == Some(namespace))
        };
        jobs.iter().any(is_it)
    }
}

impl Heal {
    /// One decision for each stray.
    pub(crate) fn decide<'a>(&self, report: &'a Report) -> Vec<(&'a Finding, Decision)> {
        let analysis = &report.analysis;
        let strays: Vec<_> = choose::strays(report).collect();
        let is_chosen = |finding: &Finding| self.jobs.covers(&subject_of(analysis, finding));
        let victims =
            strays.iter().filter(|(finding, victim)| victim.is_ok() && is_chosen(finding)).count();
        let decide = |finding: &Finding, refusal: Option<String>| {
            if !is_chosen(finding) {
                return Err("its job is not chosen for healing".to_owned());
            }
            if !report.is_complete() {
                return Err(Refusal::blind(report).problem.message);
            }
            refusal.map_or(Ok(()), Err)?;
            if victims > self.limit {
                let strays = count(victims, "stray");
                return Err(format!("there are {strays}, and --max-victims is {}", self.limit));
            }
            match run_of(analysis, finding).map_or(Need::None, |run| need_for(analysis, run)) {
                Need::None => plan(finding, report).map(|it| Decision::Repair(it.into())),
                Need::For(time) => Ok(Decision::Wait(time)),
                Need::Indefinite => Err("it may be the only copy that serves".to_owned()),
            }
        };
        let decided = strays.into_iter().map(|(it, victim)| (it, decide(it, victim.err())));
        decided.map(|(it, decision)| (it, decision.unwrap_or_else(Decision::Leave))).collect()
    }
}

fn plan(finding: &Finding, report: &Report) -> Result<Plan, String> {
    let reap = Reap::of(Selection::Findings(vec![finding.id.clone()]));
    let mut plan = reap.plan(report).map_err(|refusal| refusal.problem.message)?;
    if let Work::Reap(victims) = &mut plan.work {
        victims.iter_mut().for_each(|victim| victim.is_unattended = true);
    }
    Ok(Plan { unattended: true, ..plan })
}
