//! A job file, checked by the rules of the agent that it is for.

use serde_json::Value;

use crate::client::{Client, ClientError, JobRef, Session, job_namespace};
use crate::jobspec::{self, Diagnostic, Inputs, Invalid, Portable, Source};
use crate::model::{AgentKind, JobPlan};
use crate::wire;
use crate::wire::job::Level;

/// A job file with the values of its variables, not yet parsed.
pub struct JobFile {
    pub source: Source,
    pub inputs: Inputs,
}

/// A job that its agent should accept.
#[derive(Clone, Debug)]
pub struct CheckedJob {
    pub(super) json: Value,
    pub(super) file: String,
    pub namespace: String,
    pub id: String,
    pub warnings: Vec<Diagnostic>,
    /// It is JSON from the user, in which Nomad silently drops the keys that it does not know.
    pub(super) may_lose_keys: bool,
}

pub enum CheckError {
    Invalid(Invalid),
    Request(ClientError),
}

impl JobFile {
    pub async fn check(&self, session: &Session) -> Result<CheckedJob, CheckError> {
        let namespace = job_namespace(session.client.namespace());
        match session.agent.kind {
            AgentKind::Embedded => self.check_for_embedded(namespace),
            AgentKind::Nomad => self.check_with_nomad(session, namespace).await,
        }
    }

    pub fn check_for_embedded(&self, namespace: &str) -> Result<CheckedJob, CheckError> {
        let loaded =
            jobspec::load(&self.source, &self.inputs, namespace).map_err(CheckError::Invalid)?;
        Ok(CheckedJob {
            json: wire::job::encode(&loaded.job),
            file: self.source.name.clone(),
            namespace: loaded.job.namespace,
            id: loaded.job.id,
            warnings: loaded.warnings,
            may_lose_keys: false,
        })
    }

    async fn check_with_nomad(
        &self,
        session: &Session,
        namespace: &str,
    ) -> Result<CheckedJob, CheckError> {
        let loaded =
            jobspec::make_portable(&self.source, &self.inputs).map_err(CheckError::Invalid)?;
        let may_lose_keys = matches!(loaded.job, Portable::Json(_));
        let mut json = match loaded.job {
            Portable::Json(json) => json,
            Portable::Hcl { text, variables } => {
                let parsed = session.client.parse_job(namespace, &text, &variables).await;
                parsed.map_err(|error| self.refusal(error))?
            }
        };
        let namespace = jobspec::default_namespace(&mut json, namespace);
        let receipt = session.client.validate_job(&namespace, &json).await;
        let receipt = receipt.map_err(|error| self.refusal(error))?;
        let (file, mut warnings) = (self.source.name.clone(), loaded.warnings);
        warnings.extend(receipt.warnings().iter().map(|it| from_nomad(&file, Level::Warning, it)));
        if !receipt.validation_errors.is_empty() {
            let errors = receipt.validation_errors.iter();
            warnings.extend(errors.map(|it| from_nomad(&file, Level::Error, it)));
            return Err(CheckError::Invalid(Invalid(warnings)));
        }
        let member = |key: &str| {
            let mut members = json.as_object()?.iter();
            members.find(|(name, _)| name.eq_ignore_ascii_case(key))?.1.as_str()
        };
        let id = member("ID").unwrap_or_default().to_owned();
        Ok(CheckedJob { json, file, namespace, id, warnings, may_lose_keys })
    }

    fn refusal(&self, error: ClientError) -> CheckError {
        match &error {
            ClientError::Status { status: 400, body, .. } => {
                CheckError::Invalid(from_nomad(&self.source.name, Level::Error, body).into())
            }
            _ => CheckError::Request(error),
        }
    }
}

impl CheckedJob {
    /// What registering it would do.
    pub async fn plan(&self, client: &Client) -> Result<JobPlan, ClientError> {
        client.plan_job(self.reference(), &self.json).await
    }

    pub(super) fn reference(&self) -> JobRef<'_> {
        JobRef { namespace: &self.namespace, id: &self.id }
    }
}

/// Turns a message of Nomad's into a diagnostic. Nomad calls every job file `input.hcl`.
pub(super) fn from_nomad(file: &str, level: Level, words: &str) -> Diagnostic {
    let located = words.split_once("input.hcl:").and_then(|(_, place)| {
        let (line, rest) = place.split_once(',')?;
        Some((line.parse().ok()?, rest.split_once(": ")?.1))
    });
    let message = located.map_or(words, |(_, message)| message).replace("input.hcl", file);
    let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    Diagnostic { level, file: file.to_owned(), line: located.map(|(line, _)| line), message }
}
