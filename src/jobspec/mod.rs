//! Job files: Nomad's HCL2, and its JSON.
//!
//! For the embedded agent, a file is converted to Nomad's JSON and checked by `wire::job::decode`,
//! as an API request is. For Nomad, the file is only made self-contained and Nomad parses it, so
//! that settings which opsctl does not know are not lost.

mod diagnostic;
mod hcl;
mod json;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::diagnostic::{Diagnostic, Invalid};
pub use self::json::ignored_keys;
pub use self::source::Source;
use crate::model::job::Job;
use crate::wire::job::{self as wire, JobProblem};

/// Values for a file's variables. Each field overrides the ones before it.
#[derive(Debug, Default)]
pub struct Inputs {
    /// From `NOMAD_VAR_<name>`, without the prefix.
    pub environment: Vec<(String, String)>,
    pub files: Vec<Source>,
    pub flags: Vec<(String, String)>,
}

/// The job in a file, and warnings about what will be ignored.
#[derive(Debug)]
pub struct Loaded<T> {
    pub job: T,
    pub warnings: Vec<Diagnostic>,
}

/// A job in a form that Nomad can read without our files and our environment.
#[derive(Debug, PartialEq)]
pub enum Portable {
    Json(Value),
    Hcl { text: String, variables: String },
}

/// Reads a job for the embedded agent. `namespace` applies if the file names none.
pub fn load(source: &Source, inputs: &Inputs, namespace: &str) -> Result<Loaded<Job>, Invalid> {
    let mut unchecked =
        if source.is_json() { json::read(source, inputs)? } else { hcl::read(source, inputs)? };
    default_namespace(&mut unchecked.json, namespace);
    let report = |problems: Vec<JobProblem>| {
        let located = problems.iter().map(|problem| {
            source.diagnostic(
                problem.level,
                unchecked.offsets.find(&problem.path),
                problem.to_string(),
            )
        });
        diagnostic::in_order(unchecked.warnings.iter().cloned().chain(located).collect())
    };
    match wire::decode(&unchecked.json) {
        Ok(accepted) => Ok(Loaded { job: accepted.job, warnings: report(accepted.warnings) }),
        Err(rejected) => Err(Invalid(report(rejected.problems))),
    }
}

/// Prepares a job for Nomad. Only its syntax and its variables are checked here.
pub fn make_portable(source: &Source, inputs: &Inputs) -> Result<Loaded<Portable>, Invalid> {
    if source.is_json() {
        let unchecked = json::read(source, inputs)?;
        Ok(Loaded { job: Portable::Json(unchecked.json), warnings: unchecked.warnings })
    } else {
        hcl::make_portable(source, inputs)
    }
}

/// Gives a job object this namespace unless it has one, and returns the one that it then has.
pub(crate) fn default_namespace(job: &mut Value, namespace: &str) -> String {
    let Some(members) = job.as_object_mut() else { return namespace.to_owned() };
    let key = members.keys().find(|key| key.eq_ignore_ascii_case("Namespace")).cloned();
    let value = members.entry(key.unwrap_or_else(|| "Namespace".to_owned())).or_insert(Value::Null);
    if value.is_null() || *value == "" {
        *value = namespace.into();
    }
    value.as_str().unwrap_or(namespace).to_owned()
}

/// A job as JSON, not yet checked.
struct UncheckedJob {
    json: Value,
    offsets: Offsets,
    warnings: Vec<Diagnostic>,
}

/// Where in the file each value of an [`UncheckedJob`] came from, by [`JobProblem::path`].
#[derive(Default)]
struct Offsets(BTreeMap<String, usize>);

impl Offsets {
    fn record(&mut self, path: &str, offset: usize) {
        self.0.entry(path.to_ascii_lowercase()).or_insert(offset);
    }

    /// The offset of the value, or of the nearest thing around it if it is missing.
    fn find(&self, path: &str) -> Option<usize> {
        let path = path.to_ascii_lowercase();
        let mut outwards =
            std::iter::successors(Some(path.as_str()), |path| Some(path.rsplit_once('/')?.0));
        outwards.find_map(|path| self.0.get(path).copied())
    }
}
