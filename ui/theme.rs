//! Colours and symbols.
//!
//! Only the terminal's own palette is used, on its own background, so light and dark both work.
//! Everything is drawn in colour and Unicode, and then reduced to what the terminal can show.

use opsctl::model::Severity;
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Style};

pub(super) const ACCENT: Style = Style::new().cyan();
pub(super) const FAINT: Style = Style::new().dim();
pub(super) const STRONG: Style = Style::new().bold();

/// The meaning of a status or a message. Each has a symbol, since colour may be off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Tone {
    #[default]
    Plain,
    Good,
    /// Finished, or out of date.
    Past,
    Busy,
    Unknown,
    Warning,
    Critical,
}

impl Tone {
    pub(super) fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Good => Style::new().green(),
            Self::Past => FAINT,
            Self::Busy => ACCENT,
            Self::Unknown => Style::new().magenta(),
            Self::Warning => Style::new().yellow(),
            Self::Critical => Style::new().red(),
        }
    }

    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Plain => "•",
            Self::Good => "●",
            Self::Past => "○",
            Self::Busy => "◐",
            Self::Unknown => "?",
            Self::Warning => "▲",
            Self::Critical => "✗",
        }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Info => Self::Plain,
            Severity::Warning => Self::Warning,
            Severity::Critical => Self::Critical,
        }
    }
}

/// What the terminal can show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Theme {
    pub colour: bool,
    pub unicode: bool,
}

impl Theme {
    pub(super) fn reduce(self, buffer: &mut Buffer) {
        for cell in &mut buffer.content {
            if !self.colour {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
            if !self.unicode && !cell.symbol().is_ascii() {
                cell.set_char(cell.symbol().chars().next().map_or('?', in_ascii));
            }
        }
    }
}

fn in_ascii(symbol: char) -> char {
    match symbol {
        '─' | '·' | '•' | '▾' | '▃' | '▄' => '-',
        '│' | '├' | '┤' | '▎' | '┃' => '|',
        '╭' | '╮' | '╰' | '╯' | '▸' => '+',
        '└' => '`',
        '●' | '✓' => '*',
        '○' => 'o',
        '◐' | '◓' | '◑' | '◒' | '…' => '~',
        '▲' => '!',
        '✗' => 'X',
        '▶' | '→' => '>',
        '←' | '≤' => '<',
        '↑' => '^',
        '↓' => 'v',
        '▁' | '▂' => '_',
        '▅' | '▆' => '=',
        '▇' | '█' => '#',
        _ => '?',
    }
}
