//! Whether the OS agrees that allocations have ended. Nomad says so while their orphans run on.

use opsctl::diagnose::Options;
use opsctl::model::text::count;
use opsctl::model::{Allocation, Unchecked};
use opsctl::remedy::{left_behind, survival};
use opsctl::survey::Surveyor;
use serde_json::{Value, json};

use super::session::Session;
use super::{Context, Exit, Failure};

/// Fails if a process of one of them is alive on this host. Adds what it saw, and what it could
/// not see, to the `details` of the JSON document.
pub async fn check(
    session: &Session,
    context: &Context,
    ended: &[Allocation],
    details: &mut Value,
) -> Result<(), Failure> {
    let is_here = |it: &&Allocation| session.agent.node_id.as_ref() == Some(&it.node_id);
    let (here, elsewhere): (Vec<_>, Vec<_>) = ended.iter().partition(is_here);
    let mut unchecked = Vec::new();
    if !elsewhere.is_empty() {
        let what = format!("the processes of {}", count(elsewhere.len(), "allocation"));
        unchecked.push(Unchecked::note(what, "they are not known to be on this host"));
    }
    let mut findings = Vec::new();
    if !here.is_empty() {
        let mut surveyor = Surveyor::new(context.connection.target()?);
        let report = surveyor.survey(&Options::default()).await;
        if !report.is_complete() {
            details["complete"] = false.into();
            if !session.console.json {
                let warning =
                    "warning: not every process could be checked; `opsctl doctor` says why";
                session.console.note(warning);
            }
        }
        findings.extend(left_behind(&report, |id| here.iter().any(|it| it.id == *id)));
        unchecked.extend(report.unchecked);
    }
    details["unchecked"] = json!(unchecked);
    details["findings"] = json!(findings);
    survival(&findings).map_or(Ok(()), |problem| Err(Failure { exit: Exit::Survived, problem }))
}
