//! The history of one run, which the agent and its executors append to a single file.
//!
//! One file, because a short append needs no new block and so still works on a full disk. A reader
//! skips lines that it does not understand: torn ones, and those of a later version.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use serde::{Deserialize, Serialize};

use super::RunFolder;
use crate::model::{Identity, Signal, StopPolicy};
use crate::os::{self, Exit};

/// Stored format: one line of `record` in a run's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// An executor is about to try for the lock.
    Executor(Identity),
    /// The main process exists, and is about to run the command.
    Main(Identity),
    /// This executor has the lock, and the command has been started.
    Supervising(Identity),
    /// From the agent: end the run in this way, and not as its spec says.
    StopPolicy(StopPolicy),
    /// From the agent: end the run.
    Stop,
    /// From the agent: pass this on to the main process.
    Signal(Signal),
    /// The run has had a process that does not descend from its executor.
    Exec,
    /// The main process was alive when it was told to stop.
    Interrupted,
    /// The main process has ended, or will never start.
    #[serde(rename = "outcome")]
    MainExit(MainExit),
    /// The main process has failed, and the kernel has killed another process of the run for lack of memory.
    OomKill,
    /// No process of the run is left, and none can start.
    Ended,
    /// From the driver: this Nomad agent has learnt of the end, so its next start is a new run.
    Destroyed(Identity),
}

/// Stored format: part of an [`Entry`]. It says how a run's main process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MainExit {
    Exited(Exit),
    /// The kernel reported that it killed a process of the run for lack of memory.
    OutOfMemory,
    /// The command could not be started, for this reason.
    Unstartable(String),
    /// It was told to stop before it had started.
    Cancelled,
}

impl MainExit {
    /// Executors of every version say so in these words. The number is the same on Linux and Windows.
    pub(crate) fn is_command_missing(&self) -> bool {
        let Self::Unstartable(why) = self else { return false };
        why.starts_with("cannot run ") && why.ends_with("(os error 2)")
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RunResult {
    pub main_exit: MainExit,
    /// The main process was told to stop.
    pub interrupted: bool,
    /// See [`Entry::OomKill`].
    pub had_oom_kill: bool,
}

/// The result of a run of which nothing is known.
impl Default for RunResult {
    fn default() -> Self {
        Record::default().result()
    }
}

/// The state of a run according to its entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Record {
    /// Every executor that the run has had, oldest first.
    pub executors: Vec<Identity>,
    pub supervisor: Option<Identity>,
    /// The executor that started the command.
    pub starter: Option<Identity>,
    pub main: Option<Identity>,
    pub stop: bool,
    pub stop_policy: Option<StopPolicy>,
    pub signals: Vec<Signal>,
    pub has_exec: bool,
    pub interrupted: bool,
    pub main_exit: Option<MainExit>,
    pub had_oom_kill: bool,
    pub ended: bool,
    pub destroyed_by: Option<Identity>,
}

impl Record {
    /// A run with no plain file has an empty record.
    pub(crate) fn read(folder: &RunFolder) -> io::Result<Self> {
        let (file, mut bytes) =
            (os::unless_missing(os::open_without_waiting(&folder.record()))?, Vec::new());
        let file = file.filter(|file| file.metadata().map_or(true, |it| it.is_file()));
        file.map(|mut file| file.read_to_end(&mut bytes)).transpose()?;
        Ok(Self::parse(&bytes))
    }

    fn parse(bytes: &[u8]) -> Self {
        let lines = bytes.split(|&byte| byte == b'\n');
        let mut record = Self::default();
        for entry in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
            match entry {
                Entry::Executor(executor) => record.executors.push(executor),
                Entry::Main(main) => {
                    (record.starter, record.main) = (record.executors.last().copied(), Some(main));
                }
                Entry::Supervising(executor) => record.supervisor = Some(executor),
                Entry::StopPolicy(policy) => record.stop_policy = Some(policy),
                Entry::Stop => record.stop = true,
                Entry::Signal(signal) => record.signals.push(signal),
                Entry::Exec => record.has_exec = true,
                Entry::Interrupted => record.interrupted = true,
                Entry::MainExit(main_exit) => {
                    // The driver may know an exit that the executor could not see.
                    record.main_exit.take_if(|it| *it == MainExit::Exited(Exit::Unknown));
                    record.main_exit.get_or_insert(main_exit);
                }
                Entry::OomKill => record.had_oom_kill = true,
                Entry::Destroyed(agent) => record.destroyed_by = Some(agent),
                Entry::Ended => record.ended = true,
            }
        }
        record
    }

    pub(crate) fn has_started(&self) -> bool {
        self.main.is_some() && !matches!(self.main_exit, Some(MainExit::Unstartable(_)))
    }

    /// How the run ended, given that it has.
    pub(crate) fn result(&self) -> RunResult {
        let main_exit = self.main_exit.clone().unwrap_or(MainExit::Exited(Exit::Unknown));
        let interrupted = self.interrupted || main_exit == MainExit::Cancelled;
        RunResult { main_exit, interrupted, had_oom_kill: self.had_oom_kill }
    }
}

/// The record's file. Its lock ensures that a run has only one executor at a time.
pub(crate) struct RecordFile(File);

impl RecordFile {
    pub(crate) fn open(folder: &RunFolder) -> io::Result<Self> {
        if folder.record().symlink_metadata().is_ok_and(|it| !it.is_file()) {
            os::remove_tree(&folder.record())?;
        }
        os::create_file(&folder.record(), File::options().read(true).append(true), None).map(Self)
    }

    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        // The newline comes first so that a torn entry cannot swallow the next.
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, entry)?;
        match (&self.0).write(&line)? == line.len() {
            true => Ok(()),
            false => Err(io::ErrorKind::StorageFull.into()),
        }
    }

    pub(super) fn read(&self) -> io::Result<Record> {
        let mut bytes = Vec::new();
        (&self.0).rewind()?;
        (&self.0).read_to_end(&mut bytes)?;
        Ok(Record::parse(&bytes))
    }

    /// A command runs only after the lock's holder has written `Main`. So if an undamaged record has
    /// no `Main` when an executor gets the lock, the command has never run.
    pub(super) fn lock(&self) -> io::Result<bool> {
        os::try_lock(&self.0)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.0.sync_all()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torn_and_unknown_entries_hide_no_other() {
        let record = Record::parse(b"\n{\"main\":{\"bo\n\"stop\"\n{\"later\":1}\n\0\0\n\"ended\"");
        assert_eq!(record, Record { stop: true, ended: true, ..Record::default() });
    }

    #[test]
    fn an_exit_that_nobody_recorded_is_unknown() {
        assert_eq!(
            Record::parse(b"\n\"ended\"").result().main_exit,
            MainExit::Exited(Exit::Unknown)
        );
    }
}
