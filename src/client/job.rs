//! Registering, watching and stopping jobs.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Client, ClientError, Method, Request};
use crate::model::job::Launch;
use crate::model::{
    Allocation, Deployment, Evaluation, JobListing, JobPlan, JobStatus, JobVersion, Scheduler,
};
use crate::wire;
use crate::wire::rollout::{Evaluations, Receipt};

/// The full name of a job.
#[derive(Clone, Copy, Debug)]
pub struct JobRef<'a> {
    pub namespace: &'a str,
    pub id: &'a str,
}

impl<'a> From<&'a JobStatus> for JobRef<'a> {
    fn from(job: &'a JobStatus) -> Self {
        Self { namespace: &job.namespace, id: &job.id }
    }
}

impl Client {
    /// Nomad names its leader without a token. The embedded agent has no such route.
    pub(crate) async fn answers_like_nomad(&self) -> bool {
        self.get(&["status", "leader"]).json::<String>().await.is_ok()
    }

    /// Even a refusal counts.
    pub(crate) async fn speaks_http(&self) -> bool {
        let answer = self.get(&["agent", "health"]).query("type", "client").bytes().await;
        matches!(answer, Ok(_) | Err(ClientError::Status { .. }))
    }

    /// `*` lists every namespace that the token can read.
    pub async fn jobs(&self, namespace: &str) -> Result<Vec<JobListing>, ClientError> {
        let request = self.get(&["jobs"]).query("namespace", namespace);
        Ok(request.pages::<wire::rollout::Job>().await?.into_iter().map(Into::into).collect())
    }

    /// Nomad's alone. It silently lacks the namespaces in which the token may not list jobs.
    pub(crate) async fn jobs_of_type(
        &self,
        kinds: &[Scheduler],
    ) -> Result<Vec<JobListing>, ClientError> {
        let tests: Vec<_> = kinds.iter().map(|kind| format!("Type == \"{kind}\"")).collect();
        let request = self.get(&["jobs"]).query("namespace", "*");
        let listed = request.query("filter", &tests.join(" or ")).pages::<wire::rollout::Job>();
        Ok(listed.await?.into_iter().map(Into::into).collect())
    }

    pub async fn job(&self, job: JobRef<'_>) -> Result<Option<JobStatus>, ClientError> {
        Ok(if_found::<wire::rollout::Job>(self.about(job, &[])).await?.map(Into::into))
    }

    /// The job as the agent holds it, with any secrets in it.
    pub async fn job_json(&self, job: JobRef<'_>) -> Result<Option<Value>, ClientError> {
        if_found(self.about(job, &[])).await
    }

    /// On every node. They have their tasks' states, but nothing of their definitions.
    pub async fn job_allocations(&self, job: JobRef<'_>) -> Result<Vec<Allocation>, ClientError> {
        let listed = self.about(job, &["allocations"]).pages::<wire::allocation::Allocation>();
        Ok(listed.await?.into_iter().map(Into::into).collect())
    }

    /// The groups that the scheduler cannot place, each with the reason.
    pub async fn unplaced(&self, job: JobRef<'_>) -> Result<BTreeMap<String, String>, ClientError> {
        Ok(self.evaluations(job).await?.unplaced())
    }

    pub(super) async fn evaluations(&self, job: JobRef<'_>) -> Result<Evaluations, ClientError> {
        self.about(job, &["evaluations"]).json().await
    }

    /// The latest one.
    pub async fn deployment(&self, job: JobRef<'_>) -> Result<Option<Deployment>, ClientError> {
        let latest =
            if_found::<Option<wire::rollout::Deployment>>(self.about(job, &["deployment"]));
        Ok(latest.await?.flatten().map(Into::into))
    }

    /// The latest one of this version, also after the job has gone on to another.
    pub(crate) async fn deployment_of(
        &self,
        job: JobRef<'_>,
        version: u64,
    ) -> Result<Option<Deployment>, ClientError> {
        let all: Vec<wire::rollout::Deployment> = self.about(job, &["deployments"]).json().await?;
        let own = all.into_iter().filter(|it| it.job_version == version);
        Ok(own.max_by_key(|it| it.create_index).map(Into::into))
    }

    /// Newest first.
    pub async fn job_versions(&self, job: JobRef<'_>) -> Result<Vec<JobVersion>, ClientError> {
        let request = self.about(job, &["versions"]).query("diffs", "true");
        Ok(request.json::<wire::job_change::Versions>().await?.into())
    }

    /// A periodic job, if it is still there, and its launches from the oldest on.
    pub async fn launches(
        &self,
        job: JobRef<'_>,
    ) -> Result<(Option<JobListing>, Vec<JobListing>), ClientError> {
        let request = self.get(&["jobs"]).query("namespace", job.namespace).query("prefix", job.id);
        let listed = request.pages::<wire::rollout::Job>().await?;
        let mut listed: Vec<JobListing> = listed.into_iter().map(Into::into).collect();
        let parent = listed.iter().find(|it| it.id == job.id).cloned();
        listed.retain(|it| Launch::of(&it.id).is_some_and(|it| it.parent == job.id));
        listed.sort_by_key(|it| Launch::of(&it.id).map(|it| it.second));
        Ok((parent, listed))
    }

    /// Changes nothing.
    pub(crate) async fn plan_job(
        &self,
        job: JobRef<'_>,
        json: &Value,
    ) -> Result<JobPlan, ClientError> {
        let request = self.change(job, &["plan"]).body(&json!({"Job": json, "Diff": true}));
        Ok(request.json::<wire::job_change::Plan>().await?.into())
    }

    /// Fails unless the job is at the version `from`.
    pub(crate) async fn revert_job(
        &self,
        job: JobRef<'_>,
        to: u64,
        from: u64,
    ) -> Result<Receipt, ClientError> {
        let body = json!({"JobID": job.id, "JobVersion": to, "EnforcePriorVersion": from});
        self.change(job, &["revert"]).body(&body).json().await
    }

    pub(crate) async fn force_launch(&self, job: JobRef<'_>) -> Result<Receipt, ClientError> {
        self.change(job, &["periodic", "force"]).json().await
    }

    pub async fn evaluation(&self, id: &str) -> Result<Option<Evaluation>, ClientError> {
        let found = if_found::<wire::rollout::Evaluation>(self.get(&["evaluation", id])).await?;
        Ok(found.map(Into::into))
    }

    /// Has Nomad turn HCL, and the text of a variable file, into JSON.
    pub(crate) async fn parse_job(
        &self,
        namespace: &str,
        text: &str,
        variables: &str,
    ) -> Result<Value, ClientError> {
        let request = self.request(Method::POST, &["jobs", "parse"]).query("namespace", namespace);
        request.body(&json!({"JobHCL": text, "Variables": variables})).json().await
    }

    pub(crate) async fn validate_job(
        &self,
        namespace: &str,
        job: &Value,
    ) -> Result<Receipt, ClientError> {
        self.submit(&["validate", "job"], namespace, job).await
    }

    /// `job` is Nomad's JSON, such as `wire::job::encode` makes.
    pub async fn register_job(&self, namespace: &str, job: &Value) -> Result<Receipt, ClientError> {
        self.submit(&["jobs"], namespace, job).await
    }

    /// Fails unless the job's `JobModifyIndex` is `index`; 0 stands for no such job.
    pub(crate) async fn register_job_at(
        &self,
        namespace: &str,
        job: &Value,
        index: u64,
    ) -> Result<Receipt, ClientError> {
        let request = self.request(Method::PUT, &["jobs"]).query("namespace", namespace);
        request
            .body(&json!({"Job": job, "EnforceIndex": true, "JobModifyIndex": index}))
            .json()
            .await
    }

    /// Returns before the tasks have ended. After a purge their allocations may no longer be listed.
    pub(crate) async fn stop_job(&self, job: JobRef<'_>, purge: bool) -> Result<(), ClientError> {
        let request = self.request(Method::DELETE, &["job", job.id]);
        let request = request.query("namespace", job.namespace).query("purge", &purge.to_string());
        request.bytes().await.map(drop)
    }

    /// Has the scheduler look at a job again. Returns the id of the evaluation.
    pub(crate) async fn evaluate_job(&self, job: JobRef<'_>) -> Result<String, ClientError> {
        let request = self.change(job, &["evaluate"]).body(&json!({"JobID": job.id}));
        Ok(request.json::<Receipt>().await?.eval_id)
    }

    async fn submit(
        &self,
        path: &[&str],
        namespace: &str,
        job: &Value,
    ) -> Result<Receipt, ClientError> {
        let request = self.request(Method::PUT, path).query("namespace", namespace);
        request.body(&json!({"Job": job})).json().await
    }

    fn change(&self, job: JobRef<'_>, topic: &[&str]) -> Request<'_> {
        self.request(Method::PUT, &[&["job", job.id], topic].concat())
            .query("namespace", job.namespace)
    }

    pub(super) fn about(&self, job: JobRef<'_>, topic: &[&str]) -> Request<'_> {
        self.get(&[&["job", job.id], topic].concat()).query("namespace", job.namespace)
    }
}

async fn if_found<T: DeserializeOwned>(request: Request<'_>) -> Result<Option<T>, ClientError> {
    match request.json().await {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
