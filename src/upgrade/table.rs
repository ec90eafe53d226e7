//! What is known about Nomad's releases, from `known_bugs.json`.
//!
//! A list of releases names the first one of each series that has the change, newest series first.

use serde::Deserialize;

use super::Version;
use super::profile::Precondition;

/// Major and minor version.
type Series = (u64, u64);

/// Bounds the walk through the series for an absurd version.
const MAX_SERIES: usize = 100;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    /// The last release of each maintained series when the table was checked.
    newest: Vec<Version>,
    /// The last series of each major version that has ended.
    last_series: Vec<Series>,
    pub skip: Vec<SkipRow>,
    pub changes: Vec<ChangeRow>,
    /// The most serious first.
    pub bugs: Vec<BugRow>,
}

/// A release that Nomad's upgrade guide says not to install.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SkipRow {
    pub release: Version,
    pub instead: Version,
    pub why: String,
}

/// An intended change of behaviour. It matters only to an upgrade that crosses it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ChangeRow {
    pub effect: String,
    pub issue: Option<u32>,
    pub since: Vec<Version>,
    pub needs: Vec<Precondition>,
    /// The jobs that it affects cannot run on the target at all.
    #[serde(default)]
    pub blocks: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BugRow {
    pub effect: String,
    pub issue: Option<u32>,
    /// Empty if the first affected release is unknown.
    pub since: Vec<Version>,
    pub fixed: Vec<Version>,
    pub needs: Vec<Precondition>,
    /// The releases that undid the fix, and made the behaviour intended.
    #[serde(default)]
    pub reverted: Vec<Version>,
    /// It harms clients, but it is in the servers' code, so their version decides.
    #[serde(default)]
    pub in_servers: bool,
    pub breaks: Option<Breaks>,
}

/// When a bug harms the tasks that an affected agent takes over.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Breaks {
    /// At any restart.
    Restore,
    /// Only when they come from a release before the bug's first.
    Upgrade,
}

impl Table {
    pub(super) fn load() -> Self {
        // A test parses it, so the default is never used.
        serde_json::from_str(include_str!("known_bugs.json")).unwrap_or_default()
    }

    /// If `version` is newer than the table, the last release that the table covers in its series.
    pub(super) fn ends_before(&self, version: &Version) -> Option<&Version> {
        let own = self.newest.iter().find(|newest| newest.series() == version.series());
        own.or(self.newest.iter().max()).filter(|newest| version > newest)
    }

    /// The series after that of `from`, up to that of `to`. A major version whose end the table
    /// does not know is taken to end as early as it can.
    pub(super) fn series_between(&self, from: &Version, to: &Version) -> Vec<Series> {
        let end = to.series();
        let next = |&(major, minor): &Series| {
            let goes_on = major == end.0
                || self.last_series.iter().any(|last| last.0 == major && last.1 > minor);
            let next = || if goes_on { (major, minor + 1) } else { (major + 1, 0) };
            ((major, minor) < end).then(next)
        };
        std::iter::successors(Some(from.series()), next).skip(1).take(MAX_SERIES).collect()
    }
}

impl BugRow {
    pub(super) fn affects(&self, version: &Version) -> bool {
        (self.since.is_empty() || version.has_change_of(&self.since))
            && !version.has_change_of(&self.fixed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_within_the_table_and_names_a_series_once() {
        let table: Table = serde_json::from_str(include_str!("known_bugs.json")).unwrap();
        let check = |releases: &[Version], effect: &str| {
            assert!(releases.is_sorted_by(|a, b| a.series() > b.series()), "{effect}");
            assert!(releases.iter().all(|it| table.ends_before(it).is_none()), "{effect}");
        };
        for BugRow { effect, since, fixed, reverted, .. } in &table.bugs {
            for releases in [since, fixed, reverted] {
                check(releases, effect);
            }
            assert!(fixed.is_empty() || since.first() < fixed.first(), "{effect}");
        }
        for ChangeRow { effect, since, .. } in &table.changes {
            check(since, effect);
            assert!(!since.is_empty(), "{effect}");
        }
        assert!(table.skip.iter().all(|row| table.skip.iter().all(|it| it.release != row.instead)));
    }

    #[test]
    fn the_table_knows_where_it_ends() {
        let table = Table::load();
        let end = |text: &str| table.ends_before(&text.parse().unwrap()).map(Version::to_string);
        assert_eq!([end("1.6.3"), end("1.11.9"), end("2.0.5")], [None, None, None]);
        assert_eq!(end("1.11.99+ent").unwrap(), "1.11.9+ent");
        assert_eq!(end("9.0.0").unwrap(), "2.0.5");
    }

    #[test]
    fn series_are_counted_across_major_versions() {
        let between = |from: &str, to: &str| {
            Table::load().series_between(&from.parse().unwrap(), &to.parse().unwrap())
        };
        assert_eq!(between("1.10.5", "2.1.0"), [(1, 11), (2, 0), (2, 1)]);
        assert_eq!(between("0.12.9", "1.1.0"), [(1, 0), (1, 1)]);
        assert_eq!(between("2.3.0", "3.1.0"), [(3, 0), (3, 1)]);
        assert_eq!(between("1.6.3", "1.6.10"), []);
        assert_eq!(between("2.0.0", "1.6.3"), []);
        assert_eq!(between("1.6.3", "1.18446744073709551615.0").len(), MAX_SERIES);
    }
}
