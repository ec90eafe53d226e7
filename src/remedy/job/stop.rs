//! Stopping a job on every node.

use std::time::Duration;

use crate::client::{Client, ClientError, JobRef};
use crate::diagnose::Report;
use crate::model::text::{count, list};
use crate::model::{Agent, Allocation, JobStatus, Subject};
use crate::remedy::plan::Work;
use crate::remedy::{Abort, Ending, Execution, Plan, at_risk, leftovers};

#[derive(Clone, Debug)]
pub struct JobStop {
    job: JobStatus,
    /// Its unfinished allocations, on every node.
    live: Vec<Allocation>,
    purge: bool,
    /// How long to wait for the allocations to end. `None`: not at all.
    wait: Option<Duration>,
    /// A person confirms the plan, and may take long, so a newer version of the job is left running.
    pub is_for_this_version: bool,
}

impl JobStop {
    pub async fn read(
        client: &Client,
        job: JobStatus,
        purge: bool,
        wait: Option<Duration>,
    ) -> Result<Self, ClientError> {
        let mut stop = Self { job, live: Vec::new(), purge, wait, is_for_this_version: false };
        stop.live = stop.unfinished(client).await?;
        Ok(stop)
    }

    pub(in crate::remedy) fn subject(&self) -> Subject {
        Subject::of_job(&self.job.namespace, &self.job.id)
    }

    /// Whether the agent's own node may have orphans that the stop puts at risk.
    pub fn needs_survey(&self, agent: &Agent) -> bool {
        let is_here = self.live.iter().any(|it| Some(&it.node_id) == agent.node_id.as_ref());
        is_here && agent.kind.empties_cgroups()
    }

    /// For a job that is stopped already, the action only stops orphans, waits and checks.
    pub fn makes_request(&self) -> bool {
        !self.job.stopped || self.purge
    }

    pub(in crate::remedy) fn plan(&self, report: &Report) -> Plan {
        let JobStatus { namespace, id, .. } = &self.job;
        let words = ["job", "stop", "--namespace", namespace, id].into_iter();
        let verb = if self.purge { "Stop and purge" } else { "Stop" };
        let live = count(self.live.len(), "live allocation");
        let title = format!("{verb} job {id} in {namespace}, with {live}");
        let mut plan = Plan::new(title, words.chain(self.purge.then_some("--purge")), report);
        let is_its = |id: &_| self.live.iter().any(|it| it.id == *id);
        at_risk::add_strays(&mut plan, report, |task| is_its(&task.alloc), |_| true);
        let steps = [
            self.makes_request().then(|| format!("have the agent stop job {id} on every node")),
            Some(String::from(match self.wait {
                Some(_) => {
                    "wait until its allocations have ended, and check this host for their processes"
                }
                None => "return without waiting for its allocations to end",
            })),
            self.purge.then(|| "purge the job, its allocations and their logs".to_owned()),
        ];
        plan.steps.extend(steps.into_iter().flatten());
        let is_seen = |it| report.agent.local && report.observation().is_here(it);
        let unseen = self.live.iter().filter(|it| !is_seen(it)).count();
        let kills_orphans = report.agent.kind.is_some_and(|it| it.empties_cgroups());
        if unseen > 0 && self.makes_request() && kills_orphans {
            plan.follows.push(format!(
                "the processes of {} cannot be seen from here; Nomad may kill their orphans with SIGKILL",
                count(unseen, "allocation")
            ));
        }
        let adopted = report.observation().listed().iter().filter(|it| is_its(&it.id));
        plan.follows.extend(adopted.filter_map(Allocation::loss_of_adopted));
        plan.work = Work::StopJob(self.clone());
        plan
    }

    pub(in crate::remedy) async fn apply(
        &self,
        execution: &mut Execution<'_>,
    ) -> Result<(), Abort> {
        let (client, job) = (execution.surveyor.client()?, JobRef::from(&self.job));
        if self.is_for_this_version
            && let Some(now) = client.job(job).await?
            && !now.stopped
            && now.version != self.job.version
        {
            let message =
                format!("job {} has changed since the plan, to version {}", job.id, now.version);
            return Err(Abort::new(Ending::Refused, message, "look at it, and stop it again"));
        }
        let permission = client.may_stop_job(job.namespace, self.purge);
        at_risk::stop(&execution.plan.strays, permission, execution).await?;
        if self.makes_request() {
            // A purge would hide the allocations that are to be waited for, so it comes last.
            client.stop_job(job, self.purge && self.wait.is_none()).await?;
            execution.outcome.changed = true;
        }
        if self.wait.is_none() {
            execution.note(format!("job {} is stopping", job.id));
            return Ok(());
        }
        let waits_for = async |_: &mut Execution| {
            let left = self.unfinished(&client).await?;
            let ids = list(left.iter().map(|allocation| allocation.id.short()));
            Ok((!left.is_empty())
                .then(|| format!("{} still to end: {ids}", count(left.len(), "allocation"))))
        };
        execution.poll(self.wait, waits_for).await?;
        let ended = client.job_allocations(job).await.map_err(Abort::unverified)?;
        let verdict = leftovers::check(&ended, execution).await;
        if self.purge {
            client.stop_job(job, true).await?;
        }
        verdict?;
        let state = match (self.purge, self.job.stopped) {
            (true, _) => "is stopped and purged",
            (false, false) => "is stopped",
            (false, true) => "was stopped already",
        };
        let rest = if self.job.is_periodic {
            "; a launch that has begun goes on until it is stopped by its own id"
        } else {
            ""
        };
        execution.note(format!("job {} {state}{rest}", job.id));
        Ok(())
    }

    async fn unfinished(&self, client: &Client) -> Result<Vec<Allocation>, ClientError> {
        let mut allocations = client.job_allocations(JobRef::from(&self.job)).await?;
        allocations.retain(|allocation| !allocation.client_status.is_finished());
        Ok(allocations)
    }
}
