//! The ways in which a job is set going.

use super::file::CheckedJob;
use super::file::from_nomad;
use crate::client::{Client, ClientError, JobRef};
use crate::diagnose::Report;
use crate::jobspec::{self, Diagnostic};
use crate::model::job::Launch;
use crate::model::{AgentKind, JobStatus, Problem, SYSBATCH_IS_NOT_REPLACED, Scheduler};
use crate::remedy::{Abort, Execution, Plan, Refusal};
use crate::wire::job::Level;

#[derive(Clone, Debug)]
pub enum Submission {
    File(CheckedJob),
    /// This earlier version becomes the next one.
    Revert(JobStatus, u64),
    /// Batch work that has ended.
    Again(JobStatus),
    /// One launch of a periodic job.
    Launch(JobStatus),
}

/// What the agent has accepted.
pub(super) struct Submitted {
    /// The job to watch. For a launch, that is a new one.
    pub id: String,
    /// Empty if the scheduler has nothing to do.
    pub evaluation: String,
}

impl Submission {
    pub(in crate::remedy) fn job(&self) -> JobRef<'_> {
        match self {
            Self::File(file) => file.reference(),
            Self::Revert(job, _) | Self::Again(job) | Self::Launch(job) => job.into(),
        }
    }

    /// The plan goes into the audit log, so it has nothing of the job's content or variables.
    pub(super) fn plan(&self, agent: AgentKind, report: &Report) -> Result<Plan, Refusal> {
        let JobRef { namespace, id } = self.job();
        let plan = |title: &str, verb: &[&str], last: &[&str], step: String| {
            let words = [&["job"], verb, &["--namespace", namespace], last].concat();
            let plan = Plan::new(format!("{title} job {id} in {namespace}"), words, report);
            Ok(Plan { steps: vec![step], ..plan })
        };
        let refuse =
            |what: &str, hint: String| Err(Refusal::forbidden(format!("job {id} {what}"), hint));
        match self {
            Self::File(CheckedJob { file, .. }) => {
                plan("Run", &["run"], &[file], format!("register job {id} from {file}"))
            }
            Self::Revert(job, version) if job.version == *version => refuse(
                &format!("is at version {version} already"),
                format!("see `opsctl job history {id}`"),
            ),
            Self::Revert(_, version) => {
                let step = format!("register version {version} of job {id} as its next version");
                plan("Revert", &["revert"], &[id, &version.to_string()], step)
            }
            Self::Again(_) if let Some(Launch { parent, .. }) = Launch::of(id) => refuse(
                "is one launch of a periodic job",
                format!("launch another with `opsctl job periodic force {parent}`"),
            ),
            Self::Again(_) if id.contains("/dispatch-") => {
                refuse("was dispatched", "dispatch another with `nomad job dispatch`".to_owned())
            }
            Self::Again(job) if job.kind == Scheduler::Sysbatch && agent.has_servers() => {
                refuse("cannot be run again as it is", SYSBATCH_IS_NOT_REPLACED.to_owned())
            }
            Self::Again(_) => {
                let step =
                    format!("stop job {id}, which has ended, and register it again as it is");
                plan("Repeat", &["restart"], &[id], step)
            }
            Self::Launch(job) if !job.is_periodic => refuse(
                "is not periodic",
                format!("`opsctl job restart {id}` runs batch work again"),
            ),
            Self::Launch(job) if job.stopped => {
                refuse("is stopped", "start it with `opsctl job run FILE`".to_owned())
            }
            Self::Launch(_) => {
                let step = format!("launch job {id} now, even if an earlier launch still runs");
                plan("Launch", &["periodic", "force"], &[id], step)
            }
        }
    }

    pub(super) async fn submit(
        &self,
        client: &Client,
        execution: &mut Execution<'_>,
    ) -> Result<Submitted, Abort> {
        let job = self.job();
        let receipt = match self {
            Self::File(file) => client.register_job(job.namespace, &file.json).await?,
            Self::Revert(current, version) => {
                client.revert_job(job, *version, current.version).await?
            }
            Self::Launch(_) => client.force_launch(job).await?,
            // Neither agent repeats work for a job that is unchanged, unless it has been stopped.
            Self::Again(_) => {
                let gone = || Problem::new("the job was purged meanwhile", "run its file again");
                let json =
                    client.job_json(job).await.map_err(Abort::unverified)?.ok_or_else(gone)?;
                client.stop_job(job, false).await?;
                execution.outcome.changed = true;
                client.register_job(job.namespace, &json).await?
            }
        };
        execution.outcome.changed = true;
        let launch = match self {
            Self::Launch(_) => {
                client.evaluation(&receipt.eval_id).await.map_err(Abort::unverified)?
            }
            _ => None,
        };
        let id = launch.map_or(job.id.to_owned(), |it| it.job);
        Ok(Submitted { id, evaluation: receipt.eval_id })
    }

    /// The keys of a JSON file that Nomad has dropped.
    pub(super) async fn lost_keys(&self, client: &Client) -> Result<Vec<Diagnostic>, ClientError> {
        let Self::File(CheckedJob { json, file, may_lose_keys: true, .. }) = self else {
            return Ok(Vec::new());
        };
        let stored = client.job_json(self.job()).await?;
        let paths = stored.iter().flat_map(|stored| jobspec::ignored_keys(json, stored));
        let message =
            |path| format!("Nomad does not know {path}, and has registered the job without it");
        Ok(paths.map(|path| from_nomad(file, Level::Warning, &message(path))).collect())
    }
}
