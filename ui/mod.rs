//! The TUI.
//!
//! `work` does everything slow on other threads, and turns each observation into a `scene`. `app`
//! holds the state and handles events. `draw` puts the state on the screen, with no I/O.

mod app;
mod draw;
mod keys;
mod outline;
mod pane;
mod scene;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod work;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use opsctl::diagnose::Options;
use opsctl::model::Snapshot;
use opsctl::remedy::AuditLog;
use opsctl::survey::{Surveyor, Target};

use self::app::{App, Effect, Event, Mode};
use self::scene::SceneBuilder;
use self::terminal::Terminal;
pub(crate) use self::theme::Theme;
use self::work::Workers;

/// How often to redraw for the clocks, and how often while a spinner is shown.
const TICK: Duration = Duration::from_secs(1);
const SPINNER_TICK: Duration = Duration::from_millis(250);
/// However many events are waiting, a frame is drawn after this long.
const FRAME: Duration = Duration::from_millis(8);

pub(crate) struct Setup {
    pub subject: Subject,
    pub options: Options,
    pub theme: Theme,
    pub mouse: bool,
    /// Shown until the first key.
    pub welcome: Option<String>,
}

pub(crate) enum Subject {
    Live(Box<Live>),
    Saved(Box<Snapshot>),
}

pub(crate) struct Live {
    pub surveyor: Surveyor,
    /// The surveyor's target. Logs and actions open their own connections to it.
    pub target: Target,
    pub refresh: Duration,
    /// `None`: read-only.
    pub audit: Option<AuditLog>,
    /// What has happened before the TUI was opened, oldest first.
    pub history: Vec<opsctl::model::Event>,
}

/// Takes over the terminal until the user leaves.
pub(crate) fn run(setup: Setup) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    let mut scene_builder = SceneBuilder::new(setup.options);
    work::forward_interruptions(sender.clone())?;
    let mut history = Vec::new();
    let (mode, workers) = match setup.subject {
        Subject::Live(mut live) => {
            history = std::mem::take(&mut live.history);
            let mode = if live.audit.is_some() { Mode::Live } else { Mode::ReadOnly };
            (mode, Some(Workers::start(*live, scene_builder, sender.clone())?))
        }
        Subject::Saved(snapshot) => {
            let _ = sender.send(Event::Scene(scene_builder.replay(*snapshot)));
            (Mode::Saved, None)
        }
    };
    let mut terminal = Terminal::take(setup.mouse)?;
    work::forward_input(sender)?;
    let mut app = App::new(mode, jiff::tz::TimeZone::system(), setup.welcome);
    history.into_iter().for_each(|event| app.record(event.into()));
    loop {
        terminal.draw(|buffer| draw::screen(&mut app, setup.theme, buffer))?;
        if let Some(workers) = &workers {
            workers.want(app.depth(), app.wanted_log());
        }
        for event in batch(&events, if app.underway.is_empty() { TICK } else { SPINNER_TICK }) {
            match (app.update(event, Instant::now()), &workers) {
                (Some(Effect::Quit), _) => return Ok(()),
                (Some(Effect::Suspend), _) => terminal.suspend()?,
                (Some(Effect::Repaint), _) => terminal.retake()?,
                (Some(Effect::ReadCluster(verb, action)), Some(workers)) => {
                    workers.read_cluster(verb, action, Arc::clone(&app.scene))
                }
                (Some(Effect::Apply(id, plan)), Some(workers)) => workers.apply(id, *plan),
                (Some(Effect::Save(scene)), Some(workers)) => workers.save(scene),
                (None, _) | (_, None) => {}
            }
        }
    }
}

/// The next event, and those that have queued up behind it.
fn batch(events: &Receiver<Event>, tick: Duration) -> impl Iterator<Item = Event> {
    let first = events.recv_timeout(tick).unwrap_or(Event::Tick);
    let start = Instant::now();
    let queued = move || (start.elapsed() < FRAME).then(|| events.try_recv().ok()).flatten();
    std::iter::once(first).chain(std::iter::from_fn(queued))
}
