//! The two lines at the top: the verdict, what is shown, and how busy the host is.

use std::collections::HashSet;
use std::time::Duration;

use opsctl::diagnose::Verdict;
use opsctl::fleet::Status;
use opsctl::model::text::{self, count};
use ratatui::layout::{Margin, Rect};
use ratatui::text::Span;

use super::Canvas;
use super::text::{memory, plain, put, put_right, span};
use crate::ui::app::{App, Mode};
use crate::ui::outline::Key;
use crate::ui::scene::{Scene, Scope, node_status, status_tone};
use crate::ui::theme::{FAINT, STRONG, Tone};

/// Data older than this is shown as stale.
const OLD: Duration = Duration::from_secs(10);
/// From this share of the CPU or the memory on, the figure is marked.
const BUSY: f32 = 0.9;

impl Canvas<'_> {
    pub(super) fn header(&mut self, area: Rect) {
        let (app, scene) = (&*self.app, &*self.app.scene);
        let [first, second] = [0, 1].map(|y| Rect { y: area.y + y, height: 1, ..area });
        let (tone, word) = verdict(app);
        let badge = span(format!(" {} {word} ", tone.symbol()), tone.style().bold().reversed());
        let mut line = vec![badge, plain(" ")];
        line.extend(joined(subject(scene), usize::MAX));
        let room = put_right(self.buffer, first, freshness(app));
        if let Some(address) = &scene.report.agent.address {
            let through = if scene.published().is_some() { "through" } else { "at" };
            let address = span(format!(" {through} {address}"), FAINT);
            line.extend(Some(address).filter(|it| width(&line) + it.width() <= room.width.into()));
        }
        put(self.buffer, room, line);
        if app.scene_arrived.is_none() {
            return;
        }

        // What qualifies the verdict comes first, then the host's figures, and then the counts.
        let second = second.inner(Margin::new(1, 0));
        let (verdict, counts) = match scene.scope {
            Scope::Cluster => (of_nodes(scene), Vec::new()),
            Scope::Agent | Scope::Node(_) => (qualifiers(app), counts(scene)),
        };
        let left =
            usize::from(second.width).saturating_sub(width(&joined(verdict.clone(), usize::MAX)));
        let room = put_right(self.buffer, second, host(scene, left));
        put(self.buffer, room, joined([verdict, counts].concat(), room.width.into()));
    }
}

fn width(spans: &[Span]) -> usize {
    spans.iter().map(Span::width).sum()
}

/// The first part, and as many of the next ones as fit whole.
fn joined(parts: Vec<Span<'static>>, room: usize) -> Vec<Span<'static>> {
    let mut line = Vec::new();
    for part in parts {
        if !line.is_empty() && width(&line) + 3 + part.width() > room {
            break;
        }
        line.extend((!line.is_empty()).then(|| span(" · ", FAINT)).into_iter().chain([part]));
    }
    line
}

/// The node is healthy only if all was checked and nothing is even suspected.
fn verdict(app: &App) -> (Tone, &'static str) {
    match app.scene.verdict() {
        _ if app.scene_arrived.is_none() => (Tone::Busy, "LOOKING"),
        Verdict::Critical => (Tone::Critical, "CRITICAL"),
        Verdict::Incomplete => (Tone::Unknown, "UNKNOWN"),
        Verdict::Warnings => (Tone::Warning, "WARNING"),
        Verdict::Healthy if !app.scene.report.suspected.is_empty() => (Tone::Busy, "CHECKING"),
        Verdict::Healthy => (Tone::Good, "HEALTHY"),
    }
}

fn subject(scene: &Scene) -> Vec<Span<'static>> {
    let answer = &scene.answer;
    let name = match scene.allocations.get(&Key::Node) {
        Some(node) => &node.name,
        None if scene.scope == Scope::Cluster => "cluster",
        None => return Vec::new(),
    };
    let (status, tone) = node_status(answer);
    let agent = answer.agent.as_ref().map(|agent| {
        let version = scene.published().and_then(|it| it.version.as_ref());
        // The agent that answers for a published node is a server, which may run another version.
        let version = if scene.published().is_some() { version } else { Some(&agent.version) };
        format!("{} {}", agent.kind, version.map_or("", String::as_str)).trim_end().to_owned()
    });
    let status = answer.node.is_some().then(|| span(status, tone.style()));
    let agent = plain(agent.as_deref().unwrap_or("no agent"));
    [Some(span(name, STRONG)), status, Some(agent)].into_iter().flatten().collect()
}

fn freshness(app: &App) -> Vec<Span<'static>> {
    if app.scene_arrived.is_none() {
        return Vec::new();
    }
    let age = app.scene_age();
    let label = |word| [plain(" "), span(format!(" {word} "), Tone::Warning.style().reversed())];
    let labels = [
        (app.mode == Mode::Saved, "SNAPSHOT"),
        (app.mode == Mode::ReadOnly, "READ-ONLY"),
        (app.held.is_some(), "PAUSED"),
    ];
    let time = match app.mode {
        Mode::Saved => {
            let taken = app.scene.observation.taken.to_zoned_datetime(app.zone.clone());
            plain(format!(" {} ", taken.strftime("%Y-%m-%d %H:%M")))
        }
        Mode::Live | Mode::ReadOnly => {
            let style = if age < OLD { FAINT } else { Tone::Warning.style().bold() };
            span(format!(" updated {} ago ", text::span(age)), style)
        }
    };
    labels.into_iter().filter(|(on, _)| *on).flat_map(|(_, it)| label(it)).chain([time]).collect()
}

fn of_nodes(scene: &Scene) -> Vec<Span<'static>> {
    let nodes = &scene.fleet.nodes;
    let tally = |status: Status| {
        let number = nodes.iter().filter(|node| node.status == status).count();
        (number > 0)
            .then(|| span(format!("{number} {}", status.as_str()), status_tone(status).style()))
    };
    let tallies =
        [Status::Critical, Status::Unchecked, Status::Warning, Status::Healthy].map(tally);
    let is_known = !nodes.is_empty() || scene.report.error.is_none();
    let all = is_known.then(|| plain(count(nodes.len(), "node")));
    all.into_iter().chain(tallies.into_iter().flatten()).collect()
}

fn qualifiers(app: &App) -> Vec<Span<'static>> {
    let report = &app.scene.report;
    let number = count(report.incidents().count(), "incident");
    let incidents = match report.incidents().next() {
        Some(worst) => span(number, Tone::from(worst.headline.severity).style().bold()),
        None if report.is_complete() => plain("no incidents"),
        None => span("not fully checked", Tone::Unknown.style()),
    };
    let published = app.scene.published().and_then(|it| it.taken);
    let age = |taken| text::span(app.scene.observation.since(taken) + app.scene_age());
    let more = [
        published.map(|taken| format!("published {} ago", age(taken))),
        (!report.tasks_of_other_drivers().is_empty() && published.is_none())
            .then(|| "some tasks unchecked".to_owned()),
        (!report.ignored.is_empty()).then(|| format!("{} ignored", report.ignored.len())),
    ];
    std::iter::once(incidents).chain(more.into_iter().flatten().map(plain)).collect()
}

fn counts(scene: &Scene) -> Vec<Span<'static>> {
    let live = || scene.answer.listed().iter().filter(|it| !it.client_status.is_finished());
    let jobs: HashSet<_> = live().map(|it| (&it.namespace, &it.job)).collect();
    let runs = &scene.report.analysis.attribution.runs;
    let processes = runs.iter().map(|run| run.members.len()).sum();
    let mut counts = vec![count(jobs.len(), "job"), count(live().count(), "allocation")];
    if !scene.is_remote() {
        counts.extend([count(runs.len(), "run"), count(processes, "task process")]);
    }
    counts.into_iter().map(plain).collect()
}

/// As many of its figures as fit. The disk is the fullest of those that the agent uses.
fn host(scene: &Scene, room: usize) -> Vec<Span<'static>> {
    let (load, bytes) = (scene.load.unwrap_or_default(), |it: u64| memory(it as f32 / 1024.0));
    let free = scene.observation.disks.iter().map(|disk| disk.free_bytes).min();
    let figures = [
        load.cpu.map(|cpu| ("cpu", format!("{cpu:.0}%"), cpu / 100.0)),
        load.memory.map(|(used, all)| {
            ("mem", format!("{}/{}", bytes(used), bytes(all)), used as f32 / all as f32)
        }),
        load.average.map(|average| ("load", format!("{average:.2}"), 0.0)),
        free.map(|free| ("disk", format!("{} free", bytes(free)), 0.0)),
    ];
    let mut line = Vec::new();
    for (name, figure, share) in figures.into_iter().flatten() {
        let tone = if share >= BUSY { Tone::Warning } else { Tone::Plain };
        let entry = [span(format!("  {name} "), FAINT), span(figure, tone.style())];
        if width(&line) + width(&entry) <= room {
            line.extend(entry);
        }
    }
    line
}
