//! Which job, and which of its strays, an operator means by a name.

use std::collections::BTreeSet;
use std::fmt;

use super::target::subject_of;
use super::{Refusal, RefusalKind};
use crate::diagnose::Report;
use crate::model::text::{count, list, printable};
use crate::model::{Code, Finding, FindingId, Problem, Subject};

/// `JOB`, `TASK` or `JOB/TASK`. A periodic or parameterized job includes its launches.
#[derive(Clone, Debug)]
pub struct Name {
    text: String,
    /// `None`: any.
    namespace: Option<String>,
}

/// The one job that a name fits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NamedJob {
    id: String,
    /// A run whose allocation is gone may not say which it is.
    pub(super) namespace: Option<String>,
}

impl Name {
    /// `None` for a word with the form of a finding's id, even if no such finding exists: an id
    /// that has gone stale must not come to mean a job. Nor is a name empty or like a flag.
    pub fn new(text: &str, namespace: Option<String>) -> Option<Self> {
        let is_name = !text.is_empty() && !text.starts_with('-') && !FindingId::is_form_of(text);
        is_name.then(|| Self { text: text.to_owned(), namespace: namespace.filter(|it| it != "*") })
    }

    /// It fits nothing whose job is unknown, since many jobs can have a task of one name.
    pub(super) fn fits(&self, subject: &Subject) -> bool {
        let is_task = |name: &str| subject.task.as_deref() == Some(name);
        let is_both = |(job, task): (&str, &str)| subject.is_of_job(job) && is_task(task);
        subject.job.is_some()
            && (self.namespace.is_none() || self.namespace == subject.namespace)
            && (subject.is_of_job(&self.text)
                || is_task(&self.text)
                || self.text.rsplit_once('/').is_some_and(is_both))
    }

    /// Healthy jobs count too. Otherwise a name would mean whichever job has a stray just now.
    pub(super) fn job(&self, report: &Report) -> Result<NamedJob, Refusal> {
        let analysis = &report.analysis;
        let listed = analysis.observation.listed().iter().flat_map(|allocation| {
            allocation.tasks.iter().map(|task| Subject::of(allocation, Some(&task.name)))
        });
        let runs = analysis.attribution.runs.iter().map(|run| analysis.subject(run));
        let subjects = listed.chain(runs).chain(report.findings.iter().map(Finding::subject));
        let fitting: Vec<_> = subjects.filter(|it| self.fits(it)).collect();
        let mut jobs: BTreeSet<_> = fitting.iter().map(NamedJob::of).collect();
        if jobs.len() > 1 {
            let described = |subject: &Subject| {
                let (job, task) = (NamedJob::of(subject), subject.task.as_ref()?);
                Some(format!("{}/{task} in {}", job.id, job.place()))
            };
            let lines: BTreeSet<_> = fitting.iter().filter_map(described).collect();
            let hint =
                "name one as JOB/TASK or with --namespace, or give an id from `opsctl doctor`";
            return Err(ambiguous(
                format!("{self} fits {}", count(jobs.len(), "job")),
                lines,
                hint,
            ));
        }
        jobs.pop_first().ok_or_else(|| self.unknown(report, "finding, job or task"))
    }

    /// The finding of the only orphan that it fits.
    pub(super) fn orphan<'a>(&self, report: &'a Report) -> Result<&'a Finding, Refusal> {
        let subject = |finding| subject_of(&report.analysis, finding);
        let orphans = report.findings.iter().filter(|it| it.code == Code::Orphan);
        match orphans.filter(|it| self.fits(&subject(it))).collect::<Vec<_>>()[..] {
            [] => Err(self.unknown(report, "orphan of a job or task named")),
            [only] => Ok(only),
            ref several => {
                let lines = several.iter().map(|it| {
                    let (subject, pids) = (subject(it), list(&it.pids));
                    let (job, task) = (NamedJob::of(&subject), subject.task.unwrap_or_default());
                    format!("{}: {}/{task} in {}, pid {pids}", it.id, job.id, job.place())
                });
                let message = format!("{self} fits {}", count(several.len(), "orphan"));
                Err(ambiguous(message, lines, "name one by its id"))
            }
        }
    }

    fn unknown(&self, report: &Report, noun: &str) -> Refusal {
        let mut refusal = Refusal::unknown(report, noun, self);
        // The namespace may come from a variable that the operator has forgotten.
        if let (RefusalKind::Unknown(_), Some(namespace)) = (&refusal.kind, &self.namespace) {
            refusal.problem.message += &format!(" in namespace {namespace}");
        }
        refusal
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl NamedJob {
    fn of(subject: &Subject) -> Self {
        let id = subject.parent_job().unwrap_or_default().to_owned();
        Self { id, namespace: subject.namespace.clone() }
    }

    fn place(&self) -> String {
        self.namespace
            .as_ref()
            .map_or("an unknown namespace".into(), |it| format!("namespace {it}"))
    }
}

impl fmt::Display for NamedJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "job {} in {}", self.id, self.place())
    }
}

fn ambiguous(message: String, lines: impl IntoIterator<Item = String>, hint: &str) -> Refusal {
    // A line break in a job's name must not pass for another entry.
    let lines = lines.into_iter().map(|line| format!("\n  {}", printable(&line)));
    let message = format!("{message}:{}", lines.collect::<String>());
    Refusal { kind: RefusalKind::Ambiguous, problem: Problem::new(message, hint) }
}
