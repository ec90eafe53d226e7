//! The TUI.
//!
//! `work` does everything slow on other threads, and turns each observation into a `scene`. `app`
//! holds the state and handles events. `draw` puts the state on the screen, with no I/O.

mod app;
mod draw;
mod keys;
mod log;
mod outline;
mod pane;
mod scene;
mod shell;
mod spec;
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
use opsctl::model::{Snapshot, TaskRef};
use opsctl::os::Interruption;
use opsctl::remedy::AuditLog;
use opsctl::survey::{Surveyor, Target};

use self::app::{App, Effect, Event, Mode};
use self::scene::{SceneBuilder, Scope};
pub(crate) use self::shell::OwnCommand;
use self::shell::Shell;
use self::terminal::Terminal;
pub(crate) use self::theme::Theme;
use self::work::{Keyboard, Workers};

/// How often to redraw for the clocks, and how often while a spinner is shown.
const TICK: Duration = Duration::from_secs(1);
const SPINNER_TICK: Duration = Duration::from_millis(250);
/// How often to look whether a shell has ended.
const SHELL_TICK: Duration = Duration::from_millis(50);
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
    /// For a shell in a task. `None`: read-only.
    pub own_command: Option<OwnCommand>,
    /// The flags that lead another command to the same agent.
    pub connection: Vec<String>,
    /// What has happened before the TUI was opened, oldest first.
    pub history: Vec<opsctl::model::Event>,
}

/// Takes over the terminal until the user leaves.
pub(crate) fn run(setup: Setup) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    work::forward_interruptions(sender.clone())?;
    let mut app = App::new(Mode::Saved, jiff::tz::TimeZone::system(), setup.welcome);
    let (workers, own_command) = match setup.subject {
        Subject::Live(mut live) => {
            app.mode = if live.audit.is_some() { Mode::Live } else { Mode::ReadOnly };
            app.connection = std::mem::take(&mut live.connection);
            live.history.drain(..).for_each(|event| app.record(event.into()));
            let own_command = live.own_command.take();
            (Some(Workers::start(*live, setup.options, app.wanted(), sender.clone())?), own_command)
        }
        Subject::Saved(snapshot) => {
            let scene = SceneBuilder::new(Scope::Agent, setup.options).replay(*snapshot);
            let _ = sender.send(Event::Scene(scene));
            (None, None)
        }
    };
    let mut terminal = Terminal::take(setup.mouse)?;
    let keyboard = Keyboard::start(sender.clone())?;
    loop {
        terminal.draw(|buffer| draw::screen(&mut app, setup.theme, buffer))?;
        if let Some(workers) = &workers {
            workers.want(app.wanted());
        }
        for event in batch(&events, if app.underway.is_empty() { TICK } else { SPINNER_TICK }) {
            match (app.update(event, Instant::now()), &workers, &own_command) {
                (Some(Effect::Quit), ..) => return Ok(()),
                (Some(Effect::Suspend), ..) => terminal.suspend()?,
                (Some(Effect::Repaint), ..) => terminal.retake()?,
                (Some(Effect::Copy(text)), ..) => terminal.copy(&text)?,
                (Some(Effect::Shell(task)), _, Some(own_command)) => {
                    let _paused = keyboard.pause();
                    let heading = format!(
                        "A shell in task {} of allocation {}. `exit` returns to the TUI.",
                        task.name,
                        task.alloc.short()
                    );
                    let later =
                        terminal.lend(&heading, || shell(&mut app, own_command, &task, &events))?;
                    later.into_iter().for_each(|event| drop(sender.send(event)));
                }
                (Some(Effect::Prepare(verb, preparation)), Some(workers), _) => {
                    workers.prepare(verb, preparation, Arc::clone(&app.scene))
                }
                (Some(Effect::Apply(id, plan)), Some(workers), _) => workers.apply(id, *plan),
                (Some(Effect::Save(scene)), Some(workers), _) => workers.save(scene),
                _ => {}
            }
        }
    }
}

/// Runs a shell, and meanwhile keeps taking in scenes, which would otherwise pile up. Returns the
/// event that has to wait for the terminal, if there is one.
fn shell(
    app: &mut App,
    own: &OwnCommand,
    task: &TaskRef,
    events: &Receiver<Event>,
) -> Option<Event> {
    let mut leaving = None;
    let mut run = || {
        let mut shell = Shell::start(own, task, app.scene.observation.host.platform)?;
        while !shell.has_ended()? {
            match events.recv_timeout(SHELL_TICK) {
                // These keys were typed for the shell, and must not act on the TUI.
                Ok(Event::Input(_)) | Err(_) => {}
                Ok(Event::Interrupted(Interruption::Suspend)) => opsctl::os::suspend(),
                Ok(event @ Event::Interrupted(Interruption::Leave)) => {
                    leaving = Some(event);
                    // Windows refuses, but there the console has told the shell itself.
                    let _ = shell.end();
                }
                Ok(event) => drop(app.update(event, Instant::now())),
            }
        }
        shell.trouble()
    };
    let trouble = run().unwrap_or_else(|error| Some(format!("cannot run a shell: {error}")));
    leaving.or(trouble.map(Event::ShellFailed))
}

/// The next event, and those that have queued up behind it.
fn batch(events: &Receiver<Event>, tick: Duration) -> impl Iterator<Item = Event> {
    let first = events.recv_timeout(tick).unwrap_or(Event::Tick);
    let start = Instant::now();
    let queued = move || (start.elapsed() < FRAME).then(|| events.try_recv().ok()).flatten();
    std::iter::once(first).chain(std::iter::from_fn(queued))
}
