//! The state of the screen, and how each event changes it. It returns effects and does no I/O.

mod actions;
mod choices;
mod copy;
mod input;
mod intent;
mod logs;
mod scope;
mod selection;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use opsctl::model::{Problem, TaskRef};
use opsctl::os::Interruption;
use opsctl::remedy::{Action, Outcome, Plan, Progress};
use opsctl::survey::Depth;
use ratatui::layout::Rect;

pub(crate) use self::actions::{ActionId, Underway};
pub(super) use self::choices::{Choice, choices};
pub(super) use self::intent::{Preparation, Verb};
use self::logs::LogView;
pub(super) use self::scope::Role;
use super::keys::Command;
use super::log::LogTail;
use super::outline::{JobName, Key, Row};
use super::pane::{Pane, ViewOptions};
use super::scene::{Scene, Scope, TimelineEntry};
use super::spec::SpecLine;
use super::theme::Tone;
use super::work::Wanted;

const TIMELINE_LIMIT: usize = 1000;
const NOTICE_LASTS: Duration = Duration::from_secs(8);

pub(super) enum Event {
    Input(crossterm::event::Event),
    Interrupted(Interruption),
    Tick,
    Scene(Arc<Scene>),
    /// The agent is a server that runs no tasks.
    IsServer,
    Log(TaskRef, LogTail),
    Spec(JobName, Result<Vec<SpecLine>, Problem>),
    /// The bytes of a row's processes, with each page counted once. `None`: the system does not say.
    Memory(Key, Option<u64>),
    /// The answer to [`Effect::Prepare`].
    Prepared(Verb, Result<Box<Action>, Problem>),
    ShellFailed(String),
    Progress(ActionId, Progress),
    Applied(ActionId, Outcome),
    Saved(Result<PathBuf, Problem>),
}

#[derive(Debug)]
pub(super) enum Effect {
    Prepare(Verb, Preparation),
    Shell(TaskRef),
    Copy(String),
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
    Nodes,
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
    Spec,
}

impl Tab {
    pub(super) const ALL: [Self; 6] =
        [Self::Details, Self::Logs, Self::Events, Self::Usage, Self::Timeline, Self::Spec];

    /// Whether this tab is read from the bottom, where new lines appear.
    pub(super) fn follows(self) -> bool {
        matches!(self, Self::Logs | Self::Events | Self::Timeline)
    }
}

/// A line that can be typed into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Filter,
    LogSearch,
}

pub(super) enum Dialog {
    Help,
    /// `accept`: whether the confirm button is selected, and not Cancel.
    Confirm {
        verb: Verb,
        action: Box<Action>,
        plan: Box<Plan>,
        accept: bool,
    },
    Refused(Verb, Problem),
    /// The command that does it on the node itself.
    Elsewhere(Verb, Vec<String>),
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
    Choice(usize),
    Button { accept: bool },
}

/// What was recorded about the screen while the last frame was drawn.
#[derive(Default)]
pub(super) struct Drawn {
    /// A later entry covers an earlier one.
    pub spots: Vec<(Rect, Spot)>,
    /// The height in lines of the dialog, or else of the focused pane.
    pub page: usize,
    pub tabs: Vec<Tab>,
    /// A plan that has not been on the screen cannot be accepted.
    pub shows_plan: bool,
}

pub(super) struct App {
    pub mode: Mode,
    pub zone: TimeZone,
    /// The flags that lead another command to the same agent.
    pub connection: Vec<String>,
    pub now: Instant,
    pub role: Role,
    pub scope: Scope,
    pub scene: Arc<Scene>,
    /// When `scene` arrived. `None` until the first scene has arrived.
    pub scene_arrived: Option<Instant>,
    /// While paused: the newest scene, and when it arrived.
    pub held: Option<(Arc<Scene>, Option<Instant>)>,
    /// The cluster as it was last shown, and when that arrived.
    last_cluster: Option<(Arc<Scene>, Option<Instant>)>,
    pub timeline: VecDeque<TimelineEntry>,

    panes: [Pane; 4],
    pub focus: Focus,
    /// The list whose cursor is the selection. The others follow it.
    pub lead: List,
    pub view: ViewOptions,
    pub typing: Option<Field>,
    pub is_zoomed: bool,
    /// Until the user does something, the selection goes to the worst finding.
    is_untouched: bool,

    pub tab: Tab,
    /// Counted from the top, or from the bottom if [`Tab::follows`].
    pub detail_scroll: usize,
    pub log: LogView,
    pub spec: Option<(JobName, Result<Vec<SpecLine>, Problem>)>,
    pub memory: Option<(Key, u64)>,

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
            connection: Vec::new(),
            now: Instant::now(),
            role: Role::Alone,
            scope: Scope::Agent,
            scene: Arc::default(),
            scene_arrived: None,
            held: None,
            last_cluster: None,
            timeline: VecDeque::new(),
            panes: Default::default(),
            focus: Focus::List(List::Allocations),
            lead: List::Allocations,
            view: ViewOptions::default(),
            typing: None,
            is_zoomed: false,
            is_untouched: true,
            tab: Tab::Details,
            detail_scroll: 0,
            log: LogView::default(),
            spec: None,
            memory: None,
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
            Event::Scene(scene) if scene.scope == self.scope => self.receive(scene),
            Event::Scene(_) => {}
            Event::IsServer => {
                self.role = Role::Server;
                self.enter(Scope::Cluster);
            }
            Event::Log(task, tail) => self.receive_log(task, tail),
            Event::Spec(job, lines) => self.spec = Some((job, lines)),
            Event::Memory(key, bytes) => self.memory = bytes.map(|bytes| (key, bytes)),
            Event::ShellFailed(why) => self.notify(Tone::Warning, why),
            // The operator may have moved on to another dialog meanwhile.
            Event::Prepared(..) if self.dialog.is_some() => {}
            Event::Prepared(verb, Ok(action)) => self.show_plan(verb, *action),
            Event::Prepared(verb, Err(problem)) => self.open(Dialog::Refused(verb, problem)),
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

    pub(super) fn scene_age(&self) -> Duration {
        self.scene_arrived.map(|arrived| self.now.duration_since(arrived)).unwrap_or_default()
    }

    pub(super) fn selected_task(&self) -> Option<TaskRef> {
        self.scene.task_of(self.selected()?)
    }

    pub(super) fn selected_job(&self) -> Option<JobName> {
        self.scene.job_of(self.selected()?)
    }

    /// The row whose usage the detail pane shows.
    pub(super) fn measured(&self) -> Option<&Row> {
        let row = self.selected()?;
        if row.process.is_some() { Some(row) } else { self.scene.home(row) }
    }

    pub(super) fn wanted(&self) -> Wanted {
        let shows = |tab| self.drawn.tabs.contains(&tab);
        // The node is selected at first, and measuring all of it would be costly.
        let is_sum = |row: &&Row| row.shown_usage().processes > 1 && row.key != Key::Node;
        let measured = self.measured().filter(|_| shows(Tab::Details) || shows(Tab::Usage));
        Wanted {
            scope: self.scope.clone(),
            depth: if self.view.whole_host { Depth::Everyone } else { Depth::Candidates },
            log: self.selected_task().filter(|_| shows(Tab::Logs)),
            spec: self.selected_job().filter(|_| shows(Tab::Spec)),
            memory: measured.filter(is_sum).map(|row| row.key.clone()),
            scene: Arc::clone(&self.scene),
        }
    }
}
