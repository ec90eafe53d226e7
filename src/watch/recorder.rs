//! Takes the events of every part of a watch, and keeps them and the watch's state on disk.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::activity::Activity;
use super::incidents::{Incidents, Notice};
use super::{Output, WatchError};
use crate::history::{HEARTBEAT, LONGEST_SILENCE, Store};
use crate::model::{Death, Event, EventKind, Problem, Snapshot};
use crate::os;
use crate::survey::{add_cgroups_of_bystanders, stored};

const PRUNE_EVERY: Duration = Duration::from_mins(10);

/// Stored format: `state.json`. With it, the next watch repeats no event and no notice.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    pub activity: Activity,
    pub incidents: Incidents,
    /// When each repair of the last hour began.
    pub repairs: Vec<Timestamp>,
    /// A repair was due, and the budget has had no room since.
    pub is_budget_spent: bool,
    /// The notices that `--notify` has not been given yet.
    pub outbox: VecDeque<Notice>,
    pub deaths: Vec<Death>,
}

pub(super) struct Recorder<'a> {
    pub state: RefCell<State>,
    /// Tells that the outbox has a notice.
    pub has_notice: Notify,
    saved: RefCell<State>,
    store: RefCell<Store>,
    output: &'a dyn Output,
    has_event: Notify,
    /// The failures that last, by what has failed.
    warnings: RefCell<BTreeMap<&'static str, String>>,
}

impl<'a> Recorder<'a> {
    pub(super) fn open(store: Store, output: &'a dyn Output) -> Result<Self, WatchError> {
        let (state, damage) = match store.load_state::<State>() {
            Ok(state) => (state.unwrap_or_default(), None),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                let message = format!("cannot read the history's state.json: {error}");
                return Err(WatchError::Failed(Problem::new(
                    message,
                    "upgrade opsctl, or name another --history-dir",
                )));
            }
            Err(error) => (State::default(), Some(error)),
        };
        let recorder = Self {
            saved: state.clone().into(),
            state: state.into(),
            has_notice: Notify::new(),
            store: store.into(),
            output,
            has_event: Notify::new(),
            warnings: RefCell::default(),
        };
        recorder.check(
            "read state.json, so open incidents are reported again",
            damage.map_or(Ok(()), Err),
        );
        Ok(recorder)
    }

    pub(super) fn record(&self, event: Event) {
        self.output.event(&event);
        self.store.borrow_mut().push(event);
        self.has_event.notify_one();
    }

    /// Records a failure to do something, but only once for as long as it lasts.
    pub(super) fn check(&self, doing: &'static str, result: Result<(), impl ToString>) {
        let Err(error) = result else { return drop(self.warnings.borrow_mut().remove(doing)) };
        let error = error.to_string();
        if self.warnings.borrow_mut().insert(doing, error.clone()).is_none() {
            self.record(Event::now(EventKind::Warning, format!("cannot {doing}: {error}")));
        }
    }

    /// Returns the name of the file. A full disk costs only the snapshot.
    pub(super) async fn keep_snapshot(
        &self,
        about: &str,
        mut snapshot: Snapshot,
    ) -> Option<String> {
        let time = snapshot.latest.taken;
        let json = os::blocking_io(move || {
            add_cgroups_of_bystanders(&mut snapshot.latest);
            stored::encode(snapshot)
        });
        let kept =
            json.await.and_then(|json| self.store.borrow_mut().add_snapshot(time, about, &json));
        self.check("keep a snapshot", kept.as_ref().map(drop));
        kept.ok()
    }

    /// What cannot be written now is written by a later call.
    pub(super) fn flush(&self) {
        let written = self.write();
        self.check("write the history", written);
    }

    /// The events go first: after a kill, one that is recorded twice is better than one that is lost.
    fn write(&self) -> io::Result<()> {
        let (mut store, state, mut saved) =
            (self.store.borrow_mut(), self.state.borrow(), self.saved.borrow_mut());
        store.flush()?;
        if state.deaths != saved.deaths {
            store.save_deaths(&state.deaths)?;
        }
        if *state != *saved {
            store.save_state(&*state)?;
            saved.clone_from(&state);
        }
        Ok(())
    }

    /// Events that come together are written together.
    pub(super) async fn keep_writing(&self) {
        let mut pruned: Option<Instant> = None;
        loop {
            self.flush();
            if pruned.is_none_or(|it| it.elapsed() > PRUNE_EVERY) {
                let result = self.store.borrow_mut().prune();
                self.check("remove old history", result);
                pruned = Some(Instant::now());
            }
            let (start, start_time) = (Instant::now(), Timestamp::now());
            let _ = tokio::time::timeout(HEARTBEAT, self.has_event.notified()).await;
            if start.elapsed() > LONGEST_SILENCE {
                self.store.borrow_mut().push_gap(start_time);
            }
        }
    }
}
