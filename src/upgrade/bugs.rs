//! Nomad's known bugs, from `known_bugs.json`.

use serde::{Deserialize, Serialize};

use super::Version;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    /// The last release of each maintained series when the table was checked.
    newest: Vec<Version>,
    bugs: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    effect: String,
    issue: Option<u32>,
    /// The first affected release of each series. Empty if that is unknown.
    since: Vec<Version>,
    fixed: Vec<Version>,
    needs: Vec<Precondition>,
}

/// What must be true of a node for a bug to affect it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Precondition {
    Linux,
    Windows,
    Systemd,
    Server,
    Acls,
    DrainOnShutdown,
    #[serde(rename = "raw_exec")]
    RawExec,
    Exec,
    Docker,
}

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

impl Table {
    pub(super) fn load() -> Self {
        // A test parses it. An empty table would cover no version, and say so.
        serde_json::from_str(include_str!("known_bugs.json")).unwrap_or_default()
    }

    /// If `version` is newer than the table, the last release that the table covers in its series.
    pub(super) fn ends_before(&self, version: &Version) -> Option<&Version> {
        let own = self.newest.iter().find(|newest| newest.series() == version.series());
        own.or(self.newest.iter().max()).filter(|newest| version > newest)
    }

    /// The bugs that affect either version on this node. Those that the upgrade introduces come
    /// first.
    pub(super) fn between(
        &self,
        from: &Version,
        to: &Version,
        node: &[Precondition],
    ) -> Vec<KnownBug> {
        let relevant = self.bugs.iter().filter(|row| row.needs.iter().all(|it| node.contains(it)));
        let known = relevant.filter_map(|row| {
            let status = match (row.affects(from), row.affects(to)) {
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
                breaks_shutdown: row.needs.contains(&Precondition::DrainOnShutdown),
            })
        });
        let mut known: Vec<_> = known.collect();
        known.sort_by_key(|bug| bug.status);
        known
    }
}

impl Row {
    fn affects(&self, version: &Version) -> bool {
        (self.since.is_empty() || version.has_change_of(&self.since))
            && !version.has_change_of(&self.fixed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(issue: u32, from: &str, to: &str, node: &[Precondition]) -> Option<BugStatus> {
        let bugs = Table::load().between(&from.parse().unwrap(), &to.parse().unwrap(), node);
        bugs.iter().find(|bug| bug.issue == Some(issue)).map(|bug| bug.status)
    }

    #[test]
    fn every_row_is_within_the_table_and_names_a_series_once() {
        let table: Table = serde_json::from_str(include_str!("known_bugs.json")).unwrap();
        for Row { effect, since, fixed, .. } in &table.bugs {
            for releases in [since, fixed] {
                assert!(releases.is_sorted_by(|a, b| a.series() > b.series()), "{effect}");
                assert!(releases.iter().all(|it| table.ends_before(it).is_none()), "{effect}");
            }
            assert!(fixed.is_empty() || since.first() < fixed.first(), "{effect}");
        }
    }

    #[test]
    fn an_upgrade_from_a_backport_can_bring_a_bug_back() {
        assert_eq!(status(24265, "1.8.6+ent", "1.9.0", &[]), Some(BugStatus::Introduced));
        assert_eq!(status(24265, "1.8.4", "1.9.1", &[]), Some(BugStatus::Remains));
        assert_eq!(status(24265, "1.6.3", "1.7.15+ent", &[]), Some(BugStatus::Fixed));
        assert_eq!(status(24265, "1.9.2", "1.11.3", &[]), None);
    }

    #[test]
    fn another_platforms_bugs_are_left_out() {
        assert_eq!(status(23984, "1.6.3", "1.8.4", &[Precondition::Linux]), None);
        let on_windows = status(23984, "1.6.3", "1.8.4", &[Precondition::Windows]);
        assert_eq!(on_windows, Some(BugStatus::Introduced));
    }

    #[test]
    fn the_table_knows_where_it_ends() {
        let table = Table::load();
        let end = |text: &str| table.ends_before(&text.parse().unwrap()).map(Version::to_string);
        assert_eq!([end("1.6.3"), end("1.11.9"), end("2.0.5")], [None, None, None]);
        assert_eq!(end("1.11.99+ent").unwrap(), "1.11.9+ent");
        assert_eq!(end("9.0.0").unwrap(), "2.0.5");
    }
}
