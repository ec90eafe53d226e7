//! The processes of a run, for whoever is not their ancestor: an adopting executor, or the agent.

use std::io;

use super::{Record, RunFolder, logs};
use crate::model::{Identity, Pid, RUN_ID_VARIABLE};
use crate::os::{self, Containment};

/// No one kind of evidence is enough: a process can leave its cgroup, its tag, its session and its
/// parent. So all of them count, and a process that has once been found stays a member.
pub(crate) struct Members {
    containment: Containment,
    run: String,
    /// The one that the run's first executor led.
    session: Option<Pid>,
    known: Vec<Identity>,
}

impl Members {
    pub(crate) fn of(
        folder: &RunFolder,
        containment: &Containment,
        known: impl IntoIterator<Item = Identity>,
        record: &Record,
    ) -> Self {
        let run = folder.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        let session = record.starter.map(|executor| executor.pid);
        Self { containment: containment.clone(), run, session, known: known.into_iter().collect() }
    }

    /// The processes through which a deleted output can be opened, as far as they can be found. This
    /// also remembers the descendants that the known members have now.
    pub(crate) fn holders(&mut self, folder: &RunFolder) -> Vec<Identity> {
        let found = if logs::has_outputs(folder) { os::trees(&self.known) } else { self.scan() };
        self.known = found.unwrap_or_else(|_| self.known.clone());
        self.known.clone()
    }

    pub(crate) fn scan(&mut self) -> io::Result<Vec<Identity>> {
        let escaped = self.containment.escaped(self.session, (RUN_ID_VARIABLE, &self.run))?;
        self.known = self.containment.members(&[escaped, self.known.clone()].concat())?;
        Ok(self.known.clone())
    }
}
