//! Bringing a process under supervision with its PID, and letting it go again.
//!
//! The embedded agent takes its own orphans back. Everything else gets a job whose task is a
//! stand-in.

mod job;
mod release;

use std::time::Duration;

pub(super) use self::job::Adoption;
pub(super) use self::release::{Release, adoption_of, plan_release};
use super::plan::Work;
use super::reap::protection;
use super::{Abort, Execution, Plan, PollError, ProcessSummary, ProcessTarget, Refusal};
use crate::attribute::{Analysis, Run, Supervision, is_helper};
use crate::diagnose::Report;
use crate::model::text::list;
use crate::model::{Identity, Problem, Process, RunId};

const TIMEOUT: Option<Duration> = Some(Duration::from_mins(2));

#[derive(Clone, Debug)]
pub struct Adopt {
    pub target: ProcessTarget,
    /// Stop the copy that has taken the orphan's slot.
    pub replace: bool,
    /// What to start once the process has ended. Its own arguments can be forged, so they are not used.
    pub command: Vec<String>,
}

impl Adopt {
    pub(super) fn plan(&self, report: &Report) -> Result<Plan, Refusal> {
        let (analysis, (process, mut words)) = (&report.analysis, self.target.resolve(report)?);
        // Replacing stops a healthy copy, so it takes the same certainty about the job as `reap`.
        if let (ProcessTarget::Name(name), true) = (&self.target, self.replace) {
            name.job(report)?;
        }
        let pid = process.pid();
        let run = analysis.attribution.run_of(pid);
        words.insert(0, "adopt".to_owned());
        words.extend(self.replace.then(|| "--replace".to_owned()));
        let mut plan = Plan::new(format!("Adopt pid {pid}"), words, report);
        if !self.command.is_empty() {
            plan.command.extend(["--".to_owned()].into_iter().chain(self.command.clone()));
        }
        if let Some(container) = run.filter(|it| it.is_stray()).and_then(|it| it.container.as_ref())
        {
            return Err(Refusal::forbidden(
                format!(
                    "pid {pid} belongs to {container}, and a container cannot be adopted: Nomad takes \
                     one back only for its own allocation, and its collector removes any other"
                ),
                "leave it until a new allocation serves, then end it with `opsctl reap`",
            ));
        }
        let mut pauses = analysis.attribution.pause_containers.iter();
        let mut ambiguous = analysis.attribution.ambiguous.iter().flat_map(|it| &it.members);
        let why_not = match run {
            _ if is_helper(process) => Some("a helper of an agent"),
            _ if pauses.any(|it| it.pids.contains(&pid)) => Some("part of a pause container"),
            _ if ambiguous.any(|it| it.pid == pid) => Some("perhaps part of a healthy run"),
            Some(run) if !run.is_stray() => {
                plan.left_alone
                    .push(format!("pid {pid} is supervised already, as {}", analysis.name(run)));
                return Ok(plan);
            }
            Some(run) if analysis.awaits_adoption(run) => Some("about to be adopted by its driver"),
            Some(run) if !run.is_orphan() => Some("under an executor that is still alive"),
            Some(run) if report.findings_of(&run.id).next().is_none() => {
                Some("starting or stopping just now")
            }
            None if adoption_of(analysis, process).is_some() => {
                Some("adopted already, by a job that is not running")
            }
            _ => None,
        };
        let members: Vec<_> = match run {
            Some(run) => analysis.processes(run).collect(),
            None => std::iter::once(process)
                .chain(analysis.tree().descendants(pid).map(|(it, _)| it))
                .filter(|it| it.is_alive())
                .collect(),
        };
        // Whatever is adopted can later be stopped, so the same processes are off limits.
        let is_others =
            |it: &&&Process| run.is_none() && analysis.attribution.run_of(it.pid()).is_some();
        let protected = members.iter().find_map(|it| Some((it.pid(), protection(analysis, it)?)));
        let protected =
            protected.or_else(|| Some((members.iter().find(is_others)?.pid(), "part of a run")));
        if let Some((pid, why)) = why_not.map(|why| (pid, why)).or(protected) {
            let hint = format!("see `opsctl explain --pid {pid}`");
            return Err(Refusal::forbidden(format!("pid {pid} is {why}"), hint));
        }
        if run.is_some() && !self.command.is_empty() {
            let message =
                "a command is for a process that belongs to no job; an orphan has its task's";
            return Err(Refusal::forbidden(message, "leave the command out"));
        }

        plan.processes = ProcessSummary::of(analysis, members.iter().copied());
        let findings = run.iter().flat_map(|run| report.findings_of(&run.id));
        plan.findings = findings.map(|it| it.id.clone()).collect();
        match run.filter(|run| run.standing.is_some()) {
            Some(run) => self.plan_return(analysis, run, &mut plan)?,
            None => Adoption::plan(self, analysis, run, &members, &mut plan)?,
        }
        Ok(plan)
    }

    fn plan_return(&self, analysis: &Analysis, run: &Run, plan: &mut Plan) -> Result<(), Refusal> {
        let (id, name) = (&run.id, analysis.name(run));
        let Some(main) = run.main.and_then(|pid| analysis.process(pid)) else {
            let message = format!("the main process of run {id} has ended");
            return Err(Refusal::forbidden(message, "reap what it left"));
        };
        if let Some(rival) = analysis.replacement(run) {
            let rival = format!("run {} (pid {})", rival.id, list(rival.pids()));
            if !self.replace {
                let hint = "pass --replace to stop that copy and keep this one, or reap this one";
                return Err(Refusal::forbidden(format!("{rival} fills the slot of {name}"), hint));
            }
            plan.steps.push(format!("stop the rival copy, {rival}"));
        }
        plan.steps.push(format!("give run {id} of {name} a new executor, in its own slot"));
        plan.follows.push(
            "it keeps its PIDs, its logs go on, and its job's policies apply again".to_owned(),
        );
        plan.work = Work::Return { run: id.clone(), main: main.identity, replace: self.replace };
        Ok(())
    }
}

pub(super) async fn take_back(
    run: &RunId,
    main: &Identity,
    replace: bool,
    execution: &mut Execution<'_>,
) -> Result<(), Abort> {
    (execution.progress)("asking the agent to take the run back".into());
    execution.surveyor.client()?.adopt_run(run, replace).await?;
    execution.outcome.changed = true;
    until_supervised(main, execution, |_| Ok(None)).await
}

/// Waits until the kernel shows the process in a supervised run, and `also` has nothing to add.
async fn until_supervised(
    main: &Identity,
    execution: &mut Execution<'_>,
    also: impl Fn(&Analysis) -> Result<Option<String>, Problem>,
) -> Result<(), Abort> {
    let waits_for = async |execution: &mut Execution| {
        let analysis = Analysis::new(execution.surveyor.observe().await);
        if !super::is_alive(main) {
            let message = format!("pid {} has ended meanwhile", main.pid);
            return Err(PollError::Fatal(Problem::new(message, "see `opsctl doctor`")));
        }
        let run = analysis.attribution.run_of(main.pid);
        let run = run.filter(|run| run.supervision == Supervision::Supervised);
        Ok(match (also(&analysis)?, run.and_then(|run| run.executor)) {
            (Some(reason), _) => Some(reason),
            (None, None) => Some(format!("waiting for an executor to take pid {}", main.pid)),
            (None, Some(executor)) => {
                execution.note(format!("pid {} is supervised, by executor {executor}", main.pid));
                None
            }
        })
    };
    execution.poll(TIMEOUT, waits_for).await
}
