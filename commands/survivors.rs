//! Whether the OS agrees that allocations have ended. Nomad says so while their orphans run on.

use opsctl::diagnose::Options;
use opsctl::model::text::{count, list, shell_words};
use opsctl::model::{Allocation, Code, Finding, Unchecked};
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
        let (_, report) = surveyor.survey(&Options::default()).await;
        if !report.is_complete() {
            details["complete"] = false.into();
            if !session.console.json {
                let warning =
                    "warning: not every process could be checked; `opsctl doctor` says why";
                session.console.note(warning);
            }
        }
        let is_left = |finding: &Finding| matches!(finding.code, Code::Orphan | Code::Unmanaged);
        let is_theirs =
            |finding: &Finding| here.iter().any(|it| finding.alloc_id.as_ref() == Some(&it.id));
        findings.extend(report.findings.into_iter().filter(|it| is_left(it) && is_theirs(it)));
        unchecked.extend(report.unchecked);
    }
    details["unchecked"] = json!(unchecked);
    details["findings"] = json!(findings);
    if findings.is_empty() {
        return Ok(());
    }
    let pids = list(findings.iter().flat_map(|finding| &finding.pids));
    let ids = findings.iter().map(|finding| finding.id.as_str());
    let reap: Vec<_> = ["opsctl", "reap"].into_iter().chain(ids).collect();
    Err(Failure::new(
        Exit::Survived,
        format!("{} says that it has ended, but these processes live on: {pids}", session.name()),
        format!("end them with `{}`", shell_words(&reap)),
    ))
}
