//! Ending a process tree: who gets which signal, and when. The executor, `guard`, the stand-in and
//! `reap` each scan for members in their own way, and send what [`Termination::step`] returns.
//!
//! Signals go from the top down, because a server may want to stop its workers in its own order.
//! Each process gets one signal and the kill timeout to act on it. Then it is frozen, so that it
//! cannot fork, and killed.

mod member;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

pub use self::member::{Member, Wrapper};
use self::turn::Turn;
use super::{Identity, Pid, Signal, StopPolicy, Ticks};

/// If scans keep finding new processes to freeze for this long, those found so far are killed.
pub(crate) const LONGEST_FREEZE: Duration = Duration::from_secs(2);

/// Tells members apart. Unlike an `Identity`, it is the same whether or not the inode was read.
type Key = (Pid, Ticks);

fn key(identity: &Identity) -> Key {
    (identity.pid, identity.started)
}

/// What to send after one scan, in the order of the fields.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// Parents come before their children.
    pub ask: Vec<(Identity, Signal)>,
    /// These get SIGCONT, because a stopped process cannot act on a signal.
    pub resume: Vec<Identity>,
    /// These get SIGSTOP. A later step kills them.
    pub freeze: Vec<Identity>,
    pub kill: Vec<Identity>,
    /// How long to wait before the next scan.
    pub pause: Duration,
}

/// Times count from the start of the termination.
#[derive(Debug)]
pub struct Termination {
    stop: StopPolicy,
    /// `false`: the signal is only passed down through wrappers, and nothing is killed.
    is_enforced: bool,
    main: Option<Key>,
    /// A tree gets up to two more periods of this length after the kill timeout.
    extension: Duration,
    /// How long a shell script with a trap may keep waiting for its foreground command.
    trap_time: Duration,
    /// When everything is killed. Set at the start of the last period.
    final_deadline: Option<Duration>,
    turns: HashMap<Key, Turn>,
    /// Each is frozen when it is added, and killed soon after.
    condemned: BTreeMap<Key, Identity>,
    freezing_since: Option<Duration>,
    killed: BTreeMap<Key, Identity>,
    empty_scans: u8,
}

impl Termination {
    /// `main` leads the processes that have detached from it, as if it were still their parent.
    pub fn new(stop: StopPolicy, main: Option<&Identity>) -> Self {
        Self {
            stop,
            is_enforced: true,
            main: main.map(key),
            extension: stop.timeout,
            trap_time: stop.timeout,
            final_deadline: (stop.signal == Signal::Kill).then_some(Duration::ZERO),
            turns: HashMap::new(),
            condemned: BTreeMap::new(),
            freezing_since: None,
            killed: BTreeMap::new(),
            empty_scans: 0,
        }
    }

    /// Goes straight to SIGKILL.
    pub fn forced() -> Self {
        Self::new(StopPolicy { signal: Signal::Kill, timeout: Duration::ZERO }, None)
    }

    /// Only delivers somebody else's signal to the server behind the wrappers. That somebody kills
    /// the tree after `killed_after`. If that is not known, a script with a trap is never hurried.
    pub fn forwarding(stop: StopPolicy, killed_after: Option<Duration>) -> Self {
        let trap_time = killed_after.map_or(Duration::MAX, |time| time / 2);
        Self { is_enforced: false, trap_time, ..Self::new(stop, None) }
    }

    /// Ends the tree at most this long after the kill timeout, for a caller that is then killed.
    pub(crate) fn with_overtime(self, overtime: Duration) -> Self {
        Self { extension: self.extension.min(overtime / 2), trap_time: self.trap_time / 2, ..self }
    }

    /// Sends no second signal to the processes that are acting on one from `earlier`.
    pub(crate) fn following(mut self, earlier: &Self) -> Self {
        let acting = earlier.turns.iter().filter(|(_, turn)| turn.is_acting());
        self.turns.extend(acting.map(|(key, _)| (*key, Turn::without_signal(self.stop.timeout))));
        self
    }

    /// The longest that any tree takes to get SIGKILL.
    pub(crate) fn longest(timeout: Duration) -> Duration {
        timeout.saturating_mul(3)
    }

    /// Whether some process has yet to get its signal, because its child goes first.
    pub(crate) fn is_withholding(&self) -> bool {
        self.turns.values().any(Turn::is_withheld)
    }

    /// Gives up on an orderly stop.
    pub fn force(&mut self) {
        self.final_deadline = Some(Duration::ZERO);
    }

    /// The processes that a step has named for SIGKILL, by PID.
    pub fn killed(&self) -> impl Iterator<Item = &Identity> {
        self.killed.values()
    }

    /// Takes the live members that a scan found, `now` after the start. `None`: the tree is gone.
    pub fn step(&mut self, members: &[Member], now: Duration) -> Option<Step> {
        if members.is_empty() {
            // A process that forks and exits during a scan can hide its child from that scan.
            self.empty_scans = self.empty_scans.saturating_add(1);
            return (self.empty_scans < 2).then(Step::default);
        }
        self.empty_scans = 0;
        let pause = (now / 8).clamp(Duration::from_millis(1), Duration::from_millis(100));
        let mut step = Step { pause, ..Step::default() };
        if self.final_deadline.is_none_or(|deadline| now < deadline) {
            step.ask = self.ask(members, now);
        }
        if self.is_enforced {
            let is_overdue = |member: &&Member| self.is_overdue(&member.identity, now);
            let (overdue, others): (Vec<_>, Vec<_>) = members.iter().partition(is_overdue);
            step.resume = others.iter().filter(|it| it.is_stopped).map(|it| it.identity).collect();
            self.kill(overdue.iter().map(|it| it.identity).collect(), now, &mut step);
        }
        Some(step)
    }

    fn ask(&mut self, members: &[Member], now: Duration) -> Vec<(Identity, Signal)> {
        // In the last period everybody gets a turn, so that the depth of a tree costs no more time.
        if self.is_enforced && now >= self.stop.timeout.saturating_add(self.extension) {
            self.final_deadline.get_or_insert(now.saturating_add(self.extension));
        }
        let mut asked = Vec::new();
        for (member, leader, children) in top_down(members, self.main) {
            let id = key(&member.identity);
            let is_released =
                |leader| self.turns.get(&leader).is_some_and(|it: &Turn| it.releases(member));
            if !self.turns.contains_key(&id)
                && (self.final_deadline.is_some()
                    || (leader.is_none_or(is_released)
                        && !(children.is_empty() && self.is_logger(member, members, now))))
            {
                self.turns.insert(id, self.begin_turn(member, leader, &children, now));
            }
            let timeout = self.stop.timeout;
            let signal = self.turns.get_mut(&id).and_then(|it| it.advance(&children, timeout, now));
            asked.extend(signal.map(|signal| (member.identity, signal)));
        }
        asked
    }

    fn begin_turn(
        &self,
        member: &Member,
        leader: Option<Key>,
        children: &[&Member],
        now: Duration,
    ) -> Turn {
        let mut stop = self.stop;
        if !self.is_enforced {
            let mut turn = Turn::begin(member, children, stop, self.trap_time, now);
            // What the signal leaves behind is for the caller to end.
            turn.leads_children = !member.ignores(stop.signal);
            turn.deadline = Duration::MAX;
            return turn;
        }
        // A shell starts its background jobs with SIGINT and SIGQUIT ignored. A main process ignores
        // them by choice, and keeps its kill timeout unless it has a handler for SIGTERM.
        let takes_term = self.main != Some(key(&member.identity)) || member.handles(Signal::Term);
        if matches!(stop.signal, Signal::Int | Signal::Quit)
            && member.ignores(stop.signal)
            && takes_term
        {
            stop.signal = Signal::Term;
        }
        let mut turn = Turn::begin(member, children, stop, self.trap_time, now);
        // More time helps a process that ignores the signal only if its parent is still shutting down
        // and may tell it to stop, as PostgreSQL tells its checkpointer.
        let awaits_parent = leader.and_then(|it| self.turns.get(&it)).is_some_and(Turn::is_acting);
        if member.ignores(stop.signal) && !awaits_parent {
            turn.deadline = stop.timeout;
        }
        turn
    }

    /// In `server | logger`, ending the logger first would kill the server with SIGPIPE.
    fn is_logger(&self, member: &Member, members: &[Member], now: Duration) -> bool {
        let feeds = |writer: &Member, reader: &Member| {
            writer.identity != reader.identity
                && reader.input.as_ref().is_some_and(|it| writer.outputs.contains(it))
        };
        let goes_first = |writer: &Member| {
            // After the timeout, a writer that may itself be waiting for this process no longer counts.
            let may_wait = || {
                writer.identity.pid == member.parent
                    || !self.turns.contains_key(&key(&writer.identity))
                        && members.iter().any(|it| feeds(it, writer))
            };
            feeds(writer, member)
                && !feeds(member, writer)
                && (now < self.stop.timeout || !may_wait())
        };
        member.input.is_some()
            && self.main != Some(key(&member.identity))
            && members.iter().any(goes_first)
    }

    fn is_overdue(&self, member: &Identity, now: Duration) -> bool {
        let own = self.turns.get(&key(member)).map(|turn| turn.deadline);
        self.condemned.contains_key(&key(member))
            || own.into_iter().chain(self.final_deadline).any(|deadline| now >= deadline)
    }

    /// Kills only what an earlier step has frozen: the scan in between has found all its children.
    fn kill(&mut self, overdue: Vec<Identity>, now: Duration, step: &mut Step) {
        let new: Vec<_> = overdue
            .iter()
            .copied()
            .filter(|it| self.condemned.insert(key(it), *it).is_none())
            .collect();
        if !new.is_empty() && now < *self.freezing_since.get_or_insert(now) + LONGEST_FREEZE {
            (step.freeze, step.pause) = (new, Duration::ZERO);
        } else {
            self.freezing_since = None;
            self.killed.extend(overdue.iter().map(|it| (key(it), *it)));
            step.kill = overdue;
        }
    }
}

/// Each member with the process that leads it and those that it leads, leaders first.
fn top_down(members: &[Member], main: Option<Key>) -> Vec<(&Member, Option<Key>, Vec<&Member>)> {
    let by_pid: HashMap<_, _> = members.iter().map(|it| (it.identity.pid, &it.identity)).collect();
    let parent = |member: &Member| {
        let parent = by_pid.get(&member.parent)?;
        (parent.started <= member.identity.started).then(|| key(parent))
    };
    let main = main.filter(|main| members.iter().any(|it| key(&it.identity) == *main));
    let leader = |member: &Member| match main == Some(key(&member.identity)) {
        true => None,
        false => parent(member).or(main),
    };
    let mut led: HashMap<Option<Key>, Vec<&Member>> = HashMap::new();
    members.iter().for_each(|member| led.entry(leader(member)).or_default().push(member));
    let mut queue = VecDeque::from(led.remove(&None).unwrap_or_default());
    let mut ordered = Vec::new();
    while let Some(member) = queue.pop_front() {
        let children = led.remove(&Some(key(&member.identity))).unwrap_or_default();
        queue.extend(&children);
        ordered.push((member, leader(member), children));
    }
    // Reused PIDs can make parent links loop, and a loop has no top.
    ordered.extend(led.into_values().flatten().map(|member| (member, None, Vec::new())));
    ordered
}
