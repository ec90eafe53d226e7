//! The sign that a command is still at work.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use indicatif::ProgressBar;

use super::Text;

const TICK: Duration = Duration::from_millis(120);

/// Shown on a terminal only, and gone once it is dropped.
pub(super) struct Spinner {
    bar: ProgressBar,
    /// The thread that turns it, which ends when the sender is dropped.
    ticker: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Spinner {
    pub(super) fn start(message: &str) -> Self {
        let mut spinner = Self { bar: ProgressBar::new_spinner(), ticker: None };
        spinner.set_message(message);
        if !spinner.is_hidden() {
            let (bar, (stop, stopped)) = (spinner.bar.clone(), mpsc::channel());
            let turn = move || {
                while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    bar.tick();
                }
            };
            // indicatif's own ticker panics if there can be no thread. This spinner stands still.
            spinner.ticker = thread::Builder::new().spawn(turn).ok().map(|it| (stop, it));
        }
        spinner
    }

    pub(super) fn set_message(&self, message: impl Into<Text>) {
        self.bar.set_message(message.into().as_str().to_owned());
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.bar.is_hidden()
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.ticker.take() {
            drop(stop);
            let _ = thread.join();
        }
        self.bar.finish_and_clear();
    }
}
