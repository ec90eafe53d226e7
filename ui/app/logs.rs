//! How the log is being read: which streams, wrapped or not, and the search in it.

use opsctl::model::TaskRef;

use super::{App, Focus, Tab};
use crate::ui::log::{LogLine, LogTail, Streams};

#[derive(Default)]
pub(crate) struct LogView {
    pub tail: Option<(TaskRef, LogTail)>,
    pub streams: Streams,
    pub is_unwrapped: bool,
    /// While there is one, the log keeps still, so that its matches do.
    pub search: String,
    /// The current match, counted back from the newest line that has one.
    pub matches_back: usize,
    /// Whether the next frame is to scroll to the current match.
    pub must_reveal: bool,
}

impl LogView {
    /// `None`: this task's log has not been read yet.
    pub(crate) fn of(&self, task: &TaskRef) -> Option<&LogTail> {
        self.tail.as_ref().filter(|(of, _)| of == task).map(|(_, tail)| tail)
    }

    pub(crate) fn lines(&self) -> impl Iterator<Item = &LogLine> {
        self.tail.iter().flat_map(|(_, tail)| &tail.lines).filter(|it| self.streams.include(it))
    }

    /// The positions in [`Self::lines`] of those that have a match.
    pub(crate) fn matching(&self) -> Vec<usize> {
        let matching =
            self.lines().enumerate().filter(|(_, it)| !it.matches(&self.search).is_empty());
        matching.map(|(at, _)| at).collect()
    }

    /// Goes to a later match, or with a negative number to an earlier one. It wraps around.
    pub(super) fn step(&mut self, by: isize) {
        let all = self.matching().len().max(1).cast_signed();
        self.matches_back = (self.matches_back.cast_signed() - by).rem_euclid(all).cast_unsigned();
        self.must_reveal = true;
    }

    pub(super) fn restart_search(&mut self) {
        (self.matches_back, self.must_reveal) = (0, true);
    }
}

impl App {
    /// Whether `/`, `n` and `N` are about the log.
    pub(crate) fn is_in_log(&self) -> bool {
        self.focus == Focus::Detail && self.tab == Tab::Logs
    }

    pub(crate) fn is_searching(&self) -> bool {
        self.is_in_log() && !self.log.search.is_empty()
    }

    pub(super) fn receive_log(&mut self, task: TaskRef, tail: LogTail) {
        let is_scrolled = self.tab == Tab::Logs && self.detail_scroll > 0;
        let is_being_read = self.held.is_some() || is_scrolled || self.is_searching();
        if !(is_being_read && self.log.of(&task).is_some()) {
            self.log.tail = Some((task, tail));
            self.log.restart_search();
        }
    }
}
