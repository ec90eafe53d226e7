//! Whether and when Nomad kills a stray process along with its task's cgroup.
//!
//! Nomad does not know of the stray. It sends SIGKILL to whatever the cgroup holds, so the answer
//! follows from the cgroup that the process is in, whichever release made it:
//!
//! | Cgroup | Made by | Emptied |
//! |---|---|---|
//! | v1, `/nomad/UUID` | 1.6, for each run | Only by that run's executor, so never |
//! | v1, `/nomad/ALLOC.TASK` | 1.7 and later | By the agent, when the allocation ends |
//! | v2, `/PARENT/ALLOC.TASK.scope` | 1.6 | By each 1.6 executor, when its run ends |
//! | v2, `/nomad.slice/*.slice/ALLOC.TASK.scope` | 1.7 and later | By the agent, when the allocation ends |
//! | An override, or none | | Never |
//!
//! From 1.7 the `exec` and `java` drivers also lose the old processes when they start the task again.

use std::fmt;
use std::time::Duration;

use super::events::{failures_in_a_row, restart_delay};
use crate::attribute::{Analysis, Run, Supervision, Wanted};
use crate::model::job::{RestartMode, RestartPolicy};
use crate::model::{Allocation, Pid, TaskRef, TaskState, TaskStatus, release_series};

/// The first event that makes Nomad empty the cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KillPoint {
    NextStart,
    RunEnds,
    AllocationEnds,
}

impl fmt::Display for KillPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NextStart => "when the task starts again",
            Self::RunEnds => "when the task's new run ends",
            Self::AllocationEnds => "when its allocation stops or fails",
        })
    }
}

/// `None`: Nomad will kill no process of this stray run.
pub(crate) fn of_run(analysis: &Analysis, run: &Run) -> Option<KillPoint> {
    let task = run.task.as_ref().filter(|_| run.is_stray())?;
    let current = analysis.attribution.current(task).map(|it| it.supervision);
    // An agent that has lost hold of the task does not clean up after it. One that waits for a
    // frozen executor cleans up only once that executor is gone.
    let is_held = match current {
        Some(Supervision::Supervised) => true,
        Some(Supervision::Unmanaged) => false,
        _ => run.is_orphan() && analysis.wanted(run) != Wanted::Still,
    };
    run.pids().filter_map(|pid| of_process(analysis, task, pid)).min().filter(|_| is_held)
}

/// Whether the stray is in a cgroup that Nomad may empty, and the API does not say enough to tell.
pub(crate) fn is_unknown(analysis: &Analysis, run: &Run) -> bool {
    run.is_stray()
        && run.standing.is_none()
        && analysis.wanted(run) == Wanted::Unknown
        && run.members.iter().any(|it| it.cgroup.is_some())
}

/// For a process that is attributed to this task.
pub(crate) fn of_process(analysis: &Analysis, task: &TaskRef, pid: Pid) -> Option<KillPoint> {
    point_of(analysis, task, pid).filter(|_| !analysis.is_over(&task.alloc))
}

/// Whether Nomad is about to kill the whole run. It reports an allocation as finished first, and
/// empties its cgroups only after it has stopped the logmons.
pub(crate) fn is_imminent(analysis: &Analysis, run: &Run) -> bool {
    const CLEAN_UP: Duration = Duration::from_secs(10);
    let Some((task, allocation)) = run.task.as_ref().zip(analysis.allocation_of(run)) else {
        return false;
    };
    let is_doomed = |pid| point_of(analysis, task, pid).is_some_and(|it| it != KillPoint::RunEnds);
    allocation.client_status.is_finished()
        && analysis.observation.since(allocation.last_event_time()) < CLEAN_UP
        && run.pids().all(is_doomed)
}

/// As [`of_process`], also if that moment has passed.
fn point_of(analysis: &Analysis, task: &TaskRef, pid: Pid) -> Option<KillPoint> {
    let observation = &analysis.observation;
    let agent = observation.agent.as_ref().filter(|it| it.kind.empties_cgroups())?;
    let allocation = analysis.allocation(&task.alloc).filter(|it| observation.is_here(it))?;
    let root = observation.cgroup_root.as_deref().unwrap_or_default();
    let cgroup_of = |pid| analysis.task_cgroup(pid)?.strip_prefix(root);
    let cgroup = cgroup_of(pid)?;
    let is_old_agent = release_series(&agent.version).is_some_and(|series| series < (1, 7));
    let name = format!("{}.{}", task.alloc, task.name);
    let is_below = |parent: &str| {
        let rest = cgroup.strip_prefix(&format!("/{}/{name}.scope", parent.trim_matches('/')));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    // On v1 Nomad does not look into the cgroups that a task makes below its own.
    if cgroup == format!("/nomad/{name}")
        || ["nomad.slice/share.slice", "nomad.slice/reserve.slice"].into_iter().any(is_below)
    {
        let is_isolated = allocation.task(&task.name).is_some_and(TaskStatus::is_isolated);
        let point = if is_isolated { KillPoint::NextStart } else { KillPoint::AllocationEnds };
        return (!is_old_agent).then_some(point);
    }
    // After an upgrade, only a run from before it still has a 1.6 executor.
    let current = analysis.attribution.current(task).and_then(|run| run.main);
    let has_old_executor = (is_old_agent && allocation.is_wanted())
        || current.and_then(cgroup_of).is_some_and(|it| cgroup.starts_with(it));
    let mut parents = agent.cgroup_parent.as_deref().into_iter().chain(["nomad.slice"]);
    (has_old_executor && parents.any(is_below)).then_some(KillPoint::RunEnds)
}

/// About how long the stray has, if every restart of its task fails. `None`: failures alone do not
/// lead to the kill.
pub(super) fn time_left(analysis: &Analysis, run: &Run, point: KillPoint) -> Option<Duration> {
    let (allocation, task) = (analysis.allocation_of(run)?, analysis.status(run.task.as_ref()?)?);
    let last = task.events.last().filter(|_| task.state == TaskState::Pending);
    let next_start = last.and_then(|event| {
        Some(restart_delay(event)?.saturating_sub(analysis.observation.since(event.time)))
    });
    // The first failure is the death of the executor, which says nothing about the later runs.
    let failures = failures_in_a_row(analysis, allocation, task);
    let run_time =
        failures.iter().skip(1).next_back().map_or(Duration::ZERO, |(_, lasted)| *lasted);
    let next_failure = next_start.unwrap_or_default().saturating_add(run_time);
    if point == KillPoint::RunEnds {
        return Some(next_failure);
    }
    if point == KillPoint::NextStart {
        return next_start;
    }
    let policy = task.restart.filter(|it| it.mode == RestartMode::Fail || it.attempts == 0)?;
    // Nomad adds up to a quarter to each delay.
    let each = policy.delay.saturating_add(policy.delay / 8).saturating_add(run_time);
    let left = policy.attempts.saturating_sub(attempts_used(analysis, allocation, task, policy));
    // The count starts again with each interval.
    let runs_out = each.saturating_mul(policy.attempts) <= policy.interval;
    runs_out.then(|| next_failure.saturating_add(each.saturating_mul(left)))
}

/// The restarts that count against the policy now. One that somebody asked for does not.
fn attempts_used(
    analysis: &Analysis,
    allocation: &Allocation,
    task: &TaskStatus,
    policy: RestartPolicy,
) -> u32 {
    let is_recent = |time| analysis.observation.since(time) < policy.interval;
    let recent = |kind: &str| {
        task.events.iter().filter(|it| it.kind == kind && is_recent(it.time)).count() as u64
    };
    // Nomad keeps only ten events, so the total is the better count in the first interval.
    let restarts = if is_recent(allocation.created) { task.restarts } else { recent("Restarting") };
    restarts.saturating_sub(recent("Restart Signaled")).try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::KillPoint::{AllocationEnds, NextStart, RunEnds};
    use super::*;
    use crate::model::job::JobKind;
    use crate::model::{ClientStatus, TaskEvent};
    use crate::stage::{ALLOC, Stage};

    /// An orphan, pid 101, in this cgroup, while Nomad waits to restart its task.
    fn orphan(version: &str, cgroup: &str) -> Stage {
        let mut stage = Stage::new();
        let agent = stage.0.agent.as_mut().unwrap();
        (agent.version, agent.node_id) = (version.into(), Some(Default::default()));
        stage.run(100);
        stage.log(101, 1);
        stage.get(101).cgroups = vec![cgroup.replace("ID", ALLOC)];
        stage.kill(100);
        stage.allocation().tasks[0].state = TaskState::Pending;
        stage
    }

    fn verdict(stage: &Stage) -> (Option<KillPoint>, Option<u64>) {
        let analysis = Analysis::new(stage.0.clone());
        let run = analysis.attribution.run_of(Pid(101)).unwrap();
        let point = of_run(&analysis, run);
        (point, point.and_then(|it| time_left(&analysis, run, it)).map(|it| it.as_secs()))
    }

    #[test]
    fn the_cgroup_decides_whether_nomad_kills_an_orphan() {
        let of_run = "/nomad/bbbbbbbb-0000-4000-8000-000000000000";
        for (version, cgroup, expected) in [
            ("1.6.3", of_run, None),
            ("1.11.3", of_run, None),
            ("1.11.3", "/nomad/ID.web", Some(AllocationEnds)),
            ("1.11.3", "/nomad/ID.web/own", None),
            ("1.6.3", "/nomad.slice/ID.web.scope", Some(RunEnds)),
            ("1.11.3", "/nomad.slice/ID.web.scope", None),
            ("1.11.3", "/nomad.slice/share.slice/ID.web.scope/own", Some(AllocationEnds)),
            ("1.7.7", "/nomad.slice/reserve.slice/ID.web.scope", Some(AllocationEnds)),
            ("1.11.3", "/custom.slice/ID.web.scope", None),
            ("1.11.3", "/user.slice", None),
        ] {
            assert_eq!(verdict(&orphan(version, cgroup)).0, expected, "{version} {cgroup}");
        }
    }

    #[test]
    fn an_executor_from_before_an_upgrade_still_empties_its_cgroup() {
        let mut stage = orphan("1.11.3", "/nomad.slice/ID.web.scope");
        stage.run(200);
        stage.get(201).cgroups = stage.get(101).cgroups.clone();
        assert_eq!(verdict(&stage).0, Some(RunEnds));
    }

    #[test]
    fn nomad_kills_nothing_of_a_task_that_it_has_lost_or_finished() {
        let mut stage = orphan("1.11.3", "/nomad/ID.web");
        stage.allocation().tasks[0].driver = "exec".into();
        assert_eq!(verdict(&stage).0, Some(NextStart));
        stage.allocation().tasks[0].state = TaskState::Running;
        assert_eq!(verdict(&stage).0, None);
        stage.allocation().client_status = ClientStatus::Failed;
        assert_eq!(verdict(&stage).0, None);
    }

    #[test]
    fn the_deadline_follows_the_restart_policy() {
        let usual = RestartPolicy::default_for(JobKind::Service);
        for (policy, restarts, seconds) in [
            (usual, 1, Some(28)),
            (usual, 2, Some(12)),
            (RestartPolicy { mode: RestartMode::Delay, ..usual }, 1, None),
            (RestartPolicy { attempts: 500, ..usual }, 1, None),
        ] {
            let mut stage = orphan("1.11.3", "/nomad/ID.web");
            let time = stage.0.taken - Duration::from_secs(4);
            let task = &mut stage.allocation().tasks[0];
            (task.restart, task.restarts) = (Some(policy), restarts);
            let message = "Task restarting in 16s".into();
            task.events = vec![TaskEvent { time, kind: "Restarting".into(), message, cause: None }];
            assert_eq!(verdict(&stage), (Some(AllocationEnds), seconds), "{policy:?}");
        }
    }
}
