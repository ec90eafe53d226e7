//! What an executor does next. No I/O.

use std::time::Duration;

/// How far the run is on its way to its end. Deadlines are times since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Running,
    /// The main process has been asked to stop.
    Stopping {
        deadline: Duration,
    },
    /// The main process is gone, and what it left behind has been asked to stop.
    Clearing {
        deadline: Duration,
    },
    Killing,
}

/// What is left of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Left {
    Main,
    Others,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Wait,
    AskMain,
    AskOthers,
    KillAll,
    Finish,
}

impl Stage {
    pub fn next(self, left: Left, stop: bool, now: Duration, grace: Duration) -> (Self, Action) {
        use Stage::{Clearing, Killing, Running, Stopping};
        let fresh = now.saturating_add(grace);
        match (self, left) {
            (_, Left::Nothing) => (self, Action::Finish),
            (Running, Left::Main) if stop => (Stopping { deadline: fresh }, Action::AskMain),
            (Running, Left::Main) => (self, Action::Wait),
            (Running, Left::Others) => (Clearing { deadline: fresh }, Action::AskOthers),
            (Stopping { deadline } | Clearing { deadline }, _) if now >= deadline => {
                (Killing, Action::KillAll)
            }
            (Stopping { deadline }, Left::Others) => (Clearing { deadline }, Action::AskOthers),
            (Stopping { .. } | Clearing { .. }, _) => (self, Action::Wait),
            (Killing, _) => (self, Action::KillAll),
        }
    }

    pub fn deadline(self) -> Option<Duration> {
        match self {
            Self::Stopping { deadline } | Self::Clearing { deadline } => Some(deadline),
            Self::Running | Self::Killing => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn actions(stop: bool, looks: &[(u64, Left)]) -> Vec<Action> {
        let mut stage = Stage::Running;
        let look = |&(second, left)| {
            let next = stage.next(left, stop, Duration::from_secs(second), Duration::from_secs(5));
            stage = next.0;
            next.1
        };
        looks.iter().map(look).collect()
    }

    #[test]
    fn a_wrapper_and_its_stubborn_child_share_one_timeout() {
        use Action::*;
        let looks = [
            (0, Left::Main),
            (3, Left::Others),
            (4, Left::Others),
            (5, Left::Others),
            (6, Left::Nothing),
        ];
        assert_eq!(actions(true, &looks), [AskMain, AskOthers, Wait, KillAll, Finish]);
    }

    #[test]
    fn what_outlives_the_main_process_is_ended_unasked() {
        use Action::*;
        let looks = [(0, Left::Main), (9, Left::Others), (14, Left::Others), (15, Left::Others)];
        assert_eq!(actions(false, &looks), [Wait, AskOthers, KillAll, KillAll]);
    }
}
