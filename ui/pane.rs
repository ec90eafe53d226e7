//! One list on the screen: what is folded, what is selected, and so which lines there are.

use std::collections::HashMap;

use super::outline::{Key, Outline, Row};

/// Which rows are shown, and in what order.
#[derive(Clone, Debug, Default)]
pub(super) struct ViewOptions {
    /// Every word of it must be found in a row.
    pub filter: String,
    pub sort: Sort,
    pub whole_host: bool,
}

/// Siblings are compared with all that is below them, since an executor itself uses next to nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sort {
    #[default]
    Natural,
    Cpu,
    Memory,
    Newest,
}

impl Sort {
    pub(super) fn next(self) -> Self {
        match self {
            Self::Natural => Self::Cpu,
            Self::Cpu => Self::Memory,
            Self::Memory => Self::Newest,
            Self::Newest => Self::Natural,
        }
    }

    fn rank(self, row: &Row) -> f32 {
        match self {
            Self::Natural => 0.0,
            Self::Cpu => -row.usage_within.cpu,
            Self::Memory => -row.usage_within.memory_kib,
            Self::Newest => row.age.map_or(f32::MAX, |age| age.as_secs_f32()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fold {
    Leaf,
    Open,
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub row: usize,
    pub depth: usize,
    /// Bit `n`: this line, or its ancestor at depth `n`, has a sibling further down.
    pub rails: u64,
    pub fold: Fold,
    /// The row itself matches the filter. Otherwise it is shown only as the ancestor of a match.
    pub matches: bool,
}

#[derive(Debug, Default)]
pub(super) struct Pane {
    pub cursor: Option<Key>,
    pub lines: Vec<Line>,
    /// The cursor's line. `None` when its row is gone or hidden: it never slides to a neighbour.
    pub at: Option<usize>,
    /// The first line on the screen.
    pub scroll: usize,
    /// Where the cursor was last seen, and where the next move starts.
    last_at: usize,
    folded: HashMap<Key, bool>,
}

impl Pane {
    /// Computes the visible lines. The cursor's ancestors are always unfolded.
    pub(super) fn lay_out(&mut self, outline: &Outline, view: &ViewOptions) {
        let rows = &outline.rows;
        let filter = view.filter.to_lowercase();
        let words: Vec<_> = filter.split_whitespace().collect();
        let in_scope = |row: &Row| view.whole_host || !row.foreign;
        let is_found = |row: &Row| in_scope(row) && words.iter().all(|it| row.words.contains(it));
        let matches: Vec<_> = rows.iter().map(is_found).collect();
        let parent = |at: usize| rows[at].parent.filter(|&parent| in_scope(&rows[parent]));

        let mut shown = matches.clone();
        for at in (0..rows.len()).rev() {
            if let Some(parent) = parent(at) {
                shown[parent] |= shown[at];
            }
        }
        let mut ordered: Vec<_> = outline.ordered.iter().copied().filter(|&at| shown[at]).collect();
        ordered.sort_by(|&a, &b| view.sort.rank(&rows[a]).total_cmp(&view.sort.rank(&rows[b])));
        let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); rows.len()]);
        for at in ordered {
            parent(at).map_or(&mut roots, |parent| &mut children[parent]).push(at);
        }
        let mut held_open = vec![!words.is_empty(); rows.len()];
        for at in self.cursor.iter().flat_map(|key| outline.lineage(key).skip(1)) {
            held_open[at] = true;
        }

        self.lines.clear();
        let mut stack: Vec<_> = roots.into_iter().rev().map(|root| (root, 0, 0)).collect();
        while let Some((row, depth, rails)) = stack.pop() {
            let fold = match &children[row][..] {
                [] => Fold::Leaf,
                _ if !held_open[row] && self.is_folded(&rows[row]) => Fold::Closed,
                below => {
                    let rail = 1u64.checked_shl(depth as u32 + 1).unwrap_or(0);
                    stack.extend(below.iter().rev().enumerate().map(|(from_last, &child)| {
                        (child, depth + 1, if from_last == 0 { rails } else { rails | rail })
                    }));
                    Fold::Open
                }
            };
            self.lines.push(Line { row, depth, rails, fold, matches: matches[row] });
        }
        let selected = self.cursor.as_ref().and_then(|key| outline.find(key));
        self.at = self.lines.iter().position(|line| Some(line.row) == selected);
        self.last_at = self.at.unwrap_or(self.last_at);
    }

    fn is_folded(&self, row: &Row) -> bool {
        let by_default = row.starts_folded && row.alerts_within.severity.is_none();
        self.folded.get(&row.key).copied().unwrap_or(by_default)
    }

    pub(super) fn selected<'a>(&self, outline: &'a Outline) -> Option<&'a Row> {
        outline.rows.get(self.lines.get(self.at?)?.row)
    }

    /// Puts the cursor on that line, or the last.
    pub(super) fn select(&mut self, outline: &Outline, line: usize) {
        // Rows that were unfolded only to show the cursor stay open when the cursor moves.
        for at in self.cursor.iter().flat_map(|key| outline.lineage(key).skip(1)) {
            if self.is_folded(&outline.rows[at]) {
                self.folded.insert(outline.rows[at].key.clone(), false);
            }
        }
        if let Some(line) = self.lines.get(line).or(self.lines.last()) {
            self.cursor = Some(outline.rows[line.row].key.clone());
        }
    }

    pub(super) fn step(&mut self, outline: &Outline, lines: isize) {
        let lines = if self.at.is_none() && lines.unsigned_abs() == 1 { 0 } else { lines };
        self.select(outline, self.last_at.saturating_add_signed(lines));
    }

    pub(super) fn fold(&self) -> Option<Fold> {
        self.at.map(|at| self.lines[at].fold)
    }

    pub(super) fn set_folded(&mut self, folded: bool) {
        self.folded.extend(self.cursor.clone().map(|key| (key, folded)));
    }

    pub(super) fn select_parent(&mut self, outline: &Outline) {
        let Some(at) = self.at else { return };
        let depth = self.lines[at].depth;
        if let Some(parent) = self.lines[..at].iter().rposition(|line| line.depth < depth) {
            self.select(outline, parent);
        }
    }

    /// Folds or unfolds all rows but the top level.
    pub(super) fn fold_all(&mut self, outline: &Outline, folded: bool) {
        let up_to_cursor = self.at.map_or(&[][..], |at| &self.lines[..=at]);
        if let Some(top) = up_to_cursor.iter().rfind(|line| line.depth <= 1).filter(|_| folded) {
            self.cursor = Some(outline.rows[top.row].key.clone());
        }
        let parents = outline.rows.iter().filter_map(|row| row.parent);
        self.folded = parents.map(|at| (outline.rows[at].key.clone(), folded)).collect();
        for line in self.lines.iter().filter(|line| line.depth == 0) {
            self.folded.insert(outline.rows[line.row].key.clone(), false);
        }
    }

    /// Drops what is remembered of rows that are gone.
    pub(super) fn forget_removed_rows(&mut self, outline: &Outline) {
        self.folded.retain(|key, _| outline.find(key).is_some());
    }

    /// Scrolls just enough to show the cursor and a few lines around it.
    pub(super) fn scroll_within(&mut self, height: usize) {
        if let Some(at) = self.at {
            let margin = (height.saturating_sub(1) / 2).min(3);
            let earliest = (at + margin + 1).saturating_sub(height.max(1));
            self.scroll = self.scroll.clamp(earliest, at.saturating_sub(margin).max(earliest));
        }
        self.scroll = self.scroll.min(self.lines.len().saturating_sub(height));
    }
}
