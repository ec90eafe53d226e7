//! The audit log: one line of JSON before an action, and one after.
//!
//! Repairs also hold its lock, so that one cannot reap what another is adopting.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Action, OnProgress, Outcome, Plan, ProcessSummary, is_alive};
use crate::model::{Problem, Subject};
use crate::os;

const FORMAT: u32 = 1;
const LOCK_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Clone, Debug)]
pub struct AuditLog {
    path: PathBuf,
}

/// The records of one action, and its hold on the lock.
pub(super) struct Entry<'a> {
    log: &'a AuditLog,
    /// `None` for a routine action that goes ahead without a record.
    file: Option<File>,
    id: String,
    is_routine: bool,
    /// The last record failed for lack of space.
    is_disk_full: bool,
}

impl AuditLog {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path: path.unwrap_or_else(os::default_audit_log) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The entry of one action. Nothing is recorded until [`Entry::begin`] has succeeded.
    pub(super) fn entry(&self, plan: &Plan) -> Entry<'_> {
        let id = uuid::Uuid::new_v4().to_string();
        Entry { log: self, file: None, id, is_routine: plan.is_routine(), is_disk_full: false }
    }

    /// Whether this action has been taken on this finding id, PID or name before, and its result
    /// still holds. That distinguishes a harmless rerun from a mistyped target.
    pub(super) fn has_settled(&self, action: &Action, target: &str) -> Result<bool, Problem> {
        let mentions = |record: Value| {
            let list = |key: &str| record["plan"][key].as_array().into_iter().flatten();
            let mut named = list("findings").chain(list("processes").map(|it| &it["pid"]));
            let mut identities =
                list("processes").filter_map(|it| it["identity"].as_str()?.parse().ok());
            let mut about = list("about").filter_map(|it| Subject::deserialize(it).ok());
            (named.any(|it| it.to_string().trim_matches('"') == target)
                || action.name().is_some_and(|name| about.any(|it| name.fits(&it))))
                && match (action, record["plan"]["command"][1].as_str()) {
                    (Action::Reap(_), Some("reap")) => !identities.any(|it| is_alive(&it)),
                    (Action::Adopt(_), Some("adopt")) => identities.any(|it| is_alive(&it)),
                    _ => false,
                }
        };
        let search = || {
            if !self.path.try_exists()? {
                return Ok(false);
            }
            for line in BufReader::new(os::open_own_log(&self.path)?).split(b'\n') {
                // A line that a full disk cut short records nothing that was done.
                if serde_json::from_slice(&line?).is_ok_and(mentions) {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        search().map_err(|error: io::Error| {
            let path = self.path.display();
            Problem::new(
                format!("{target} does not exist now, and the audit log {path} cannot say whether it did: {error}"),
                "`opsctl doctor` lists what there is now",
            )
        })
    }

    fn unwritable(&self, error: &io::Error) -> Problem {
        Problem::new(
            format!("cannot write the audit log {}: {error}", self.path.display()),
            "make it writable, or name another file with --audit-log",
        )
    }
}

impl Entry<'_> {
    pub(super) async fn begin(
        &mut self,
        plan: &Plan,
        progress: OnProgress<'_>,
    ) -> Result<(), Problem> {
        let file = os::open_own_log(&self.log.path).map_err(|error| self.failure(&error))?;
        self.file = Some(file);
        if !self.is_routine {
            self.lock(progress).await?;
        }
        self.record(plan).inspect_err(|_| self.file = None)
    }

    pub(super) async fn lock(&self, progress: OnProgress<'_>) -> Result<(), Problem> {
        let start = Instant::now();
        let Some(file) = &self.file else { return Ok(()) };
        while !os::try_lock(file).map_err(|error| self.log.unwritable(&error))? {
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(self.log.unwritable(&io::ErrorKind::WouldBlock.into()));
            }
            progress("waiting for another opsctl action to end".into());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Lets other repairs run while this one only waits.
    pub(super) fn unlock(&self) {
        // At worst the others wait until it ends.
        let _ = self.file.as_ref().map(os::unlock);
    }

    /// Records the action's plan, or a further one that it makes while it runs.
    pub(super) fn record(&mut self, plan: &Plan) -> Result<(), Problem> {
        let plan = Plan { processes: self.recorded(&plan.processes), ..plan.clone() };
        let mut agent = json!(plan.agent);
        // A routine action seldom surveys the node, so `false` would claim more than is known.
        if self.is_routine
            && let Some(keys) = agent.as_object_mut()
        {
            keys.remove("local");
        }
        self.append(json!({
            "event": "begin",
            "user": os::host().unwrap_or_default().user_name(os::current_user()),
            "sudo_user": os::user_behind_root(),
            "agent": agent,
            "plan": plan,
        }))
    }

    pub(super) fn end(
        &mut self,
        outcome: &Outcome,
        error: Option<&Problem>,
    ) -> Result<(), Problem> {
        let (killed, survivors) =
            (self.recorded(&outcome.killed), self.recorded(&outcome.survivors));
        let outcome = Outcome { killed, survivors, ..outcome.clone() };
        self.append(json!({ "event": "end", "outcome": outcome, "error": error }))
    }

    /// A routine action leaves command lines out, because they can hold a job's variables.
    fn recorded(&self, processes: &[ProcessSummary]) -> Vec<ProcessSummary> {
        let mut processes = processes.to_vec();
        if self.is_routine {
            processes.iter_mut().for_each(|it| it.command.clone_from(&it.program));
        }
        processes
    }

    fn append(&mut self, mut record: Value) -> Result<(), Problem> {
        let Some(file) = &mut self.file else { return Ok(()) };
        record["format"] = FORMAT.into();
        record["action"] = self.id.as_str().into();
        record["time"] = jiff::Timestamp::now().to_string().into();
        // A full disk may have cut the last line short, and must not spoil this one too.
        let mut last = [b'\n'];
        let _ = file.seek(SeekFrom::End(-1)).and_then(|_| file.read(&mut last));
        let line = format!("{}{record}\n", if last == [b'\n'] { "" } else { "\n" });
        let written = file.write_all(line.as_bytes()).and_then(|()| file.sync_data());
        written.map_err(|error| self.failure(&error))
    }

    fn failure(&mut self, error: &io::Error) -> Problem {
        self.is_disk_full =
            matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        self.log.unwritable(error)
    }

    /// Whether the action goes ahead although [`Self::begin`] has failed.
    pub(super) fn may_be_skipped(&self, plan: &Plan) -> bool {
        self.is_routine || self.is_disk_full && plan.only_asks_to_stop()
    }
}
