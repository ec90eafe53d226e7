//! The checks of the gate before an upgrade that consult the table of Nomad's releases.

use serde::Serialize;

use super::Version;
use super::before::{Advice, Reason};
use super::profile::{Precondition, Profile};
use super::table::{Breaks, BugRow, Table};
use crate::model::text::list;

/// Nomad aims to be compatible with the releases of this many earlier series.
const COMPATIBLE_SERIES: usize = 2;

/// A bug that affects this node before the upgrade, after it, or both.
///
/// Public format: `upgrade.known_bugs[]` in `doctor --json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KnownBug {
    #[serde(rename = "outlook")]
    pub status: BugStatus,
    pub effect: String,
    /// Its number in Nomad's tracker.
    pub issue: Option<u32>,
    pub fixed_in: Vec<Version>,
    /// The servers' version decides whether the node is affected.
    pub in_servers: bool,
    /// It breaks the drain that the agent starts when it is told to stop.
    #[serde(skip)]
    pub(super) breaks_shutdown: bool,
}

/// Public format: `upgrade.known_bugs[].outlook` in `doctor --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BugStatus {
    Introduced,
    Remains,
    Fixed,
}

/// One node's step from a release of Nomad to another.
pub(super) struct Step<'a> {
    pub table: Table,
    pub from: &'a Version,
    pub to: &'a Version,
    /// The oldest of the servers. `None` if that is unknown, or the agent is a server itself.
    pub servers: Option<Version>,
    pub node: Profile<'a>,
}

impl Step<'_> {
    pub(super) fn reasons(&self) -> Vec<Reason> {
        let versions = [self.skipped(), self.distance(), self.lag(), self.beyond_table()];
        versions.into_iter().flatten().chain(self.changes()).chain(self.restore_bugs()).collect()
    }

    fn skipped(&self) -> Option<Reason> {
        let row = self.table.skip.iter().find(|row| row.release.is_release_of(self.to))?;
        let summary =
            format!("do not install {}: {}; take {} or later", self.to, row.why, row.instead);
        Some(Reason::new("version", Advice::FixFirst, summary))
    }

    fn distance(&self) -> Option<Reason> {
        let (from, to) = (self.from, self.to);
        let series = self.table.series_between(from, to);
        let (_, before_last) = series.split_last().filter(|_| series.len() > COMPATIBLE_SERIES)?;
        let stops = before_last.iter().skip(COMPATIBLE_SERIES - 1).step_by(COMPATIBLE_SERIES);
        let stops = list(stops.map(|(major, minor)| format!("{major}.{minor}")));
        let span = format!("{} minor releases", series.len());
        let span =
            if self.table.ends_before(to).is_some() { format!("at least {span}") } else { span };
        let summary = format!(
            "{from} to {to} spans {span}, and Nomad aims to be compatible across only two; go by way of {stops}"
        );
        Some(Reason::caution("version", summary))
    }

    fn lag(&self) -> Option<Reason> {
        let (to, servers) = (self.to, self.servers.as_ref()?);
        let behind = self.table.series_between(to, servers).len();
        let summary =
            format!("{to} is still {behind} minor releases behind the servers' {servers}");
        (behind > COMPATIBLE_SERIES).then(|| Reason::caution("version", summary))
    }

    fn beyond_table(&self) -> Option<Reason> {
        let (to, end) = (self.to, self.table.ends_before(self.to)?);
        let summary = format!(
            "{to} is newer than the table of known bugs, which ends at {end}; read Nomad's changelog for the rest"
        );
        Some(Reason::caution("version", summary))
    }

    fn changes(&self) -> impl Iterator<Item = Reason> {
        let rows = self.table.changes.iter().filter(|row| self.node.may_have(&row.needs));
        rows.filter(|row| self.crosses(&row.since)).filter_map(|row| {
            let own = row.since.iter().find(|it| it.series() == self.to.series());
            let effect = format!("from {}, {}", own.or(row.since.first())?, row.effect);
            let advice = row.blocks.then_some(Advice::FixFirst);
            Some(self.reason("changes", advice, &effect, row.issue, &row.needs))
        })
    }

    /// The target's bugs that harm the tasks that it takes over.
    fn restore_bugs(&self) -> impl Iterator<Item = Reason> {
        let harms = |row: &&BugRow| match row.breaks {
            Some(Breaks::Restore) => row.affects(self.to),
            Some(Breaks::Upgrade) => row.affects(self.to) && self.crosses(&row.since),
            None => false,
        };
        self.bugs().filter(harms).map(|row| {
            let effect = format!("in {}, {}", self.to, row.effect);
            self.reason("restore", Some(Advice::DrainFirst), &effect, row.issue, &row.needs)
        })
    }

    /// `advice` holds only if the row surely applies. Otherwise the reason is a caution.
    fn reason(
        &self,
        check: &'static str,
        advice: Option<Advice>,
        effect: &str,
        issue: Option<u32>,
        needs: &[Precondition],
    ) -> Reason {
        let jobs = self.node.jobs_with(needs);
        let is_sure = jobs.is_some() || !needs.iter().any(|it| matches!(it, Precondition::Job(_)));
        let about: Vec<_> = issue.map(|it| format!("GH-{it}")).into_iter().chain(jobs).collect();
        let summary = match about.is_empty() {
            true => effect.to_owned(),
            false => format!("{effect} ({})", about.join("; ")),
        };
        match advice.filter(|_| is_sure) {
            Some(advice) => Reason::new(check, advice, summary),
            None => Reason::caution(check, summary),
        }
    }

    fn crosses(&self, releases: &[Version]) -> bool {
        !self.from.has_change_of(releases) && self.to.has_change_of(releases)
    }

    fn bugs(&self) -> impl Iterator<Item = &BugRow> {
        self.table.bugs.iter().filter(|row| self.node.may_have(&row.needs))
    }

    /// The bugs that affect this node before or after the step. Those that it introduces come first.
    pub(super) fn known_bugs(&self) -> Vec<KnownBug> {
        let known = self.bugs().filter_map(|row| {
            let (from, to) = match self.servers.as_ref().filter(|_| row.in_servers) {
                // Servers of an older series must be upgraded before this client.
                Some(servers) if servers.series() < self.to.series() => (servers, self.to),
                Some(servers) => (servers, servers),
                None => (self.from, self.to),
            };
            let status = match (row.affects(from), row.affects(to)) {
                _ if to.has_change_of(&row.reverted) => return None,
                (false, false) => return None,
                (false, true) => BugStatus::Introduced,
                (true, true) => BugStatus::Remains,
                (true, false) => BugStatus::Fixed,
            };
            Some(KnownBug {
                status,
                effect: row.effect.clone(),
                issue: row.issue,
                fixed_in: row.fixed.clone(),
                in_servers: row.in_servers,
                breaks_shutdown: row.needs.contains(&Precondition::DrainOnShutdown),
            })
        });
        let mut known: Vec<_> = known.collect();
        known.sort_by_key(|bug| bug.status);
        known
    }
}
