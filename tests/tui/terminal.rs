//! A program in a pseudo-terminal, and the screen that it has drawn.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};
use vt100::{MouseProtocolMode, Parser, Screen};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);
const FRAME_BEGINS: &[u8] = b"\x1b[?2026h";
const FRAME_ENDS: &[u8] = b"\x1b[?2026l";

pub const ENTER: &str = "\r";
pub const RIGHT: &str = "\x1b[C";
/// In the form that cannot be taken for the start of another key.
pub const ESCAPE: &str = "\x1b[27u";

/// Dropping it closes the terminal, as closing its window would.
pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    /// Never half a frame.
    output: Receiver<Vec<u8>>,
    parser: Parser,
    modes_at_first: String,
    pub received: Vec<u8>,
}

impl Terminal {
    /// Takes the command's program, arguments, folder and variables, and no other variables.
    pub fn start(command: &Command, cols: u16, rows: u16) -> Self {
        let pair =
            native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        let modes_at_first = modes(&*pair.master);
        let mut builder = CommandBuilder::new(command.get_program());
        builder.args(command.get_args());
        builder.env_clear();
        builder.env("TERM", "xterm-256color");
        command.get_envs().for_each(|(name, value)| builder.env(name, value.unwrap()));
        builder.cwd(command.get_current_dir().unwrap());
        let child = pair.slave.spawn_command(builder).unwrap();

        let (sender, output) = mpsc::channel();
        let mut reader = pair.master.try_clone_reader().unwrap();
        std::thread::spawn(move || {
            let (mut chunk, mut pending) = ([0; 65536], Vec::new());
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                pending.extend(&chunk[..length]);
                let last = |mark: &[u8]| pending.windows(mark.len()).rposition(|it| it == mark);
                let is_whole = last(FRAME_BEGINS) <= last(FRAME_ENDS);
                if is_whole && sender.send(std::mem::take(&mut pending)).is_err() {
                    break;
                }
            }
        });
        let (keyboard, parser) =
            (pair.master.take_writer().unwrap(), Parser::new(size(rows), size(cols), 0));
        let received = Vec::new();
        Self { master: pair.master, keyboard, child, output, parser, modes_at_first, received }
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn screen(&self) -> &Screen {
        self.parser.screen()
    }

    pub fn text(&self) -> String {
        self.screen().rows(0, self.screen().size().1.get()).map(|row| row + "\n").collect()
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.shows(text).text();
        let place =
            |(row, line): (u16, &str)| Some((row, line[..line.find(text)?].chars().count() + 1));
        let (row, column) = (1..).zip(screen.lines()).find_map(place).unwrap();
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"))
    }

    pub fn resize(&mut self, cols: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(size(rows), size(cols));
        self.master.resize(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        self
    }

    /// Takes in all the output so far, and then more until `holds` says yes.
    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        let start = Instant::now();
        loop {
            while self.receive(Duration::ZERO).is_some() {}
            if holds(self) {
                return self;
            }
            let more = PATIENCE.checked_sub(start.elapsed()).and_then(|left| self.receive(left));
            assert!(more.is_some(), "gave up waiting for {what}; the screen is\n{}", self.text());
        }
    }

    /// Takes in the next output, and says when it had arrived and how long it is.
    pub fn receive(&mut self, within: Duration) -> Option<(Instant, usize)> {
        let bytes = self.output.recv_timeout(within).ok()?;
        let arrived = Instant::now();
        self.parser.process(&bytes);
        self.received.extend(&bytes);
        Some((arrived, bytes.len()))
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(&format!("{text:?}"), |it| it.text().contains(text))
    }

    #[track_caller]
    pub fn loses(&mut self, text: &str) -> &mut Self {
        self.until(&format!("{text:?} to go"), |it| !it.text().contains(text))
    }

    /// Accepts the plan on the screen, and closes the dialog once it has succeeded.
    #[track_caller]
    pub fn confirm(&mut self) -> &mut Self {
        self.shows("▶ Cancel").press(RIGHT).press(ENTER).shows("Done and verified");
        self.press(ENTER).loses("Done and verified")
    }

    /// Waits for the program's end, and returns its exit code.
    #[track_caller]
    pub fn ends(&mut self) -> u32 {
        let start = Instant::now();
        while self.receive(PATIENCE).is_some() {
            assert!(start.elapsed() < PATIENCE, "it does not end; the screen is\n{}", self.text());
        }
        self.child.wait().unwrap().exit_code()
    }

    pub fn is_restored(&self) -> bool {
        let screen = self.screen();
        !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
            && screen.mouse_protocol_mode() == MouseProtocolMode::None
            && modes(&*self.master) == self.modes_at_first
    }
}

fn size(cells: u16) -> NonZeroU16 {
    cells.try_into().unwrap()
}

fn modes(master: &dyn MasterPty) -> String {
    let modes = master.get_termios().unwrap();
    format!("{:?} {:?} {:?}", modes.input_flags, modes.output_flags, modes.local_flags)
}
