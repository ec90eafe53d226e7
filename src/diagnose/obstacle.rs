//! What a person must do before the repair that a finding advises can work.
//!
//! A `next` that is bound to fail costs time in an outage, so it gives way to advice.

use super::frozen::{freezer, thaw};
use crate::attribute::Analysis;
use crate::model::{Code, Finding};

pub(super) fn advise(analysis: &Analysis, mut finding: Finding) -> Finding {
    let Some(advice) = obstacle(analysis, &finding) else { return finding };
    if !finding.evidence.contains(&advice) {
        finding.evidence.push(advice);
    }
    match finding.pids.first() {
        Some(&pid) => finding.then_explain(pid),
        None => finding.then(&["doctor"]),
    }
}

fn obstacle(analysis: &Analysis, finding: &Finding) -> Option<String> {
    let observation = &analysis.observation;
    let verb = finding.next.get(1).filter(|it| matches!(it.as_str(), "reap" | "adopt"))?;
    let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
    let helper = finding.pids.first().and_then(|&pid| analysis.process(pid));
    let frozen = run.and_then(|run| freezer(analysis, run)).or(helper);
    // A frozen process cannot stop in good order, and on cgroups v1 it outlasts SIGKILL too. opsctl
    // changes no cgroup that is not its own.
    if let Some(control) = frozen.and_then(|it| it.frozen_by()).filter(|_| verb == "reap") {
        return Some(thaw(control));
    }
    let first = match run {
        // That check has already made sure that its advice works.
        _ if finding.code == Code::Unwanted => return None,
        _ if observation.agent.is_none() => "start the agent again",
        Some(run) if !analysis.is_judged(run) && observation.allocations.is_none() => {
            "bring the servers back"
        }
        _ => return None,
    };
    Some(format!("{first}: until then, `opsctl {verb}` cannot tell that it is safe to act"))
}
