//! Adoption by a job of its own. Nomad has no call that hands it a process.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Adopt, until_supervised};
use crate::attribute::{Analysis, Run};
use crate::client::JobRef;
use crate::executor::stand_in;
use crate::model::job::{
    Constraint, DEFAULT_NAMESPACE, Group, Job, JobKind, Operator, ReschedulePolicy, RestartMode,
    RestartPolicy, Task,
};
use crate::model::text::{list, shell_words, span};
use crate::model::{
    AdoptedFrom, Allocation, Identity, Problem, Process, Signal, StopPolicy, digest, explain,
};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Execution, Plan, Refusal};
use crate::wire;

/// The part of its own kill timeout that the stand-in keeps for killing what has not stopped.
const KILL_MARGIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub(in crate::remedy) struct Adoption {
    namespace: String,
    id: String,
    job: Value,
    main: Identity,
    has_tap: bool,
}

impl Adoption {
    /// `members` are those of `orphan`, or else a process outside any task, and its descendants.
    pub(super) fn plan(
        adopt: &Adopt,
        analysis: &Analysis,
        orphan: Option<&Run>,
        members: &[&Process],
        plan: &mut Plan,
    ) -> Result<(), Refusal> {
        let observation = &analysis.observation;
        let (Some(node), Some(&first)) = (&observation.node, members.first()) else {
            return Ok(());
        };
        if !node.eligible {
            let message = "the node is ineligible, so no job can be placed on it to adopt anything";
            let hint = "run `opsctl drain --undo` first, or reap the process";
            return Err(Refusal::forbidden(message, hint));
        }
        if adopt.replace {
            return Err(Refusal::forbidden(
                "--replace is for the embedded agent's own orphans",
                "adopt without it; the plan says how to stop the other copy",
            ));
        }
        let program =
            std::env::current_exe().ok().and_then(|path| path.into_os_string().into_string().ok());
        let hint = "install it, and run it from there";
        let program =
            program.ok_or(Refusal::forbidden("opsctl cannot find its own program", hint))?;
        let main = orphan.and_then(|run| analysis.process(run.main?)).unwrap_or(first);
        let (pid, user) = (main.pid(), observation.host.user_name(main.user));
        let others = members.iter().filter(|member| member.pid() != pid);
        let identities: Vec<_> =
            [&main].into_iter().chain(others).map(|it| it.identity.to_string()).collect();
        let task = orphan.and_then(|run| run.task.as_ref());
        let name = plain(task.map_or(&main.name, |task| &task.name));
        let id = format!("opsctl-adopted-{name}-{}", digest(&main.identity.to_string()));
        let old = orphan.and_then(|run| analysis.allocation_of(run));

        let asked = task.and_then(|task| analysis.status(task)).map(|status| status.stop);
        let stop = asked.unwrap_or(StopPolicy { signal: Signal::Term, ..StopPolicy::default() });
        // Nomad kills the stand-in at `max_kill_timeout`, and it must have finished by then.
        let cap = observation.agent.as_ref().and_then(|agent| agent.max_kill_timeout);
        let timeout =
            cap.map_or(stop.timeout, |cap| stop.timeout.min(cap - KILL_MARGIN.min(cap / 2)));
        let mut arguments = vec![
            "stand-in".to_owned(),
            format!("--kill-signal={}", stop.signal),
            format!("--kill-timeout={timeout:?}"),
        ];
        let leaves_cgroups =
            members.iter().any(|member| analysis.task_cgroup(member.pid()).is_some());
        arguments.extend(leaves_cgroups.then(|| "--leave-cgroups".to_owned()));
        let writes_to_pipe =
            members.iter().flat_map(|it| &it.outputs).any(|it| it.path.contains("/alloc/logs/"));
        let alloc_dir =
            orphan.and_then(|run| run.alloc_dir.as_ref().or(observation.alloc_dirs.first()));
        let spool = alloc_dir
            .filter(|_| writes_to_pipe)
            .map(|folder| format!("{folder}/.opsctl-adopted/{id}"));
        arguments.extend(spool.as_ref().map(|spool| format!("--spool={spool}")));
        arguments.extend(identities.clone());
        if !adopt.command.is_empty() {
            arguments.extend(["--".to_owned()].into_iter().chain(adopt.command.clone()));
        }

        let mut stand_in = Task::new("adopted", JobKind::Service, &program, arguments);
        // Moving an orphan out of its cgroup needs the agent's own rights.
        let is_other_user = orphan.is_none() && Some(main.user) != observation.agent_user();
        let can_switch_user = observation.host.platform.is_linux();
        if is_other_user && !can_switch_user && !adopt.command.is_empty() {
            return Err(Refusal::forbidden(
                format!("on Windows the command would run as the agent's user, not as pid {pid}'s"),
                "adopt it without a command",
            ));
        }
        stand_in.user = (is_other_user && can_switch_user).then(|| user.clone());
        (stand_in.kill_signal, stand_in.kill_timeout) =
            (stand_in::STOP.to_string(), timeout.saturating_add(KILL_MARGIN));
        let mut job = pinned_job(&id, stand_in, node.id.as_str(), !adopt.command.is_empty());
        job.namespace = old.map_or(DEFAULT_NAMESPACE, |it| &it.namespace).to_owned();
        job.meta.insert(wire::allocation::ADOPTED.to_owned(), identities.join(" "));
        if let Some((old, task)) = old.zip(task) {
            let Allocation { job: old_job, group, .. } = old.clone();
            let from =
                AdoptedFrom { job: old_job, group, index: old.index(), task: task.name.clone() };
            job.meta.insert(wire::allocation::ADOPTED_FROM.to_owned(), json!(from).to_string());
        }
        let mut encoded = wire::job::encode(&job);
        if observation.kind().is_some_and(|it| it.has_servers()) {
            encoded["NodePool"] = "all".into();
        }

        plan.steps.push(format!("register the job {id} on this node alone; its task, {program}, lives as long as pid {pid}"));
        if leaves_cgroups {
            let pids = list(members.iter().map(|it| it.pid()));
            plan.steps.push(format!(
                "move {pids} out of the old task's cgroup, and so out of its limits"
            ));
        }
        if let Some(spool) = &spool {
            plan.steps.push(
                "hold its output open, and collect it once its old logmon has gone".to_owned(),
            );
            plan.follows.push(format!("its output goes to the old task's log while that lasts, then to the new job's and to {spool}.stdout"));
        }
        plan.follows.push(match adopt.command.is_empty() {
            true => format!(
                "stopping {id} or draining the node ends it with {}, and with SIGKILL after {}; it is never started again", stop.signal, span(timeout)
            ),
            false => format!("once it ends, the job runs `{}` as {user}", shell_words(&adopt.command)),
        });
        if let Some((run, old)) = orphan.zip(old) {
            plan.follows.extend(about_old_job(analysis, run, old));
        }
        let (namespace, has_tap) = (job.namespace, spool.is_some());
        plan.work = Work::Adopt(Self { namespace, id, job: encoded, main: main.identity, has_tap });
        Ok(())
    }

    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let client = execution.surveyor.client()?;
        // The id derives from the process, so a job of that name is an earlier try at this.
        let earlier = client.job(JobRef { namespace: &self.namespace, id: &self.id }).await?;
        if earlier.is_some_and(|job| !job.stopped) {
            execution.note(format!("the job {} was there already", self.id));
        } else if crate::remedy::is_alive(&self.main) {
            client.register_job(&self.namespace, &self.job).await?;
            execution.outcome.changed = true;
            execution.note(format!("registered the job {}", self.id));
        }
        until_supervised(&self.main, execution, |analysis| self.waits_for(analysis)).await
    }

    fn waits_for(&self, analysis: &Analysis) -> Result<Option<String>, Problem> {
        let observation = &analysis.observation;
        let is_ours = |it: &&Allocation| it.job == self.id && it.namespace == self.namespace;
        let ours = observation.listed().iter().filter(is_ours);
        let Some(allocation) = ours.max_by_key(|it| (it.is_wanted(), it.created)) else {
            return Ok(Some(format!("waiting for {} to be placed", self.id)));
        };
        let status = explain(allocation).text;
        if allocation.tasks.iter().any(|task| task.failed) {
            let hint = format!(
                "see `opsctl alloc logs --stderr {}`; `opsctl job stop --purge {}` clears it",
                allocation.id.short(),
                self.id
            );
            return Err(Problem::new(format!("the stand-in failed: {status}"), hint));
        }
        let is_tap = |it: &Process| {
            it.command.get(1..3).is_some_and(|words| words == ["tap", &self.main.to_string()])
                && analysis.task_cgroup(it.pid()).is_none()
        };
        let is_tapped = !self.has_tap || observation.processes.iter().any(is_tap);
        let has_moved = analysis.task_cgroup(self.main.pid).is_none();
        let is_running = allocation.client_status == crate::model::ClientStatus::Running;
        Ok((!(is_tapped && has_moved && is_running))
            .then(|| format!("waiting for the stand-in: {status}")))
    }
}

fn pinned_job(id: &str, mut task: Task, node: &str, has_command: bool) -> Job {
    let mut group = Group::new("adopted", JobKind::Service, Vec::new());
    if !has_command {
        // A stand-in that is killed must restart at once. If the adopted process has ended, the
        // attempts are soon used up.
        task.restart = RestartPolicy {
            attempts: 3,
            interval: Duration::from_mins(1),
            delay: Duration::from_millis(500),
            mode: RestartMode::Fail,
        };
        group.reschedule = ReschedulePolicy::NEVER;
    }
    (task.resources.cpu_mhz, task.resources.memory_mb) = (10, if has_command { 300 } else { 64 });
    (group.tasks, group.update.max_parallel) = (vec![task], 0);
    let mut job = Job::new(id, JobKind::Service, vec![group]);
    job.constraints.push(Constraint {
        attribute: "${node.unique.id}".to_owned(),
        operator: Operator::Equal,
        value: node.to_owned(),
    });
    job
}

fn about_old_job(analysis: &Analysis, run: &Run, old: &Allocation) -> impl Iterator<Item = String> {
    let (name, id) = (analysis.name(run), old.id.short());
    let stop = shell_words(&["opsctl", "job", "stop", "--namespace", &old.namespace, &old.job]);
    let copy = (old.is_wanted() || analysis.replacement(run).is_some()).then(|| {
        format!("Nomad keeps running its own copy of {name}, and `doctor` warns of that; `{stop}` stops that job, on every node")
    });
    let folder = format!("its old task folder is deleted when allocation {id} is collected");
    copy.into_iter().chain([folder])
}

/// A process chooses its own name, so only harmless characters of it go into a job's.
fn plain(name: &str) -> String {
    name.chars().filter(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')).take(32).collect()
}
