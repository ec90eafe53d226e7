//! Release numbers, as Nomad and opsctl write them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `1.9.4`, `v1.8.8+ent` or `1.10.0-rc.1`. What follows a `+` names an edition, and plays no part
/// in comparisons.
///
/// Public format: a string, under `upgrade` in `doctor --json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version(semver::Version);

impl Version {
    /// Major and minor: the releases that share a line of patches.
    pub(crate) fn series(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// Whether `other` is this release, or one of its prereleases.
    pub(super) fn is_release_of(&self, other: &Self) -> bool {
        (self.series(), self.0.patch) == (other.series(), other.0.patch)
    }

    /// Whether this version has a change, given the first release of each series that got it. For
    /// example, 1.9.0 lacks a fix that came in 1.9.2 and 1.8.6, although it is newer than 1.8.6.
    pub(super) fn has_change_of(&self, releases: &[Self]) -> bool {
        let own = releases.iter().find(|release| release.series() == self.series());
        own.or(releases.iter().max()).is_some_and(|release| self >= release)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut version = semver::Version::parse(text.strip_prefix('v').unwrap_or(text))
            .map_err(|_| "write all three numbers, as in 1.11.3 or 1.8.8+ent")?;
        // A number after the dash is the revision of a Debian package, not a prerelease.
        if version.pre.parse::<u32>().is_ok() {
            version.pre = semver::Prerelease::EMPTY;
        }
        Ok(Self(version))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn versions_are_ordered_by_number_and_not_by_edition() {
        let ordered =
            ["1.9.7", "1.10.0-beta.1", "1.10.0-rc.2+ent", "1.10.0-rc.10", "v1.10.0", "2.0.0"];
        assert!(ordered.map(version).is_sorted_by(|lower, higher| lower < higher));
        assert_eq!(version("1.8.8+ent"), version("1.8.8-1"));
        assert_eq!(version("v1.8.8-rc.1+ent.hsm").to_string(), "1.8.8-rc.1+ent.hsm");
        for bad in
            ["", "1.11", "1.2.3.4", "1.2.x", "1.2.3+", "1.2.3-\x1b", "1.2.99999999999999999999"]
        {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_backport_counts_in_its_own_series_alone() {
        let fix = ["1.9.2", "1.8.6+ent", "1.7.15+ent"].map(version);
        for has in ["1.7.15+ent", "1.8.6", "1.8.21+ent", "1.9.2", "1.10.0-rc.1"] {
            assert!(version(has).has_change_of(&fix), "{has}");
        }
        for lacks in ["1.6.15+ent", "1.7.14+ent", "1.8.0", "1.9.1", "1.9.2-rc.1"] {
            assert!(!version(lacks).has_change_of(&fix), "{lacks}");
        }
        assert!(!version("9.0.0").has_change_of(&[]));
    }
}
