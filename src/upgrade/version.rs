//! Release numbers, as Nomad and opsctl write them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `1.9.4`, `v1.8.8+ent` or `1.10.0-rc.1`. What follows a `+` names an edition, and plays no part
/// in comparisons.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version {
    numbers: [u32; 3],
    prerelease: Option<String>,
    edition: Option<String>,
}

impl Version {
    /// Major and minor: the releases that share a line of patches.
    pub fn series(&self) -> (u32, u32) {
        (self.numbers[0], self.numbers[1])
    }

    /// Whether it has a change that was first released as each of `releases`, one to a series.
    /// 1.9.0 lacks what came in 1.9.2 and 1.8.6, although it is above the latter.
    pub(super) fn has_change_of(&self, releases: &[Self]) -> bool {
        let own = releases.iter().find(|release| release.series() == self.series());
        own.or(releases.iter().max()).is_some_and(|release| self >= release)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |it: &Self| (it.numbers, it.prerelease.is_none(), it.prerelease.clone());
        rank(self).cmp(&rank(other))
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
        fn suffix(text: &str, mark: char) -> Option<(&str, Option<String>)> {
            let Some((head, tail)) = text.split_once(mark) else { return Some((text, None)) };
            let is_plain = |it: char| it.is_ascii_alphanumeric() || ".-".contains(it);
            (!tail.is_empty() && tail.chars().all(is_plain)).then(|| (head, Some(tail.to_owned())))
        }
        let parse = || {
            let (rest, edition) = suffix(text.strip_prefix('v').unwrap_or(text), '+')?;
            let (rest, prerelease) = suffix(rest, '-')?;
            let numbers: Option<Vec<_>> = rest.split('.').map(|it| it.parse().ok()).collect();
            // A number after the dash is the revision of a Debian package of the release itself.
            let prerelease = prerelease.filter(|it| it.parse::<u32>().is_err());
            Some(Self { numbers: numbers?.try_into().ok()?, prerelease, edition })
        };
        parse().ok_or("write all three numbers, as in 1.11.3 or 1.8.8+ent")
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "{major}.{minor}.{patch}")?;
        self.prerelease.iter().try_for_each(|it| write!(f, "-{it}"))?;
        self.edition.iter().try_for_each(|it| write!(f, "+{it}"))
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
        let ordered = ["1.9.7", "1.10.0-beta.1", "1.10.0-rc.1+ent", "v1.10.0", "2.0.0"];
        assert!(ordered.map(version).is_sorted_by(|lower, higher| lower < higher));
        assert_eq!(version("1.8.8+ent"), version("1.8.8-1"));
        assert_eq!(version("v1.8.8-rc.1+ent.hsm").to_string(), "1.8.8-rc.1+ent.hsm");
        for bad in ["", "1.11", "1.2.3.4", "1.2.x", "1.2.3+", "1.2.3-\x1b", "1.2.99999999999"] {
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
