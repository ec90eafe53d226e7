//! What the agent's workers have found out or done. A report that comes too late changes nothing.

use super::tasks::Tasks;
use super::turn::Turn;
use crate::agent::state::{CheckKey, EventKind, Phase, RunState, Verdict};
use crate::model::job::{ChangeMode, Task};
use crate::model::{AllocId, CheckStatus};
use crate::supervise::Order;

#[derive(Clone, Debug)]
pub(crate) enum Report {
    /// The text holds nothing that the task has said, since it is saved.
    Check(CheckKey, CheckStatus, String),
    /// The check has failed as often as its `check_restart` allows.
    Unhealthy(CheckKey),
    Files {
        alloc: AllocId,
        task: String,
        status: FileStatus,
    },
}

/// About a task's artifacts and templates.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FileStatus {
    Downloaded,
    DownloadFailed(String),
    /// They cannot be rendered just now, for this reason.
    Waiting(String),
    TemplateFailed(String),
    Prepared,
    /// These have been written again under the running task.
    Changed(Vec<ChangeMode>),
}

impl Turn<'_> {
    pub(super) fn take_report(&mut self, report: Report) {
        match report {
            Report::Check(key, status, summary) => {
                self.edit(&key.alloc.clone(), |tasks| tasks.note_check(key, status, summary))
            }
            Report::Unhealthy(key) => self.edit(&key.alloc, |tasks| tasks.restart_for_check(&key)),
            Report::Files { alloc, task, status } => self.edit(&alloc, |tasks| {
                tasks
                    .group
                    .task(&task)
                    .into_iter()
                    .for_each(|it| tasks.note_files(it, status.clone()));
            }),
        };
    }
}

impl Tasks<'_, '_> {
    fn note_files(&mut self, task: &Task, status: FileStatus) {
        match (&self.of(task).phase, status) {
            (Phase::Preparing { .. }, FileStatus::Downloaded) => {
                self.of_mut(task).has_artifacts = true
            }
            (Phase::Preparing { .. }, FileStatus::DownloadFailed(why)) => {
                self.note(task, EventKind::DownloadFailed, why);
                self.retry_or_fail(task);
            }
            (Phase::Preparing { waiting }, FileStatus::Waiting(why))
                if waiting.as_ref() != Some(&why) =>
            {
                self.note(task, EventKind::Template, format!("Missing: {why}"));
                self.of_mut(task).phase = Phase::Preparing { waiting: Some(why) };
            }
            (Phase::Preparing { .. }, FileStatus::TemplateFailed(why)) => {
                self.note(task, EventKind::Killing, format!("Template failed: {why}"));
                self.set_dead(task, Verdict::Failed);
            }
            (Phase::Preparing { .. }, FileStatus::Prepared) => self.begin_run(task),
            (Phase::Live(_), FileStatus::Waiting(why) | FileStatus::TemplateFailed(why)) => {
                self.note(task, EventKind::Template, format!("The file stays as it is: {why}"));
            }
            (Phase::Live(run), FileStatus::Changed(modes)) if run.state == RunState::Supervised => {
                let id = run.id.clone();
                if modes.contains(&ChangeMode::Restart) {
                    let message = "Template with change_mode restart re-rendered";
                    self.note(task, EventKind::RestartRequested, message);
                    return self.end_run(task, &id);
                }
                for (at, mode) in modes.iter().enumerate() {
                    if let (ChangeMode::Signal(signal), false) = (mode, modes[..at].contains(mode))
                    {
                        let message = format!("Template re-rendered; sent {signal}");
                        self.note(task, EventKind::Signalled, message);
                        self.order(task, &id, Order::Signal(*signal));
                    }
                }
            }
            _ => {}
        }
    }
}
