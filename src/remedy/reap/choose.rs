//! Who may be reaped. Everything not allowed here is refused.

use super::{Selection, Victim};
use crate::attribute::{Analysis, Run, Supervision, Wanted, is_agent};
use crate::diagnose::Report;
use crate::model::text::{count, shell_words};
use crate::model::{Code, Finding, FindingId, Locality, Pid, Process, RunStanding};
use crate::remedy::Refusal;

/// The victims, and what `--all` leaves alone.
pub(super) fn choose(
    selection: &Selection,
    analysis: &Analysis,
    report: &Report,
) -> Result<(Vec<Victim>, Vec<String>), Refusal> {
    let (mut victims, left_alone) = match selection {
        Selection::All { limit } => all(*limit, analysis, report)?,
        Selection::Pid(pid) => (vec![by_pid(*pid, analysis, report)?], Vec::new()),
        Selection::Findings(ids) => {
            let victim = |id: &FindingId| {
                let found = report.findings.iter().find(|finding| finding.id == *id);
                by_finding(
                    found.ok_or_else(|| Refusal::unknown(report, "finding", id))?,
                    analysis,
                    report,
                )
            };
            (ids.iter().map(victim).collect::<Result<_, _>>()?, Vec::new())
        }
    };
    let mut seen = std::collections::HashSet::new();
    victims
        .retain(|victim: &Victim| victim.identities().filter(|&&it| seen.insert(it)).count() > 0);
    Ok((victims, left_alone))
}

fn all(
    limit: usize,
    analysis: &Analysis,
    report: &Report,
) -> Result<(Vec<Victim>, Vec<String>), Refusal> {
    let (mut victims, mut left_alone) = (Vec::new(), Vec::new());
    for incident in report.incidents() {
        let names_stray = |it: &&Finding| {
            matches!(
                it.code,
                Code::Orphan | Code::DeadExecutor | Code::Unmanaged | Code::LeakedHelper
            )
        };
        if let Some(finding) = incident.findings.iter().find(names_stray) {
            let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
            match (
                run.and_then(|run| why_only_by_name(analysis, run)),
                by_finding(finding, analysis, report),
            ) {
                (Some(reason), _) => left_alone.push(format!("{}: {reason}", finding.id)),
                (None, Err(refusal)) => {
                    left_alone.push(format!("{}: {}", finding.id, refusal.problem))
                }
                (None, Ok(victim)) => victims.push(victim),
            }
        }
        let ambiguous = incident.findings.iter().filter(|finding| finding.code == Code::Ambiguous);
        left_alone.extend(ambiguous.map(|it| format!("{}: {}", it.id, it.summary)));
    }
    if victims.len() > limit {
        return Err(Refusal::forbidden(
            format!("--all would end {}, and its limit is {limit}", count(victims.len(), "stray")),
            format!("read `opsctl doctor`, then pass --max-victims {}", victims.len()),
        ));
    }
    if victims.is_empty() && !report.is_complete() {
        return Err(Refusal::blind(report));
    }
    Ok((victims, left_alone))
}

fn why_only_by_name<'a>(analysis: &'a Analysis, run: &'a Run) -> Option<&'static str> {
    match analysis.wanted(run) {
        _ if run.members.is_empty() => None,
        _ if run.standing == Some(RunStanding::Held) => {
            Some("it is held, and may be the only copy that serves")
        }
        _ if run.supervision == Supervision::Unmanaged => {
            Some("it is unmanaged, and may be the only copy that serves")
        }
        Wanted::Still => Some("nothing replaces it, so it may be the only copy that serves"),
        Wanted::Unknown => Some("the API did not say whether it is wanted"),
        Wanted::Replaced | Wanted::NoLonger => None,
    }
}

fn by_finding(finding: &Finding, analysis: &Analysis, report: &Report) -> Result<Victim, Refusal> {
    let run = finding.run.as_ref().and_then(|id| analysis.attribution.run(id));
    let victim = match (finding.code, run, finding.pids.first()) {
        (Code::Ambiguous, _, Some(pid)) => {
            let hint = format!(
                "if you are sure that it is not the healthy run's, use `opsctl reap --pid {pid}`"
            );
            return Err(Refusal::forbidden(format!("{}: {}", finding.id, finding.summary), hint));
        }
        (Code::LeakedHelper, _, Some(&pid)) => Victim::of_helper(analysis, pid),
        (code, Some(run), _)
            if is_confirmed_stray(run, report)
                && !matches!(code, Code::Zombie | Code::RestartLoop) =>
        {
            of_run(analysis, run, report)?
        }
        _ => {
            let message = format!("reaping does not repair {}", finding.id);
            return Err(Refusal::forbidden(
                message,
                format!("try `{}`", shell_words(&finding.next)),
            ));
        }
    };
    unprotected(victim, analysis)
}

fn by_pid(pid: Pid, analysis: &Analysis, report: &Report) -> Result<Victim, Refusal> {
    let process = analysis.process(pid).ok_or_else(|| Refusal::unknown(report, "process", pid))?;
    let explain = format!("see `opsctl explain --pid {pid}`");
    let has = |code| report.findings.iter().any(|it| it.code == code && it.pids.contains(&pid));
    let family = analysis
        .attribution
        .ambiguous
        .iter()
        .find(|it| it.members.iter().any(|member| member.pid == pid));
    let victim = match (analysis.attribution.run_of(pid), family) {
        _ if !process.is_alive() => {
            let message = format!(
                "pid {pid} has ended; its parent, pid {}, has not collected it",
                process.parent
            );
            return Err(Refusal::forbidden(message, explain));
        }
        _ if has(Code::LeakedHelper) => Victim::of_helper(analysis, pid),
        (_, Some(family)) if has(Code::Ambiguous) => Victim::of_ambiguous(analysis, family),
        (Some(run), _) if is_confirmed_stray(run, report) => of_run(analysis, run, report)?,
        (Some(run), _) if run.is_stray() => {
            let message = format!("pid {pid} has only just lost its executor, or is being stopped");
            return Err(Refusal::forbidden(message, "run the command again"));
        }
        (Some(run), _) => {
            let alloc = run.task.as_ref().map(|task| task.alloc.short()).unwrap_or_default();
            let message = format!("pid {pid} belongs to {}, which is no stray", analysis.name(run));
            return Err(Refusal::forbidden(
                message,
                format!("to end it, use `opsctl alloc restart {alloc}` or `alloc stop`"),
            ));
        }
        (None, _) => {
            return Err(Refusal::forbidden(
                format!("pid {pid} is not a stray of this agent"),
                explain,
            ));
        }
    };
    unprotected(victim, analysis)
}

/// A run that looked stray in one look only may be starting or stopping.
fn is_confirmed_stray(run: &Run, report: &Report) -> bool {
    let confirms =
        |it: &Finding| matches!(it.code, Code::Orphan | Code::DeadExecutor | Code::Unmanaged);
    run.is_stray() && report.findings_of(&run.id).any(confirms)
}

fn of_run<'a>(analysis: &'a Analysis, run: &'a Run, report: &Report) -> Result<Victim, Refusal> {
    // With the servers down, a supervised replacement still proves that the agent has moved on. An
    // allocation that the token may not read is not this token's to end.
    let is_proved =
        analysis.observation.allocations.is_none() && analysis.replacement(run).is_some();
    if analysis.wanted(run) == Wanted::Unknown && !is_proved {
        return Err(Refusal::blind(report));
    }
    Ok(Victim::of_run(analysis, run))
}

fn unprotected(victim: Victim, analysis: &Analysis) -> Result<Victim, Refusal> {
    let mut processes = victim.identities().filter_map(|it| analysis.process(it.pid));
    if let Some((pid, why)) = processes.find_map(|it| Some((it.pid(), protection(analysis, it)?))) {
        let message = format!("{} holds pid {pid}, which is {why}", victim.name);
        return Err(Refusal::forbidden(
            message,
            "end its other processes by hand, or log in by another way",
        ));
    }
    drop(processes);
    Ok(victim)
}

/// Why a process must never be signalled, whatever else is known of it.
pub(crate) fn protection(analysis: &Analysis, process: &Process) -> Option<&'static str> {
    let Locality::Local { process: agent, user } = analysis.observation.locality else {
        return Some("on a host whose agent is unknown");
    };
    let observer = analysis.observation.host.observer;
    let program = |process: &Process| process.holdings.as_ref()?.program.clone();
    // `consul agent` and the like are ordinary tasks: it takes the agent's own program.
    let is_an_agent = is_agent(process)
        && program(process).is_some()
        && program(process) == analysis.process(agent.pid).and_then(program);
    match process.pid() {
        Pid::INIT => Some("the init process"),
        pid if pid == agent.pid || is_an_agent => Some("an agent"),
        pid if pid == observer => Some("opsctl itself"),
        pid if analysis.tree().ancestors(observer).any(|it| it.pid() == pid) => {
            Some("an ancestor of opsctl")
        }
        _ if !user.may_signal(process.user) => Some("beyond the reach of the agent's user"),
        _ => None,
    }
}
