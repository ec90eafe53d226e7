//! What each key means, and the help that says so.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::app::{Tab, Verb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Command {
    Lines(isize),
    Pages(isize),
    Fold,
    Unfold,
    ToggleFold,
    FoldAll(bool),
    NextPane(isize),
    /// The next finding, or in a searched log the next match.
    Next(isize),
    Open,
    Back,
    Zoom,
    Show(Tab),
    OtherStreams,
    Wrap,
    /// Filters the lists, or searches the log.
    Search,
    Cluster,
    CopyId,
    CopyCommandLine,
    Sort,
    WholeHost,
    Pause,
    Save,
    Act(Verb),
    Help,
    Repaint,
    Suspend,
    Quit,
}

pub(super) const HELP: [(&str, &[(&str, &str)]); 4] = [
    (
        "Move",
        &[
            ("↑ ↓  k j", "one line"),
            ("PgUp PgDn", "one page (also ^B ^F)"),
            ("g G", "first, last line"),
            ("Tab", "next pane"),
            ("n N", "next, previous finding"),
            ("← →  h l", "fold, unfold; - + for all"),
            ("C", "the cluster's nodes"),
        ],
    ),
    (
        "Act, after showing the plan",
        &[
            ("r", "reap the selected strays"),
            ("a L", "adopt an orphan, release"),
            ("R K", "restart, signal the task"),
            ("S J", "stop the allocation, job"),
            ("D U", "drain the node, undo that"),
            ("x", "shell in the task, at once"),
        ],
    ),
    (
        "Look",
        &[
            ("1 to 6", "details, logs and more"),
            ("Enter z", "that, this pane full size"),
            ("/", "filter; in the log, search"),
            ("e W", "the log's streams, wrapping"),
            ("s", "sort: CPU, memory, newest"),
            ("H", "the whole host's processes"),
            ("p", "pause the screen"),
        ],
    ),
    (
        "Other",
        &[
            ("y c", "copy the id, the command"),
            ("w", "write a snapshot file"),
            ("mouse", "click, scroll; Shift copies"),
            ("Esc", "back"),
            ("^Z ^L", "suspend, repaint"),
            ("q ^C", "quit"),
        ],
    ),
];

pub(super) fn command(key: KeyEvent) -> Option<Command> {
    use KeyCode::Char;
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return match key.code {
            Char('b' | 'u') => Some(Command::Pages(-1)),
            Char('f' | 'd') => Some(Command::Pages(1)),
            Char('l') => Some(Command::Repaint),
            Char('z') => Some(Command::Suspend),
            Char('c') => Some(Command::Quit),
            _ => None,
        };
    }
    Some(match key.code {
        KeyCode::Up | Char('k') => Command::Lines(-1),
        KeyCode::Down | Char('j') => Command::Lines(1),
        KeyCode::Home | Char('g') => Command::Lines(-isize::MAX),
        KeyCode::End | Char('G') => Command::Lines(isize::MAX),
        KeyCode::PageUp => Command::Pages(-1),
        KeyCode::PageDown => Command::Pages(1),
        KeyCode::Left | Char('h') => Command::Fold,
        KeyCode::Right | Char('l') => Command::Unfold,
        Char(' ') => Command::ToggleFold,
        Char('-') => Command::FoldAll(true),
        Char('+' | '=') => Command::FoldAll(false),
        KeyCode::Tab => Command::NextPane(1),
        KeyCode::BackTab => Command::NextPane(-1),
        Char('n') => Command::Next(1),
        Char('N') => Command::Next(-1),
        KeyCode::Enter => Command::Open,
        KeyCode::Esc => Command::Back,
        Char('z') => Command::Zoom,
        Char(digit @ '1'..='6') => Command::Show(Tab::ALL[digit as usize - '1' as usize]),
        Char('e') => Command::OtherStreams,
        Char('W') => Command::Wrap,
        Char('/') => Command::Search,
        Char('C') => Command::Cluster,
        Char('y') => Command::CopyId,
        Char('c') => Command::CopyCommandLine,
        Char('s') => Command::Sort,
        Char('H') => Command::WholeHost,
        Char('p') => Command::Pause,
        Char('w') => Command::Save,
        Char('r') => Command::Act(Verb::Reap),
        Char('a') => Command::Act(Verb::Adopt),
        Char('R') => Command::Act(Verb::Restart),
        Char('S') => Command::Act(Verb::Stop),
        Char('L') => Command::Act(Verb::Release),
        Char('K') => Command::Act(Verb::Signal),
        Char('x') => Command::Act(Verb::Shell),
        Char('J') => Command::Act(Verb::StopJob),
        Char('D') => Command::Act(Verb::Drain),
        Char('U') => Command::Act(Verb::UndoDrain),
        Char('?') | KeyCode::F(1) => Command::Help,
        Char('q') => Command::Quit,
        _ => return None,
    })
}
