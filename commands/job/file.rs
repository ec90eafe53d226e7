//! The job file that `run` and `validate` take, checked by the rules of the agent it is for.

use std::path::PathBuf;

use opsctl::client::{ClientError, JobRef};
use opsctl::jobspec::{self, Diagnostic, Inputs, Invalid, Portable, Source};
use opsctl::model::AgentKind;
use opsctl::wire;
use opsctl::wire::job::Level;
use serde_json::Value;

use crate::commands::session::{Session, not_done};
use crate::commands::{Console, Failure};

#[derive(clap::Args)]
pub struct JobFile {
    /// A Nomad job file in HCL2 or JSON, or - for standard input
    file: PathBuf,

    /// Set a variable. Overrides --var-file, which overrides NOMAD_VAR_<name>
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,

    /// Set variables from a file in HCL2 or JSON
    #[arg(long = "var-file", value_name = "FILE")]
    variable_files: Vec<PathBuf>,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The files, read but not yet understood.
pub struct Files {
    pub source: Source,
    inputs: Inputs,
}

/// A job that its agent should accept.
pub struct Checked {
    pub json: Value,
    pub namespace: String,
    pub id: String,
    pub warnings: Vec<Diagnostic>,
    /// It is the user's own JSON, and bound for Nomad, which says nothing of keys it does not know.
    pub may_lose_keys: bool,
}

pub enum Unfit {
    Invalid(Invalid),
    Unchecked(Failure),
}

impl JobFile {
    pub fn read(self) -> Result<Files, Failure> {
        let read = |path: &PathBuf| {
            Source::read(path).map_err(|error| {
                Failure::usage(error.to_string(), "check the path; it takes text of at most 1 MiB")
            })
        };
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("NOMAD_VAR_")?.to_owned(), value.into_string().ok()?))
        });
        let inputs = Inputs {
            environment: environment.collect(),
            files: self.variable_files.iter().map(read).collect::<Result<_, _>>()?,
            flags: self.variables,
        };
        Ok(Files { source: read(&self.file)?, inputs })
    }
}

impl Files {
    pub async fn check(&self, session: &Session) -> Result<Checked, Unfit> {
        let namespace = super::namespace(session.client.namespace());
        match session.agent.kind {
            AgentKind::Embedded => self.check_for_embedded(namespace),
            AgentKind::Nomad => self.check_with_nomad(session, namespace).await,
        }
    }

    pub fn check_for_embedded(&self, namespace: &str) -> Result<Checked, Unfit> {
        let loaded =
            jobspec::load(&self.source, &self.inputs, namespace).map_err(Unfit::Invalid)?;
        Ok(Checked {
            json: wire::job::encode(&loaded.job),
            namespace: loaded.job.namespace,
            id: loaded.job.id,
            warnings: loaded.warnings,
            may_lose_keys: false,
        })
    }

    async fn check_with_nomad(&self, session: &Session, namespace: &str) -> Result<Checked, Unfit> {
        let loaded = jobspec::make_portable(&self.source, &self.inputs).map_err(Unfit::Invalid)?;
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
        let mut found = loaded.warnings;
        found.extend(receipt.warnings().iter().map(|it| self.said(Level::Warning, it)));
        if !receipt.validation_errors.is_empty() {
            found.extend(receipt.validation_errors.iter().map(|it| self.said(Level::Error, it)));
            return Err(Unfit::Invalid(Invalid(found)));
        }
        let member = |key: &str| {
            let mut members = json.as_object()?.iter();
            members.find(|(name, _)| name.eq_ignore_ascii_case(key))?.1.as_str()
        };
        let id = member("ID").unwrap_or_default().to_owned();
        Ok(Checked { json, namespace, id, warnings: found, may_lose_keys })
    }

    fn refusal(&self, error: ClientError) -> Unfit {
        match &error {
            ClientError::Status { status: 400, body, .. } => {
                Unfit::Invalid(self.said(Level::Error, body).into())
            }
            _ => Unfit::Unchecked(not_done(error)),
        }
    }

    /// Nomad's own words about the file, which it calls `input.hcl`.
    pub fn said(&self, level: Level, words: &str) -> Diagnostic {
        let file = self.source.name.clone();
        let located = words.split_once("input.hcl:").and_then(|(_, place)| {
            let (line, rest) = place.split_once(',')?;
            Some((line.parse().ok()?, rest.split_once(": ")?.1))
        });
        let message = located.map_or(words, |(_, message)| message).replace("input.hcl", &file);
        let message = message.split_whitespace().collect::<Vec<_>>().join(" ");
        Diagnostic { level, file, line: located.map(|(line, _)| line), message }
    }
}

impl Checked {
    pub fn reference(&self) -> JobRef<'_> {
        JobRef { namespace: &self.namespace, id: &self.id }
    }
}

impl Unfit {
    /// What to list, and how to end.
    pub fn into_parts(self) -> (Vec<Diagnostic>, Failure) {
        match self {
            Self::Unchecked(failure) => (Vec::new(), failure),
            Self::Invalid(Invalid(all)) => {
                let errors = all.iter().filter(|it| it.level == Level::Error);
                let message = errors.map(Diagnostic::to_string).collect::<Vec<_>>().join("\n");
                let hint = "nothing was changed; docs/job-files.md says what a job file may hold";
                (all, Failure::usage(message, hint))
            }
        }
    }
}

pub fn show_warnings(console: Console, diagnostics: &[Diagnostic]) {
    for warning in diagnostics.iter().filter(|it| it.level == Level::Warning && !console.json) {
        console.note(format!("warning: {warning}"));
    }
}
