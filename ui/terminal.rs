//! Taking over the terminal, and giving it back whatever happens.

use std::io::{self, BufWriter, Stdout, Write};
use std::mem::ManuallyDrop;

use base64::prelude::{BASE64_STANDARD, Engine};
use crossterm::event::{
    DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste, EnableMouseCapture,
};
use crossterm::style::Print;
use crossterm::terminal::{
    BeginSynchronizedUpdate, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
    disable_raw_mode, enable_raw_mode,
};
use crossterm::{cursor, execute, queue};
use opsctl::model::text::{is_hazard, printable};
use opsctl::os;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;

/// Holds a whole frame, so that it leaves in one write.
const OUTPUT_BUFFER: usize = 256 * 1024;
/// The exit code that Rust uses for a panic.
const PANICKED: i32 = 101;

pub(super) struct Terminal {
    /// Its destructor writes to stderr, which panics once the terminal has been closed.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    mouse: bool,
}

impl Terminal {
    pub(super) fn take(mouse: bool) -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            // A panic in any thread ends the program. Otherwise the screen would show old data as
            // new.
            std::process::exit(PANICKED);
        }));
        let output = BufWriter::with_capacity(OUTPUT_BUFFER, io::stdout());
        let screen = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(output))?);
        let mut terminal = Self { screen, mouse };
        terminal.retake()?;
        Ok(terminal)
    }

    /// Sets the terminal up, and has the next frame drawn whole.
    pub(super) fn retake(&mut self) -> io::Result<()> {
        // Otherwise crossterm would take the mode that it set earlier to be still in force.
        disable_raw_mode()?;
        enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        // Pasted text must not be taken for keys. Not every console can tell the two apart.
        let _ = execute!(io::stdout(), EnableBracketedPaste);
        if self.mouse {
            execute!(io::stdout(), EnableMouseCapture)?;
        }
        let area = self.screen.size()?.into();
        self.screen.resize(area)
    }

    pub(super) fn suspend(&mut self) -> io::Result<()> {
        give_back();
        os::suspend();
        self.retake()
    }

    /// Leaves the terminal to another program, below a line that says what it is.
    pub(super) fn lend<T>(&mut self, heading: &str, program: impl FnOnce() -> T) -> io::Result<T> {
        give_back();
        writeln!(io::stdout(), "{}", printable(heading))?;
        let result = program();
        self.retake().map(|()| result)
    }

    /// Asks the terminal to fill its clipboard (OSC 52), which also works over SSH. A terminal that
    /// will not do so gives no sign of it.
    pub(super) fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(io::stdout(), Print(format!("\x1b]52;c;{}\x1b\\", BASE64_STANDARD.encode(text))))
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        queue!(self.screen.backend_mut(), BeginSynchronizedUpdate)?;
        self.screen.draw(|frame| {
            draw(frame.buffer_mut());
            disarm(frame.buffer_mut());
        })?;
        execute!(self.screen.backend_mut(), EndSynchronizedUpdate)?;
        #[cfg(debug_assertions)]
        assert!(std::env::var_os("OPSCTL_TEST_PANIC").is_none(), "a test asked for this panic");
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

/// Drawing escapes text as it lays it out. This catches whatever has reached a cell in another way.
fn disarm(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| cell.symbol().contains(is_hazard)) {
        cell.set_char('?');
    }
}

/// Each step is tried, whether or not the terminal is still there.
fn give_back() {
    let _ = execute!(io::stdout(), DisableMouseCapture);
    let _ = execute!(io::stdout(), DisableBracketedPaste);
    let _ = execute!(io::stdout(), EndSynchronizedUpdate, LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_keeps_what_a_terminal_obeys() {
        let mut buffer = Buffer::with_lines(["éabc"]);
        for (x, symbol) in [(1, "\x1b[2J"), (2, "\u{9b}"), (3, "c\u{202e}")] {
            buffer[(x, 0)].set_symbol(symbol);
        }
        disarm(&mut buffer);
        assert_eq!(buffer, Buffer::with_lines(["é???"]));
    }
}
