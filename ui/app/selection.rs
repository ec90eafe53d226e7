//! Keeps one selection in step across the lists.

use std::sync::Arc;
use std::time::Instant;

use super::{App, Focus, List};
use crate::ui::outline::{Key, Outline, Row};
use crate::ui::pane::{Pane, ViewOptions};
use crate::ui::scene::Scene;
use crate::ui::theme::Tone;

impl List {
    pub(crate) fn of(self, scene: &Scene) -> &Outline {
        match self {
            Self::Findings => &scene.findings,
            Self::Allocations => &scene.allocations,
            Self::Processes => &scene.processes,
            Self::Nodes => &scene.nodes,
        }
    }
}

impl App {
    pub(crate) fn pane(&self, list: List) -> &Pane {
        &self.panes[list as usize]
    }

    pub(crate) fn pane_mut(&mut self, list: List) -> &mut Pane {
        &mut self.panes[list as usize]
    }

    /// The row that keys act on, and that the detail pane describes.
    pub(crate) fn selected(&self) -> Option<&Row> {
        self.pane(self.lead).selected(self.lead.of(&self.scene))
    }

    pub(super) fn show(&mut self, scene: Arc<Scene>, arrived: Option<Instant>) {
        if self.scene_arrived.is_none() {
            self.pane_mut(List::Allocations).cursor = Some(Key::Node);
        }
        if self.pane(List::Nodes).cursor.is_none() {
            self.pane_mut(List::Nodes).cursor = scene.nodes.rows.first().map(|it| it.key.clone());
        }
        let worst =
            scene.report.incidents().next().map(|it| it.headline).filter(|_| self.is_untouched);
        if let Some(finding) = worst {
            self.pane_mut(List::Findings).cursor = Some(Key::incident(finding));
            (self.focus, self.lead) = (Focus::List(List::Findings), List::Findings);
            self.is_untouched = false;
        }
        for &list in self.lists() {
            self.pane_mut(list).forget_removed_rows(list.of(&scene));
        }
        (self.scene, self.scene_arrived) = (scene, arrived);
        self.learn_role();
        self.settle();
    }

    /// Changes the leading list, and makes the other lists follow it.
    pub(super) fn steer(&mut self, change: impl FnOnce(&mut Pane, &Outline)) {
        let pane = &mut self.panes[self.lead as usize];
        let before = pane.cursor.clone();
        change(pane, self.lead.of(&self.scene));
        if pane.cursor != before {
            self.detail_scroll = 0;
        }
        self.settle();
    }

    pub(super) fn focus_on(&mut self, focus: Focus) {
        self.focus = focus;
        if let Focus::List(list) = focus {
            self.lead = list;
            self.steer(|pane, outline| pane.step(outline, 0));
        }
    }

    pub(super) fn next_finding(&mut self, by: isize) {
        let scene = Arc::clone(&self.scene);
        let rows = &scene.findings.rows;
        let open: Vec<_> = rows.iter().filter(|row| row.ended.is_none()).collect();
        let cursor = &self.pane(List::Findings).cursor;
        let next = match open.iter().position(|row| Some(&row.key) == cursor.as_ref()) {
            _ if open.is_empty() => return self.notify(Tone::Plain, "there are no findings"),
            Some(at) => (at + open.len()).saturating_add_signed(by) % open.len(),
            None if by < 0 => open.len() - 1,
            None => 0,
        };
        self.view.filter.clear();
        // If the detail pane fills the screen, it keeps the focus.
        if !(self.is_zoomed && self.focus == Focus::Detail) {
            self.focus = Focus::List(List::Findings);
        }
        self.lead = List::Findings;
        self.steer(|pane, _| pane.cursor = Some(open[next].key.clone()));
    }

    /// Selects the first matching row after the filter has changed.
    pub(super) fn refilter(&mut self) {
        self.settle();
        if self.view.filter.trim().is_empty() {
            return;
        }
        let first =
            |list: List| Some((list, self.pane(list).lines.iter().position(|it| it.matches)?));
        let lists = std::iter::once(self.lead).chain(self.lists().iter().copied());
        if let Some((list, line)) = lists.filter(|&it| it != List::Findings).find_map(first) {
            (self.focus, self.lead) = (Focus::List(list), list);
            self.steer(|pane, outline| pane.select(outline, line));
        }
    }

    /// Lays out the leading list, and then the other lists to match its selected row.
    pub(super) fn settle(&mut self) {
        let lead = self.lead;
        self.lay_out(lead);
        let scene = Arc::clone(&self.scene);
        let row = self.pane(lead).selected(lead.of(&scene));
        for list in self.lists().iter().copied().filter(|&list| list != lead) {
            self.pane_mut(list).cursor = row.and_then(|row| counterpart(&scene, row, list));
            self.lay_out(list);
        }
    }

    fn lay_out(&mut self, list: List) {
        // Findings are never filtered or re-sorted, so the worst stays at the top.
        let plain = ViewOptions::default();
        let view = if list == List::Findings { &plain } else { &self.view };
        self.panes[list as usize].lay_out(list.of(&self.scene), view);
    }
}

fn counterpart(scene: &Scene, row: &Row, list: List) -> Option<Key> {
    let home = scene.home(row);
    let finding = scene.findings_of(row).next().filter(|_| row.key != Key::Node);
    match list {
        List::Findings => finding.map(Key::incident),
        List::Allocations => home.map(|home| home.key.clone()),
        List::Nodes => row.link.clone(),
        List::Processes => {
            // Prefer the finding's own process, such as a leaked helper, to the task's main one.
            let named = finding.filter(|it| it.run.is_none() && row.key == Key::incident(it));
            let named = named.and_then(|it| scene.report.analysis.process(*it.pids.first()?));
            named.map(Key::process).or_else(|| home?.link.clone())
        }
    }
}
