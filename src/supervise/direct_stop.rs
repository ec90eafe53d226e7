//! Ends a run when no executor can be told to, or none can be started. It needs no disk space and
//! no PID, so a task that has used up either can still be stopped.

use std::time::Duration;

use super::run::RunSetup;
use crate::executor::terminator::Terminator;
use crate::executor::{MainExit, Members, Record, RunResult};
use crate::model::termination::Termination;
use crate::model::{Identity, StopPolicy};
use crate::os::Pinned;

/// How often to check whether the last, exiting processes are gone.
const EXITING_EVERY: Duration = Duration::from_millis(10);

pub(super) struct DirectStop {
    terminator: Terminator,
    members: Members,
    main: Option<Identity>,
    /// The main process was alive when the stop began.
    interrupted: bool,
}

impl DirectStop {
    pub(super) fn begin(
        setup: &RunSetup,
        stop: StopPolicy,
        record: &Record,
        main: Option<Identity>,
        executor: Option<Identity>,
    ) -> Self {
        let main = main.or(record.main);
        // Without cgroups, a run's first executor is the only ancestor of all its processes.
        let roots = main.into_iter().chain(executor);
        let pinned = main.and_then(|main| Pinned::open(&main).ok().flatten());
        Self {
            terminator: Terminator::new(Termination::new(stop, main.as_ref()), main),
            members: Members::of(&setup.folder, &setup.containment, roots, record),
            interrupted: pinned.is_some_and(|main| !main.has_exited().unwrap_or(false)),
            main,
        }
    }

    /// Returns how soon to go on. `None`: no process is left but the executor.
    pub(super) fn advance(
        &mut self,
        setup: &RunSetup,
        executor: Option<Identity>,
    ) -> Option<Duration> {
        let mut scan = self.members.scan();
        scan.iter_mut().for_each(|all| all.retain(|it| executor.is_none_or(|own| !own.is(it))));
        let pause = self.terminator.advance(scan, || _ = setup.containment.kill());
        pause.or_else(|| setup.containment.is_populated().unwrap_or(true).then_some(EXITING_EVERY))
    }

    pub(super) fn result(&self, record: &Record) -> RunResult {
        let recorded = record.result();
        match (&record.main_exit, self.main.or(record.main)) {
            (None, None) => {
                RunResult { main_exit: MainExit::Cancelled, interrupted: true, ..recorded }
            }
            _ => RunResult { interrupted: recorded.interrupted || self.interrupted, ..recorded },
        }
    }
}
