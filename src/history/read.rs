//! Reading the events, and choosing among them.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use jiff::Timestamp;

use super::{History, LONGEST_SILENCE, decode, files_in, gap};
use crate::model::text::count;
use crate::model::{Event, EventKind, Unchecked, duration};
use crate::os::{self, Pinned};

/// Events, and what could not be read of them.
#[derive(Debug, Default)]
pub struct Timeline {
    pub events: Vec<Event>,
    pub unchecked: Vec<Unchecked>,
}

/// `None` stands for all.
#[derive(Debug, Default)]
pub struct Query {
    pub job: Option<String>,
    pub namespace: Option<String>,
    pub since: Option<Timestamp>,
}

impl History {
    /// With the gap that lasts now, if nothing is watching.
    pub fn read(&self) -> Timeline {
        let mut timeline = Timeline::default();
        let unreadable = |path: &Path, error: io::Error| {
            Unchecked::gap(path.display().to_string(), error.to_string())
        };
        match files_in(&self.events(), "jsonl") {
            Ok(files) => {
                for path in files {
                    let read = self.read_file(&path, &mut timeline);
                    timeline.unchecked.extend(read.err().map(|it| unreadable(&path, it)));
                }
            }
            Err(error) => timeline.unchecked.push(unreadable(&self.folder, error)),
        }
        match self.open_gap() {
            Ok(gap) => timeline.events.extend(gap),
            Err(error) => timeline.unchecked.push(unreadable(&self.lock(), error)),
        }
        timeline
    }

    fn read_file(&self, path: &Path, timeline: &mut Timeline) -> io::Result<()> {
        // The watch may have removed it since it was listed.
        let Some(file) = os::unless_missing(os::open_without_waiting(path))? else { return Ok(()) };
        let mut damaged = 0;
        for line in BufReader::new(file).split(b'\n') {
            match Some(line?).filter(|it| !it.is_empty()).map(|it| decode::<Event>(&it)) {
                Some(Ok(event)) => timeline.events.push(self.with_snapshot_path(event)),
                Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => {
                    return Err(error);
                }
                Some(Err(_)) => damaged += 1,
                None => {}
            }
        }
        if damaged > 0 {
            let what = format!("{} of {}", count(damaged, "line"), path.display());
            timeline
                .unchecked
                .push(Unchecked::note(what, "cut short, as by a power cut or a full disk"));
        }
        Ok(())
    }

    /// A snapshot can be removed long before its event.
    fn with_snapshot_path(&self, event: Event) -> Event {
        let path = event.snapshot.as_ref().map(|name| self.snapshots().join(name));
        Event {
            snapshot: path.filter(|it| it.is_file()).map(|it| it.display().to_string()),
            ..event
        }
    }

    fn open_gap(&self) -> io::Result<Option<Event>> {
        let now = Timestamp::now();
        let Some(heartbeat) = self.last_heartbeat()? else {
            let why = format!(", and `opsctl watch` has never used {}", self.folder.display());
            return Ok(Some(gap(now, None, &why)));
        };
        let watcher = self.watcher().map(|it| Pinned::open(&it.process)).transpose()?.flatten();
        let is_alive = watcher.map(|it| it.has_exited()).transpose()? == Some(false);
        Ok(match (is_alive, duration::between(heartbeat, now) > LONGEST_SILENCE) {
            (true, false) => None,
            (true, true) => Some(gap(heartbeat, None, ": the watch is frozen, or cannot write")),
            (false, _) => Some(gap(heartbeat, None, " since then")),
        })
    }

    pub(super) fn last_heartbeat(&self) -> io::Result<Option<Timestamp>> {
        let changed = os::unless_missing(self.lock().metadata())?.map(|it| it.modified());
        changed.map(|it| it?.try_into().map_err(io::Error::other)).transpose()
    }
}

impl Timeline {
    /// Oldest first.
    pub fn select(mut self, query: &Query) -> Self {
        self.events.retain(|event| query.covers(event));
        self.events.sort_by_key(|event| event.time);
        self
    }
}

impl Query {
    fn covers(&self, event: &Event) -> bool {
        let end = match event.kind {
            EventKind::Gap => event.until.unwrap_or(Timestamp::MAX),
            _ => event.time,
        };
        // What happens to the whole node is part of each job's story.
        let is_of_node = event.subject.job.is_none()
            && (!matches!(event.kind, EventKind::Repair | EventKind::Action)
                || event.action.as_deref() == Some("drain"));
        let is_chosen = self.job.as_ref().is_none_or(|job| event.subject.is_of_job(job))
            && (self.namespace.is_none() || self.namespace == event.subject.namespace);
        self.since.is_none_or(|since| end >= since) && (is_of_node || is_chosen)
    }
}
