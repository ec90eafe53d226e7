//! The state of the screen, and how each event changes it. It returns effects and does no I/O.

mod actions;
mod input;
mod intent;
mod selection;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use opsctl::attribute::TaskRef;
use opsctl::model::Problem;
use opsctl::os::Interruption;
use opsctl::remedy::{Action, Outcome, Plan, Progress};
use opsctl::survey::Depth;
use ratatui::layout::Rect;

pub(crate) use self::actions::{ActionId, Underway};
pub(super) use self::intent::Verb;
use super::keys::Command;
use super::pane::{Pane, ViewOptions};
use super::scene::{Scene, TimelineEntry};
use super::theme::Tone;

const TIMELINE_LIMIT: usize = 1000;
const NOTICE_LASTS: Duration = Duration::from_secs(8);

pub(super) enum Event {
    Input(crossterm::event::Event),
    Interrupted(Interruption),
    Tick,
    Scene(Arc<Scene>),
    Log(LogSource, Result<String, Problem>),
    /// The answer to [`Effect::ReadCluster`].
    ClusterRead(Verb, Box<Action>),
    Progress(ActionId, Progress),
    Applied(ActionId, Outcome),
    Saved(Result<PathBuf, Problem>),
}

#[derive(Debug)]
pub(super) enum Effect {
    ReadCluster(Verb, Box<Action>),
    Apply(ActionId, Box<Plan>),
    Save(Arc<Scene>),
    Repaint,
    Suspend,
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Live,
    ReadOnly,
    Saved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum List {
    Findings,
    Allocations,
    Processes,
}

impl List {
    pub(super) const ALL: [Self; 3] = [Self::Findings, Self::Allocations, Self::Processes];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Focus {
    List(List),
    Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tab {
    Details,
    Logs,
    Events,
    Usage,
    Timeline,
}

impl Tab {
    pub(super) const ALL: [Self; 5] =
        [Self::Details, Self::Logs, Self::Events, Self::Usage, Self::Timeline];

    /// Whether this tab is read from the bottom, where new lines appear.
    pub(super) fn follows(self) -> bool {
        matches!(self, Self::Logs | Self::Events | Self::Timeline)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LogSource {
    pub task: TaskRef,
    pub stderr: bool,
}

pub(super) enum Dialog {
    Help,
    /// `accept`: whether the confirm button is selected, and not Cancel.
    Confirm {
        verb: Verb,
        plan: Box<Plan>,
        accept: bool,
    },
    Refused(Verb, Problem),
    Underway(ActionId),
    /// With the plan's title.
    Ended(String, Outcome),
}

/// A line above the key bar. The next key clears it.
pub(super) struct Notice {
    pub tone: Tone,
    pub text: String,
    until: Option<Instant>,
}

/// What is under the mouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spot {
    Pane(Focus),
    Line(List, usize),
    FoldMarker(List, usize),
    Key(Command),
    Button { accept: bool },
}

/// What was recorded about the screen while the last frame was drawn.
#[derive(Default)]
pub(super) struct Drawn {
    /// A later entry covers an earlier one.
    pub spots: Vec<(Rect, Spot)>,
    /// The height in lines of the dialog, or else of the focused pane.
    pub page: usize,
    pub shows_log: bool,
    /// A plan that has not been on the screen cannot be accepted.
    pub shows_plan: bool,
}

pub(super) struct App {
    pub mode: Mode,
    pub zone: TimeZone,
    pub now: Instant,
    pub scene: Arc<Scene>,
    /// When `scene` arrived. `None` until the first scene has arrived.
    pub scene_arrived: Option<Instant>,
    /// While paused: the newest scene, and when it arrived.
    pub held: Option<(Arc<Scene>, Option<Instant>)>,
    pub timeline: VecDeque<TimelineEntry>,

    panes: [Pane; 3],
    pub focus: Focus,
    /// The list whose cursor is the selection. The other two follow it.
    pub lead: List,
    pub view: ViewOptions,
    pub is_typing: bool,
    pub is_zoomed: bool,
    /// Until the user does something, the selection goes to the worst finding.
    is_untouched: bool,

    pub tab: Tab,
    /// Counted from the top, or from the bottom if [`Tab::follows`].
    pub detail_scroll: usize,
    pub stderr: bool,
    pub log: Option<(LogSource, Result<String, Problem>)>,

    pub dialog: Option<Dialog>,
    pub dialog_scroll: usize,
    pub underway: Vec<Underway>,
    actions_started: ActionId,
    /// Whether the last key asked to quit while an action was running.
    wants_to_quit: bool,
    pub notice: Option<Notice>,
    pub drawn: Drawn,
}

impl App {
    pub(super) fn new(mode: Mode, zone: TimeZone, welcome: Option<String>) -> Self {
        Self {
            mode,
            zone,
            now: Instant::now(),
            scene: Arc::default(),
            scene_arrived: None,
            held: None,
            timeline: VecDeque::new(),
            panes: Default::default(),
            focus: Focus::List(List::Allocations),
            lead: List::Allocations,
            view: ViewOptions::default(),
            is_typing: false,
            is_zoomed: false,
            is_untouched: true,
            tab: Tab::Details,
            detail_scroll: 0,
            stderr: false,
            log: None,
            dialog: None,
            dialog_scroll: 0,
            underway: Vec::new(),
            actions_started: 0,
            wants_to_quit: false,
            notice: welcome.map(|text| Notice { tone: Tone::Busy, text, until: None }),
            drawn: Drawn::default(),
        }
    }

    pub(super) fn update(&mut self, event: Event, now: Instant) -> Option<Effect> {
        self.now = now;
        self.notice.take_if(|notice| notice.until.is_some_and(|until| until <= now));
        match event {
            Event::Input(input) => return self.input(input),
            Event::Interrupted(Interruption::Leave) => return Some(Effect::Quit),
            Event::Interrupted(Interruption::Suspend) => return Some(Effect::Suspend),
            Event::Interrupted(Interruption::Resumed) => return Some(Effect::Repaint),
            Event::Tick => {}
            Event::Scene(scene) => self.receive(scene),
            Event::Log(source, text) => {
                let is_being_read = self.held.is_some() || self.detail_scroll > 0;
                if !(is_being_read && self.log.as_ref().is_some_and(|(it, _)| *it == source)) {
                    self.log = Some((source, text));
                }
            }
            // The operator may have moved on to another dialog meanwhile.
            Event::ClusterRead(..) if self.dialog.is_some() => {}
            Event::ClusterRead(verb, action) => self.show_plan(verb, &action),
            Event::Progress(id, progress) => self.progress(id, progress),
            Event::Applied(id, outcome) => self.applied(id, outcome),
            Event::Saved(Ok(path)) => self.notify(Tone::Good, format!("wrote {}", path.display())),
            Event::Saved(Err(problem)) => self.notify(Tone::Critical, problem.message),
        }
        None
    }

    fn receive(&mut self, scene: Arc<Scene>) {
        scene.changes.iter().cloned().for_each(|change| self.record(change));
        match &mut self.held {
            Some(held) => *held = (scene, Some(self.now)),
            None => self.show(scene, Some(self.now)),
        }
    }

    fn toggle_pause(&mut self) {
        match self.held.take() {
            Some((scene, arrived)) => self.show(scene, arrived),
            None => self.held = Some((Arc::clone(&self.scene), self.scene_arrived)),
        }
    }

    pub(crate) fn record(&mut self, change: TimelineEntry) {
        if self.timeline.len() == TIMELINE_LIMIT {
            self.timeline.pop_front();
        }
        self.timeline.push_back(change);
    }

    fn notify(&mut self, tone: Tone, text: impl Into<String>) {
        self.notice =
            Some(Notice { tone, text: text.into(), until: Some(self.now + NOTICE_LASTS) });
    }

    pub(super) fn depth(&self) -> Depth {
        if self.view.whole_host { Depth::Everyone } else { Depth::Candidates }
    }

    /// The log of the selected task.
    pub(super) fn log_source(&self) -> Option<LogSource> {
        Some(LogSource { task: self.scene.task_of(self.selected()?)?, stderr: self.stderr })
    }

    pub(super) fn wanted_log(&self) -> Option<LogSource> {
        self.drawn.shows_log.then(|| self.log_source()).flatten()
    }
}
