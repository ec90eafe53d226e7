//! What to do next about one run, given its record and its orders. No I/O.

use std::time::Duration;

use crate::executor::{Record, RunResult};
use crate::model::{Identity, Signal, StopPolicy};

/// Executors that keep dying sooner than this are replaced less and less often.
const SHORT_LIFE: Duration = Duration::from_millis(50);
const LONGEST_START: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What is to be done about a run. Each order except the last two stands until the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Start it, unless that has happened. Report the loss of its executor.
    Run,
    /// As `Run`, but first give it an executor if it has none.
    Adopt,
    /// End it, whatever happens to its executors.
    Stop,
    /// Leave it without an executor. Report when it has no process left.
    Leave,
    Signal(Signal),
    /// How a later `Stop` is to end it, in place of what its spec says.
    StopPolicy(StopPolicy),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RunEvent {
    /// The command has been started. Repeated whenever the run's executor changes.
    Alive { main: Identity, executor: Option<Identity> },
    /// The run has lost its executor, and nothing more is done about it until the next order.
    ExecutorLost { frozen: bool },
    /// The run cannot be given an executor, for this reason. The attempts go on.
    Trouble(String),
    /// No process of the run is left.
    Ended(RunResult),
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Report(RunEvent),
    /// Until an order arrives, the executor ends or this time has passed.
    Wait(Option<Duration>),
    /// Until a process of a run that has no executor ends.
    WaitForMembers,
    KillExecutor,
    SendStop,
    /// `is_failing`: many executors in a row have died at once.
    Launch {
        is_failing: bool,
    },
}

/// Times are since boot.
#[derive(Default)]
pub(super) struct Decider {
    /// `None`: a loss has been reported, and no order has answered it yet.
    pub order: Option<Order>,
    /// The main process and its executor as last reported, which outlasts the loss of the folder.
    pub main: Option<Identity>,
    pub supervising: Option<Identity>,
    /// The last executor was killed because it was frozen.
    pub frozen: bool,
    /// The current executor has been told to stop the run.
    pub is_stop_sent: bool,
    /// How many launches have followed closely on one another.
    pub launches: u32,
    pub last_launch: Duration,
}

impl Decider {
    pub(super) fn take(&mut self, order: Order) {
        // A stop cannot be taken back.
        if !self.is_stopping() {
            self.order = Some(order);
        }
    }

    /// Whether the last executor was launched so recently that it may not be in the record yet.
    pub(super) fn is_starting(&self, now: Duration) -> bool {
        now.saturating_sub(self.last_launch) < LONGEST_START
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.order == Some(Order::Stop)
    }

    pub(crate) fn note_launch(&mut self, now: Duration) {
        (self.launches, self.last_launch, self.is_stop_sent) = (self.launches + 1, now, false);
    }

    /// `executor` is the one that is alive, whether or not it has the run's lock yet.
    pub(super) fn next(
        &mut self,
        record: &Record,
        executor: Option<Identity>,
        now: Duration,
    ) -> Action {
        if let Some(event) = self.next_event(record, executor) {
            return Action::Report(event);
        }
        let since_launch = now.saturating_sub(self.last_launch);
        match (executor, self.order) {
            (None, _) if record.ended => Action::Report(RunEvent::Ended(record.result())),
            (Some(_), Some(Order::Leave)) => Action::KillExecutor,
            (None, Some(Order::Leave)) => Action::WaitForMembers,
            (_, Some(Order::Stop)) if !self.is_stop_sent => Action::SendStop,
            (Some(_), order) if self.supervising == executor => {
                // Adoption is done, so report the next executor death.
                self.order = order.map(|it| if it == Order::Adopt { Order::Run } else { it });
                Action::Wait(None)
            }
            // Nothing announces that a slow executor has taken the lock, so poll the record.
            (Some(_), _) => Action::Wait(Some(
                (since_launch / 4).clamp(Duration::from_millis(1), Duration::from_millis(250)),
            )),
            (None, None) => Action::Wait(None),
            // A loss after the main process has ended is not reported: no policy applies to it.
            (None, Some(Order::Run)) if self.main.is_some() && record.main_exit.is_none() => {
                self.order = None;
                Action::Report(RunEvent::ExecutorLost { frozen: std::mem::take(&mut self.frozen) })
            }
            (None, Some(_)) => self.launch(record, since_launch),
        }
    }

    fn next_event(&mut self, record: &Record, executor: Option<Identity>) -> Option<RunEvent> {
        // A damaged record may name no supervisor, or an earlier one.
        let supervising =
            executor.filter(|_| [record.supervisor, self.supervising].contains(&executor));
        // Until the first executor says that it supervises, the command may still fail to start.
        let is_settled = record.supervisor.is_some() || executor.is_none();
        let main = self.main.or(record.main.filter(|_| is_settled && record.has_started()))?;
        let is_new = (Some(main), supervising) != (self.main, self.supervising);
        (self.main, self.supervising) = (Some(main), supervising);
        is_new.then_some(RunEvent::Alive { main, executor: supervising })
    }

    fn launch(&mut self, record: &Record, since_launch: Duration) -> Action {
        let has_worked = record.supervisor.is_some_and(|it| record.executors.last() == Some(&it));
        if has_worked && since_launch > SHORT_LIFE {
            self.launches = 0;
        }
        let pause = match self.launches {
            0..3 => Duration::ZERO,
            launches => Duration::from_millis(1 << launches.min(16)).min(LONGEST_PAUSE),
        };
        match since_launch < pause {
            true => Action::Wait(Some(pause - since_launch)),
            false => Action::Launch { is_failing: pause == LONGEST_PAUSE },
        }
    }
}
