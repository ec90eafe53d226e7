//! Which columns a list shows, and how wide. Each is as wide as what it holds, and the least useful
//! ones are left out when the names would have too little room.

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::text::cells;
use crate::ui::app::{App, List};
use crate::ui::outline::Row;
use crate::ui::pane::{Line, Sort};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Tree,
    Status,
    Pid,
    User,
    State,
    Cpu,
    Memory,
    Declared,
    Age,
    Ports,
    Severity,
    Summary,
    Name,
    Detail,
}

use Column::*;

impl Column {
    pub(super) fn heading(self, list: List) -> &'static str {
        match self {
            Tree if list == List::Processes => "COMMAND",
            Status if list == List::Nodes => "VERDICT",
            Tree | Name => "NAME",
            Status => "STATUS",
            Pid => "PID",
            User => "USER",
            State => "STATE",
            Cpu => "CPU",
            Memory => "MEM",
            Declared => "OF",
            Age => "AGE",
            Ports => "PORTS",
            Detail => "DETAIL",
            Severity | Summary => "",
        }
    }

    /// Whether it takes the room that the others leave.
    fn is_elastic(self) -> bool {
        matches!(self, Tree | Summary | Detail)
    }
}

/// The columns of a list from left to right, each with the room that the elastic column must keep
/// for it to be shown.
fn all(list: List, sort: Sort) -> Vec<(Column, u16)> {
    // A narrow pane has room for one figure: that of the order, or else another one in each tree.
    let (cpu, memory) = match (sort, list) {
        (Sort::Memory, _) | (Sort::Natural | Sort::Newest, List::Allocations) => (26, 12),
        _ => (12, 26),
    };
    match list {
        List::Findings => vec![(Severity, 96), (Summary, 0), (Age, 90)],
        List::Allocations => {
            vec![(Tree, 0), (Status, 0), (Cpu, cpu), (Memory, memory), (Declared, 30), (Age, 34)]
        }
        List::Processes => vec![
            (Pid, 0),
            (User, 36),
            (State, 40),
            (Cpu, cpu),
            (Memory, memory),
            (Age, 34),
            (Ports, 30),
            (Tree, 0),
        ],
        List::Nodes => vec![(Status, 0), (Name, 0), (Age, 0), (Detail, 0)],
    }
}

/// The most that a column needs for any line of the list, also off the screen, so that scrolling moves nothing.
fn width(app: &App, list: List, column: Column) -> u16 {
    let rows = &list.of(&app.scene).rows;
    let widest = |of: fn(&Row, &Line) -> usize| {
        cells(app.pane(list).lines.iter().map(|line| of(&rows[line.row], line)).max().unwrap_or(0))
    };
    let needed = match column {
        Status => widest(|row, _| {
            let code = [&row.alert, &row.alerts_within].map(|it| it.codes.first());
            let code = code.into_iter().flatten().map(|code| code.as_str().len()).max();
            2 + row.status.width().max(code.unwrap_or(0))
        }),
        Pid => widest(|row, _| {
            row.process.as_ref().map_or(0, |it| it.pid.0.max(1).ilog10() as usize + 1)
        }),
        User => widest(|row, _| row.process.as_ref().map_or(0, |it| it.user.width())),
        Ports => widest(|row, _| row.process.as_ref().map_or(0, |it| it.ports.len())),
        Name => widest(|row, _| row.name.width()),
        Tree => widest(|row, line| 2 * line.depth + 3 + row.name.width() + row.note.width()),
        State | Severity => 8,
        Cpu | Memory => 5,
        Declared => 4,
        Age => 6,
        Summary | Detail => 0,
    };
    needed.max(cells(column.heading(list).len()))
}

fn columns_of(app: &App, list: List) -> impl Iterator<Item = (Column, u16)> {
    let is_measured =
        |column| !(app.scene.is_remote() && matches!(column, Cpu | Memory | Declared));
    all(list, app.view.sort).into_iter().filter(move |(column, _)| is_measured(*column))
}

/// The width at which a list cuts nothing off.
pub(super) fn full_width(app: &App, list: List) -> u16 {
    let widths =
        columns_of(app, list).map(|(column, _)| width(app, list, column).saturating_add(1));
    widths.fold(1, u16::saturating_add)
}

/// The columns that fit, each with its area on the first line. The first cell is for the cursor.
pub(super) fn lay_out(app: &App, list: List, body: Rect) -> Vec<(Column, Rect)> {
    let mut columns: Vec<_> =
        columns_of(app, list).map(|(column, keep)| (column, keep, 0)).collect();
    let mut by_use: Vec<_> = columns.iter_mut().filter(|it| !it.0.is_elastic()).collect();
    by_use.sort_by_key(|(_, keep, _)| *keep);
    // Short names do not need the room that is kept for them.
    let needed = if list == List::Allocations { width(app, list, Tree) } else { u16::MAX };
    let mut rest = body.width.saturating_sub(1);
    for (column, keep, given) in by_use {
        // One long name or list of ports must not push out everything else.
        let most = if *column == Ports { body.width / 6 } else { body.width / 2 };
        let wanted = width(app, list, *column).min(most.max(5));
        match rest.checked_sub(wanted + 1).filter(|left| *left >= needed.min(*keep)) {
            Some(left) => (rest, *given) = (left, wanted),
            None => break,
        }
    }
    let mut x = body.x + 1;
    let place = |(column, _, given): (Column, u16, u16)| {
        let width = if column.is_elastic() { rest } else { given };
        let place = Rect { x, y: body.y, width, height: 1 }.intersection(body);
        x += width + u16::from(width > 0);
        (width > 0).then_some((column, place))
    };
    columns.into_iter().filter_map(place).collect()
}
