//! Running `doctor` on many nodes through a job, and removing that job again.

use super::plan::Work;
use super::{Abort, Ending, Execution, Measure, Plan, Progress};
use crate::client::{LookupError, Session};
use crate::diagnose::Report;
use crate::fleet::{DoctorJob, Fleet, Gathering, JOB_ID, Submission, SubmitError};
use crate::model::text::{count, shell_words, span};
use crate::model::{NodeListing, Problem};
use crate::os::Shutdown;

#[derive(Clone, Debug)]
pub struct FleetDoctor {
    pub job: DoctorJob,
    nodes: Vec<NodeListing>,
}

impl FleetDoctor {
    /// Finds the nodes that the job is for.
    pub async fn read(session: &Session, job: DoctorJob) -> Result<Self, LookupError> {
        if !session.agent.kind.has_servers() {
            let message = "the embedded agent is one node, and has no fleet";
            let hint = "gather `opsctl doctor --json` from each host, and merge them with --from";
            return Err(Problem::new(message, hint).into());
        }
        let mut nodes = session.client.nodes().await?;
        nodes.retain(|node| job.filter.covers(node));
        if nodes.is_empty() {
            let hint = "`nomad node status` lists the nodes with their datacenter, pool and class";
            return Err(Problem::new("no node is among those chosen", hint).into());
        }
        Ok(Self { job, nodes })
    }

    pub(super) fn plan(&self, report: &Report) -> Plan {
        let able = self.nodes.iter().filter(|node| node.obstacle().is_none()).count();
        let nodes = format!("{able} of {}", count(self.nodes.len(), "node"));
        let words = ["fleet", "doctor"].map(str::to_owned).into_iter().chain(self.job.flags());
        let mut plan = Plan::new(format!("Check {nodes}"), words, report);
        plan.steps.push(format!("run the job {JOB_ID} on {nodes}"));
        plan.steps.push("collect their reports, and remove the job".to_owned());
        plan.work = Work::FleetDoctor(self.clone());
        plan
    }

    pub(super) async fn apply(&self, execution: &mut Execution<'_>) -> Result<(), Abort> {
        let Self { job, nodes } = self;
        let client = &execution.surveyor.client()?;
        let servers = Some(client.servers().await.map_err(|error| error.to_string()));
        let purge = ["nomad", "job", "stop", "-purge", "-namespace", &job.namespace, JOB_ID];
        let removal = format!("remove it with `{}`", shell_words(&purge));

        // From here on Ctrl-C must not end opsctl before it has removed the job.
        let mut shutdown = Shutdown::listen().map_err(|error| {
            Problem::new(format!("cannot listen for Ctrl-C: {error}"), "try again")
        })?;
        let (submission, mut gathering) = (Submission { client, job }, Gathering::new(nodes));
        let submitted = submission.submit().await;
        if submitted.is_err() {
            // The first failure is the one to report, and a job that is left behind expires.
            let _ = submission.remove().await;
        }
        let evaluation = submitted.map_err(|error| match error {
            SubmitError::Client(error) => error.into(),
            SubmitError::Busy(expires) => {
                let until = expires.map(|time| format!(", until {time:.0}")).unwrap_or_default();
                let message = format!("another run has the job {JOB_ID}{until}; nothing changed");
                Abort::new(Ending::Refused, message, format!("wait for it, or {removal}"))
            }
        })?;
        execution.outcome.changed = true;
        let gather = submission.gather(&evaluation, &mut gathering, |done| {
            let measure = Some(Measure::Done { done, total: nodes.len() });
            (execution.progress)(Progress { measure, .."waiting for the nodes' reports".into() });
        });
        let is_interrupted = tokio::select! {
            _ = tokio::time::timeout(job.timeout, gather) => false,
            () = shutdown.requested() => true,
        };
        let late = format!("no report within {}", span(job.timeout));
        let results = gathering.finish(if is_interrupted { "interrupted" } else { &late });
        execution.outcome.details.fleet = Some(Fleet::new(results, servers));
        submission.remove().await.map_err(|error| {
            Abort::new(Ending::Survived, format!("the job was not removed: {error}"), removal)
        })?;
        if is_interrupted {
            let message = "interrupted; the job is removed";
            return Err(Abort::new(Ending::GaveUp, message, "run it again"));
        }
        Ok(())
    }
}
