//! Reads keys and the mouse, except while another program has the terminal.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use crossterm::event;
use opsctl::os::Interruption;

use super::start_thread;
use crate::ui::app::Event;

/// How long it can take to let go of the keyboard.
const POLL: Duration = Duration::from_millis(200);

pub(crate) struct Keyboard {
    /// The thread takes a channel from here, and reads nothing until that is closed.
    pauses: SyncSender<Receiver<()>>,
}

/// While this exists, every key is left in the terminal for another program to read.
pub(crate) struct Paused {
    _open: Sender<()>,
}

impl Keyboard {
    pub(crate) fn start(events: Sender<Event>) -> io::Result<Self> {
        let (pauses, asked) = mpsc::sync_channel::<Receiver<()>>(0);
        let forward = move || {
            while let Ok(input) = next_input() {
                input.into_iter().for_each(|input| drop(events.send(Event::Input(input))));
                if let Ok(pause) = asked.try_recv() {
                    let _ = pause.recv();
                }
            }
            let _ = events.send(Event::Interrupted(Interruption::Leave));
        };
        // This opens crossterm's descriptors. On the thread, a failure would look like a closed terminal.
        event::poll(Duration::ZERO).map_err(|error| {
            io::Error::other(format!("cannot read keys ({error}); check the limit on open files"))
        })?;
        start_thread(forward).map(|()| Self { pauses })
    }

    /// Returns once the thread has stopped reading.
    pub(crate) fn pause(&self) -> Paused {
        let (open, closed) = mpsc::channel();
        let _ = self.pauses.send(closed);
        Paused { _open: open }
    }
}

fn next_input() -> io::Result<Option<event::Event>> {
    event::poll(POLL)?.then(event::read).transpose()
}
