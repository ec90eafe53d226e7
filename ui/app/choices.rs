//! The options of an action, which a digit changes while its plan is shown.

use std::time::Duration;

use opsctl::model::{DrainDeadline, Signal};
use opsctl::remedy::{Action, DrainRequest};

pub(super) const FIRST_SIGNAL: Signal = Signal::Hup;
const SIGNALS: [Signal; 9] = {
    use Signal::{Cont, Int, Kill, Quit, Stop, Term, Usr1, Usr2};
    [FIRST_SIGNAL, Int, Quit, Term, Kill, Usr1, Usr2, Stop, Cont]
};
const DEADLINES: [(&str, DrainDeadline); 5] = [
    ("now", DrainDeadline::Now),
    ("5m", DrainDeadline::After(Duration::from_mins(5))),
    ("15m", DrainDeadline::After(Duration::from_mins(15))),
    ("1h", DrainDeadline::After(Duration::from_hours(1))),
    ("none", DrainDeadline::Never),
];

pub(crate) struct Choice {
    pub group: &'static str,
    pub label: &'static str,
    pub is_on: bool,
    /// The action after this has been picked.
    pub action: Action,
}

/// In the order of their digits, from 1.
pub(crate) fn choices(action: &Action) -> Vec<Choice> {
    match action {
        Action::Signal(target, task, current) => Vec::from(SIGNALS.map(|signal| Choice {
            group: "signal",
            label: signal.name().trim_start_matches("SIG"),
            is_on: signal == *current,
            action: Action::Signal(target.clone(), task.clone(), signal),
        })),
        Action::Drain(drain) => of_drain(drain),
        _ => Vec::new(),
    }
}

fn of_drain(drain: &DrainRequest) -> Vec<Choice> {
    let choice = |group, label, is_on, change: &dyn Fn(&mut DrainRequest)| {
        let mut changed = drain.clone();
        change(&mut changed);
        Choice { group, label, is_on, action: Action::Drain(changed) }
    };
    let mut choices = Vec::from(DEADLINES.map(|(label, deadline)| {
        choice("deadline", label, drain.spec.deadline == deadline, &|it| {
            it.spec.deadline = deadline
        })
    }));
    let leaves = drain.spec.ignore_system_jobs;
    choices.push(choice("also", "leave system jobs", leaves, &|it| {
        it.spec.ignore_system_jobs ^= true
    }));
    choices.push(choice("also", "reap strays", drain.reap, &|it| it.reap ^= true));
    choices
}
