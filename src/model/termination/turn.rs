//! One process's chance to stop in good order, and when that chance passes to its children.

use std::collections::HashSet;
use std::time::Duration;

use super::{Key, Member, Wrapper, key};
use crate::model::{Signal, StopPolicy};

/// How long a wrapper gets to react to a signal, or to the exit of its child.
const REACTION_TIME: Duration = Duration::from_millis(500);

/// Times count from the start of the termination.
#[derive(Debug)]
pub(super) struct Turn {
    /// The signal that it has yet to get.
    due: Option<Signal>,
    /// When it is killed.
    pub deadline: Duration,
    /// It may be stopping its children itself, so they are left to it.
    pub leads_children: bool,
    /// The children that get a turn of their own although it leads them.
    released: HashSet<Key>,
    /// The commands that this shell was waiting for when it got the signal, and when to release them.
    foreground: Option<(Vec<Key>, Duration)>,
}

impl Turn {
    /// `trap_time` is how long a shell script with a trap may keep waiting for its foreground
    /// command. That command can be a unit of work that the script means to finish.
    pub(super) fn begin(
        member: &Member,
        children: &[&Member],
        stop: StopPolicy,
        trap_time: Duration,
        now: Duration,
    ) -> Self {
        let StopPolicy { signal, timeout } = stop;
        let mut turn = Self::without_signal(now.saturating_add(timeout));
        turn.due = Some(signal);
        turn.leads_children = member.handles(signal);
        let own: Vec<_> = children.iter().filter(|it| it.parent == member.identity.pid).collect();
        if let [child] = own[..]
            && member.would_kill(child, signal)
            && !member.ignores(signal)
        {
            turn.released.insert(key(&child.identity));
        } else if member.wrapper == Some(Wrapper::Shell) && !member.ignores(signal) {
            let commands = own.iter().filter(|it| it.is_foreground);
            let release_at = match member.has_trap(signal) {
                true => now.saturating_add(trap_time),
                false => reaction_time(timeout),
            };
            turn.foreground = Some((commands.map(|it| key(&it.identity)).collect(), release_at));
        }
        turn
    }

    /// For a process that has had its signal already.
    pub(crate) fn without_signal(deadline: Duration) -> Self {
        let released = HashSet::new();
        Self { due: None, deadline, leads_children: true, released, foreground: None }
    }

    /// Whether it has had a signal that it does not ignore.
    pub(crate) fn is_acting(&self) -> bool {
        self.due.is_none() && self.leads_children
    }

    /// Whether its signal is being held back until its child has ended.
    pub(crate) fn is_withheld(&self) -> bool {
        self.due.is_some()
    }

    pub(super) fn releases(&self, child: &Member) -> bool {
        !self.leads_children || self.released.contains(&key(&child.identity))
    }

    /// Returns the signal to send to the process now, if any.
    pub(super) fn advance(
        &mut self,
        children: &[&Member],
        timeout: Duration,
        now: Duration,
    ) -> Option<Signal> {
        let children = || children.iter().map(|child| key(&child.identity));
        let is_waiting = |turn: &Self| children().any(|child| turn.released.contains(&child));
        let signal = if is_waiting(self) { None } else { self.due.take() };
        if let Some((mut commands, _)) = self.foreground.take_if(|(_, at)| now >= *at) {
            commands.retain(|command| children().any(|child| child == *command));
            if !commands.is_empty() {
                self.deadline = self.deadline.max(now.saturating_add(timeout));
            }
            self.released.extend(commands);
        }
        if now >= self.deadline && self.leads_children && self.released.is_empty() {
            self.released.extend(children());
        }
        // It may only be waiting for these children, and killing it could break their pipes.
        if is_waiting(self) {
            self.deadline = self.deadline.max(now.saturating_add(reaction_time(timeout)));
        }
        signal
    }
}

fn reaction_time(timeout: Duration) -> Duration {
    REACTION_TIME.min(timeout / 4)
}
