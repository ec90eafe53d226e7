//! Finds stopped executors by polling, because the kernel tells only a parent that a process
//! stopped.

use std::future::pending;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::model::{Pid, ProcessState};
use crate::os;

const ROUND_EVERY: Duration = Duration::from_secs(4);
const CONFIRM_AFTER: Duration = Duration::from_secs(1);
/// A kernel that counts CPU time in ticks can miss a short run, so an unchanged clock is trusted
/// for only this many rounds.
const TRUSTED_ROUNDS: u8 = 30;

/// It checks all executors in one round, so that an idle agent seldom wakes.
#[derive(Clone)]
pub(super) struct Watchdog(mpsc::UnboundedSender<Watched>);

struct Watched {
    pid: Pid,
    alarm: oneshot::Sender<()>,
    /// Its run time when it was last seen asleep, and the rounds since.
    last_asleep: Option<(Duration, u8)>,
}

impl Watchdog {
    /// It lasts as long as the runtime.
    pub(super) fn start() -> Self {
        let (sender, arrivals) = mpsc::unbounded_channel();
        tokio::spawn(Self(sender.clone()).poll(arrivals));
        Self(sender)
    }

    /// Completes when the process has been found stopped twice in a row.
    pub(super) async fn freezes(&self, pid: Pid) {
        let (alarm, raised) = oneshot::channel();
        let _ = self.0.send(Watched { pid, alarm, last_asleep: None });
        if raised.await.is_err() {
            pending().await
        }
    }

    async fn poll(self, mut arrivals: mpsc::UnboundedReceiver<Watched>) {
        let mut all = Vec::new();
        loop {
            sleep(ROUND_EVERY).await;
            all.extend(std::iter::from_fn(|| arrivals.try_recv().ok()));
            all.retain(|watched| !watched.alarm.is_closed());
            for suspect in all.extract_if(.., Watched::is_stopped) {
                tokio::spawn(self.clone().confirm(suspect));
            }
        }
    }

    async fn confirm(self, mut suspect: Watched) {
        sleep(CONFIRM_AFTER).await;
        match suspect.is_stopped() {
            true => _ = suspect.alarm.send(()),
            false => _ = self.0.send(suspect),
        }
    }
}

impl Watched {
    /// A process has to run in order to stop, and its clock is far cheaper to read than its state.
    fn is_stopped(&mut self) -> bool {
        let now = os::run_time(self.pid);
        if let Some((then, rounds @ ..TRUSTED_ROUNDS)) = &mut self.last_asleep
            && now == Some(*then)
        {
            *rounds += 1;
            return false;
        }
        let state = os::process(self.pid).ok().flatten().map(|process| process.state);
        self.last_asleep =
            now.filter(|_| state == Some(ProcessState::Sleeping)).map(|now| (now, 0));
        state == Some(ProcessState::Stopped)
    }
}
