//! Who may be reaped. Everything not allowed here is refused.

use std::collections::HashSet;

use super::{Selection, Victim};
use crate::attribute::{Analysis, PauseContainer, Run, Supervision, Wanted, is_agent};
use crate::diagnose::{Report, unwanted};
use crate::model::text::{count, shell_words};
use crate::model::{Code, Finding, Locality, Pid, Process, RunStanding, UserId};
use crate::remedy::target::{finding, run_of, subject_of};
use crate::remedy::{Name, Refusal};

/// The victims, and what `--all` leaves alone.
type Choice = (Vec<Victim>, Vec<String>);

pub(super) fn choose(selection: &Selection, report: &Report) -> Result<Choice, Refusal> {
    let (mut victims, left_alone) = match selection {
        Selection::All { limit } => all(None, *limit, report)?,
        Selection::Named { name, limit } => named(name, *limit, report)?,
        Selection::Pid(pid) => (vec![by_pid(*pid, report)?], Vec::new()),
        Selection::Findings(ids) => {
            let victims = ids.iter().map(|id| by_finding(finding(report, id)?, report));
            (victims.collect::<Result<_, _>>()?, Vec::new())
        }
    };
    // Several findings can name the same processes.
    let mut seen = HashSet::new();
    victims.retain(|victim| victim.identities().filter(|&&it| seen.insert(it)).count() > 0);
    add_pause_containers(&mut victims, &report.analysis);
    Ok((victims, left_alone))
}

/// A pause container goes last, and only if no task of its allocation is left to need its network.
fn add_pause_containers(victims: &mut Vec<Victim>, analysis: &Analysis) {
    let chosen: HashSet<_> = victims.iter().filter_map(|victim| victim.run.clone()).collect();
    // Once its tasks have gone, nothing may prove any more whose it is. So it cannot wait for later.
    let is_freed = |pause: &&PauseContainer| {
        pause.is_proved
            && analysis.is_over(&pause.alloc)
            && analysis.needs_network(&pause.alloc, |_| false)
            && !analysis.needs_network(&pause.alloc, |run| chosen.contains(&run.id))
    };
    let freed = analysis.attribution.pause_containers.iter().filter(is_freed);
    let freed = freed.map(|pause| Victim::of_pause(analysis, pause));
    victims.extend(freed.filter(|victim| victim.guests.is_empty()));
}

/// Whether the finding is about a stray run or a leaked helper.
pub fn names_stray(finding: &Finding) -> bool {
    matches!(finding.code, Code::Orphan | Code::DeadExecutor | Code::Unmanaged | Code::LeakedHelper)
}

/// A finding for each stray, with the victim or with the reason why `--all` leaves it alone.
pub(super) fn strays(report: &Report) -> impl Iterator<Item = (&Finding, Result<Victim, String>)> {
    let analysis = &report.analysis;
    let victim = move |finding: &Finding| {
        let reason = run_of(analysis, finding).and_then(|run| why_only_by_name(analysis, run));
        match (reason, by_finding(finding, report)) {
            (Some(reason), _) => Err(reason.to_owned()),
            (None, Err(refusal)) => Err(refusal.problem.message),
            (None, Ok(victim)) if victim.guests.is_empty() => Ok(victim),
            (None, Ok(_)) => {
                Err("another container would die with it, so name it by its id".into())
            }
        }
    };
    report.incidents().flat_map(move |incident| {
        let stray = incident.findings.iter().find(|it| names_stray(it));
        let others = incident.findings.iter().filter_map(|it| match it.code {
            Code::Ambiguous => Some((it, Err(it.summary.clone()))),
            Code::Unwanted => {
                Some((it, Err("it is supervised, so it is ended only by its id".into())))
            }
            _ => None,
        });
        stray.map(|it| (it, victim(it))).into_iter().chain(others)
    })
}

fn named(name: &Name, limit: usize, report: &Report) -> Result<Choice, Refusal> {
    let job = name.job(report)?;
    let (victims, mut left_alone) = all(Some(name), limit, report)?;
    if victims.is_empty() && left_alone.is_empty() {
        left_alone.push(format!("{name} has no stray on this node ({job})"));
    }
    let is_jobless = |it: &&Finding| subject_of(&report.analysis, it).job.is_none();
    let jobless = strays(report).map(|(finding, _)| finding).filter(is_jobless);
    left_alone.extend(jobless.map(|it| format!("{}: its job is not known", it.id)));
    Ok((victims, left_alone))
}

fn all(within: Option<&Name>, limit: usize, report: &Report) -> Result<Choice, Refusal> {
    let (mut victims, mut left_alone) = (Vec::new(), Vec::new());
    let is_within = |it| within.is_none_or(|name| name.fits(&subject_of(&report.analysis, it)));
    for (finding, victim) in strays(report).filter(|(finding, _)| is_within(finding)) {
        match victim {
            Ok(victim) => victims.push(victim),
            Err(reason) => left_alone.push(format!("{}: {reason}", finding.id)),
        }
    }
    if victims.len() > limit {
        let target = within.map_or("--all".to_owned(), |name| format!("reaping {name}"));
        return Err(Refusal::forbidden(
            format!(
                "{target} would end {}, and its limit is {limit}",
                count(victims.len(), "stray")
            ),
            format!("read `opsctl doctor`, then pass --max-victims {}", victims.len()),
        ));
    }
    if victims.is_empty() && !report.is_complete() {
        return Err(Refusal::blind(report));
    }
    Ok((victims, left_alone))
}

fn why_only_by_name(analysis: &Analysis, run: &Run) -> Option<&'static str> {
    match analysis.wanted(run) {
        _ if run.members.is_empty() => None,
        _ if run.standing == Some(RunStanding::Held) => {
            Some("it is held, and may be the only copy that serves")
        }
        _ if run.supervision == Supervision::Unmanaged => {
            Some("it is unmanaged, and may be the only copy that serves")
        }
        _ if analysis.awaits_adoption(run) => Some("the driver is about to adopt it"),
        Wanted::Still => Some("nothing replaces it, so it may be the only copy that serves"),
        Wanted::Unknown => Some("the API did not say whether it is wanted"),
        Wanted::Replaced | Wanted::NoLonger => None,
    }
}

fn by_finding(finding: &Finding, report: &Report) -> Result<Victim, Refusal> {
    let (analysis, Finding { id, code, summary, .. }) = (&report.analysis, finding);
    let is_repaired = !matches!(code, Code::Zombie | Code::RestartLoop);
    let victim = match (code, run_of(analysis, finding), finding.pids.first()) {
        (Code::Ambiguous, _, Some(pid)) => Err(Refusal::forbidden(
            format!("{id}: {summary}"),
            format!(
                "if you are sure that it is not the healthy run's, use `opsctl reap --pid {pid}`"
            ),
        )),
        (Code::LeakedHelper, _, Some(&pid)) => of_helper(analysis, pid),
        (Code::Unwanted, Some(run), _) if unwanted::may_be_ended(analysis, run) => {
            confirmed_by_engine(run, report).map(|()| Victim::of_unwanted(analysis, run))
        }
        (Code::Unwanted, ..) => Err(Refusal::forbidden(
            format!("{id}: without its agent, nothing proves that this run is over and replaced"),
            "bring the agent back, or wait until the servers have a running replacement",
        )),
        (_, Some(run), _) if is_repaired && is_confirmed_stray(run, report) => of_run(run, report),
        _ => Err(Refusal::forbidden(
            format!("reaping does not repair {id}"),
            format!("try `{}`", shell_words(&finding.next)),
        )),
    };
    unprotected(victim?, analysis)
}

fn by_pid(pid: Pid, report: &Report) -> Result<Victim, Refusal> {
    let (analysis, attribution) = (&report.analysis, &report.analysis.attribution);
    let process = analysis.process(pid).ok_or_else(|| Refusal::unknown(report, "process", pid))?;
    let refuse = |why: &str, hint: &str| Err(Refusal::forbidden(format!("pid {pid} {why}"), hint));
    let explain = format!("see `opsctl explain --pid {pid}`");
    let has = |code| report.findings.iter().any(|it| it.code == code && it.pids.contains(&pid));
    let family = attribution.ambiguous.iter().find(|it| it.members.iter().any(|it| it.pid == pid));
    let victim = match (attribution.run_of(pid), family) {
        _ if !process.is_alive() => {
            let parent = process.parent;
            refuse(&format!("has ended; its parent, pid {parent}, has not collected it"), &explain)
        }
        _ if has(Code::LeakedHelper) => of_helper(analysis, pid),
        (_, Some(family)) if has(Code::Ambiguous) => Ok(Victim::of_ambiguous(analysis, family)),
        (Some(run), _) if run.driver.is_some() && has(Code::Unmanaged) => refuse(
            "belongs to a run that the agent has forgotten, which is ended only by its finding's id",
            &explain,
        ),
        (Some(run), _) if is_confirmed_stray(run, report) => of_run(run, report),
        (Some(run), _) if run.is_stray() => {
            refuse("has only just lost its executor, or is being stopped", "run the command again")
        }
        (Some(_), _) if has(Code::Unwanted) => {
            refuse("belongs to a supervised run, which is ended only by its finding's id", &explain)
        }
        (Some(run), _) => {
            let alloc = run.task.as_ref().map(|task| task.alloc.short()).unwrap_or_default();
            let hint = format!("to end it, use `opsctl alloc restart {alloc}` or `alloc stop`");
            refuse(&format!("belongs to {}, which is no stray", analysis.name(run)), &hint)
        }
        (None, _) => refuse("is not a stray of this agent", &explain),
    };
    unprotected(victim?, analysis)
}

/// A run that looked stray in only one observation may be starting or stopping.
fn is_confirmed_stray(run: &Run, report: &Report) -> bool {
    let confirms =
        |it: &Finding| matches!(it.code, Code::Orphan | Code::DeadExecutor | Code::Unmanaged);
    run.is_stray() && report.findings_of(&run.id).any(confirms)
}

fn of_run(run: &Run, report: &Report) -> Result<Victim, Refusal> {
    let analysis = &report.analysis;
    if !analysis.is_judged(run) {
        return Err(Refusal::blind(report));
    }
    confirmed_by_engine(run, report).map(|()| Victim::of_run(analysis, run))
}

fn confirmed_by_engine(run: &Run, report: &Report) -> Result<(), Refusal> {
    match &run.container {
        Some(container) if container.listed.is_none() => Err(Refusal::blind(report)),
        _ => Ok(()),
    }
}

fn of_helper(analysis: &Analysis, pid: Pid) -> Result<Victim, Refusal> {
    match analysis.attribution.pause_containers.iter().find(|it| it.pids.contains(&pid)) {
        None if analysis.attribution.unproven_logmons.contains(&pid) => Err(Refusal::forbidden(
            format!("nothing proves that this agent started the logmon, pid {pid}"),
            format!("to end it, run `kill {pid}`"),
        )),
        None => Ok(Victim::of_helper(analysis, pid)),
        Some(pause) if pause.is_proved => Ok(Victim::of_pause(analysis, pause)),
        Some(pause) => Err(Refusal::forbidden(
            format!("nothing proves that this agent started {}", pause.container),
            format!("if no other client did, run `docker rm -f {}`", pause.container.id.short()),
        )),
    }
}

fn unprotected(victim: Victim, analysis: &Analysis) -> Result<Victim, Refusal> {
    let protected = victim
        .processes(analysis)
        .find_map(|it| Some((it.pid(), victim.protection(analysis, it)?)));
    let Some((pid, why)) = protected else { return Ok(victim) };
    let hint = "end its other processes by hand, or log in by another way";
    Err(Refusal::forbidden(format!("{} holds pid {pid}, which is {why}", victim.name), hint))
}

/// Why a process must never be signalled, whatever else is known of it.
pub(in crate::remedy) fn protection(
    analysis: &Analysis,
    process: &Process,
) -> Option<&'static str> {
    let Locality::Local { process: agent, user } = analysis.observation.locality else {
        return Some("on a host whose agent is unknown");
    };
    if process.pid() == agent.pid {
        return Some("an agent");
    }
    if analysis.attribution.plugin(process.pid()).is_some() {
        return Some("the agent's task driver");
    }
    protection_from(analysis, analysis.process(agent.pid), user, process)
}

/// `starter` runs the agent's program as `user`: it is the agent, or else one of its executors.
pub(super) fn protection_from(
    analysis: &Analysis,
    starter: Option<&Process>,
    user: UserId,
    process: &Process,
) -> Option<&'static str> {
    let observer = analysis.observation.host.observer;
    let program = |process: &Process| process.holdings.as_ref()?.program.clone();
    // `consul agent` and the like are ordinary tasks: it takes the agent's own program.
    let is_an_agent = is_agent(process)
        && program(process).is_some()
        && program(process) == starter.and_then(program);
    match process.pid() {
        Pid::INIT => Some("the init process"),
        _ if is_an_agent => Some("an agent"),
        pid if pid == observer => Some("opsctl itself"),
        pid if analysis.tree().ancestors(observer).any(|it| it.pid() == pid) => {
            Some("an ancestor of opsctl")
        }
        _ if !user.may_signal(process.user) => Some("beyond the reach of the agent's user"),
        _ => None,
    }
}
