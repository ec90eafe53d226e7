//! The job file and variables that `job run`, `job plan` and `job validate` take.

use std::path::PathBuf;

use opsctl::jobspec::{Diagnostic, Inputs, Invalid, Source};
use opsctl::remedy::{CheckError, Ending, JobFile};
use opsctl::wire::job::Level;

use crate::commands::{Console, Failure, assignment};

#[derive(clap::Args)]
pub(super) struct FileArgs {
    /// A Nomad job file in HCL2 or JSON, or - for standard input
    file: PathBuf,

    /// Set a variable. Overrides --var-file, which overrides NOMAD_VAR_<name>
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,

    /// Set variables from a file in HCL2 or JSON
    #[arg(long = "var-file", value_name = "FILE")]
    variable_files: Vec<PathBuf>,
}

impl FileArgs {
    pub(super) fn read(self) -> Result<JobFile, Failure> {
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
        Ok(JobFile { source: read(&self.file)?, inputs })
    }
}

/// The diagnostics to list, and how the command ends.
pub(super) fn explain(error: CheckError) -> (Vec<Diagnostic>, Failure) {
    match error {
        CheckError::Request(error) => {
            (Vec::new(), Failure { exit: Ending::of_request(&error).into(), problem: error.into() })
        }
        CheckError::Invalid(Invalid(all)) => {
            let errors = all.iter().filter(|it| it.level == Level::Error);
            let message = errors.map(Diagnostic::to_string).collect::<Vec<_>>().join("\n");
            let hint = match message.contains("embedded agent") {
                true => {
                    "nothing was changed; docs/job-files.md says what the embedded agent runs. \
                     Nomad runs the rest, on the same executor with `opsctl driver install`"
                }
                false => "nothing was changed; docs/job-files.md says what a job file may hold",
            };
            (all, Failure::usage(message, hint))
        }
    }
}

pub(super) fn show_warnings(console: Console, diagnostics: &[Diagnostic]) {
    for warning in diagnostics.iter().filter(|it| it.level == Level::Warning && !console.json) {
        console.note(format!("warning: {warning}"));
    }
}
