//! Evaluating a job's constraints, for the embedded agent and for the forecast of a drain.

use std::cmp::Ordering;
use std::fmt;

use super::job::{Constraint, Operator};

/// Where an operator has several names, the first is the one that is written.
pub(crate) const OPERATORS: [(&str, Operator); 17] = [
    ("=", Operator::Equal),
    ("==", Operator::Equal),
    ("is", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("not", Operator::NotEqual),
    ("<", Operator::Less),
    ("<=", Operator::LessOrEqual),
    (">", Operator::Greater),
    (">=", Operator::GreaterOrEqual),
    ("regexp", Operator::Regexp),
    ("version", Operator::Version),
    ("semver", Operator::Semver),
    ("set_contains", Operator::SetContains),
    ("set_contains_all", Operator::SetContains),
    ("set_contains_any", Operator::SetContainsAny),
    ("is_set", Operator::IsSet),
    ("is_not_set", Operator::IsNotSet),
];

impl Operator {
    /// Each side is `None` if it names an attribute that the node does not have.
    pub(crate) fn holds(self, left: Option<&str>, right: Option<&str>) -> bool {
        let (Some(left), Some(right)) = (left, right) else {
            return match self {
                Self::IsSet => left.is_some(),
                Self::IsNotSet => left.is_none(),
                Self::NotEqual => left != right,
                _ => false,
            };
        };
        let order = || match (left.parse::<f64>(), right.parse::<f64>()) {
            (Ok(left), Ok(right)) => left.total_cmp(&right),
            _ => left.cmp(right),
        };
        let mut items = right.split(',').map(str::trim);
        let is_member = |item| left.split(',').any(|member| member.trim() == item);
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => order().is_lt(),
            Self::LessOrEqual => order().is_le(),
            Self::Greater => order().is_gt(),
            Self::GreaterOrEqual => order().is_ge(),
            Self::Regexp => regex_lite::Regex::new(right).is_ok_and(|regex| regex.is_match(left)),
            Self::Version | Self::Semver => items.all(|item| admits(item, left) == Some(true)),
            Self::SetContains => items.all(is_member),
            Self::SetContainsAny => items.any(is_member),
            Self::IsSet => true,
            Self::IsNotSet => false,
        }
    }

    /// As [`Self::holds`], except that Nomad's `version` lets a version with a suffix meet only
    /// bounds that have one too.
    pub(crate) fn holds_on_nomad(self, left: Option<&str>, right: Option<&str>) -> bool {
        match (self, left, right) {
            (Self::Version, Some(version), Some(requirements)) if !suffix(version).is_empty() => {
                requirements.split(',').map(str::trim).all(|it| match suffix(it) {
                    "" => it.starts_with("!="),
                    _ => admits(it, version) == Some(true),
                })
            }
            _ => self.holds(left, right),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { attribute, operator, value } = self;
        let symbol = OPERATORS.iter().find(|(_, each)| each == operator).map_or("", |it| it.0);
        f.write_str(format!("{attribute} {symbol} {value}").trim_end())
    }
}

/// Whether a requirement such as `>= 1.2` or `~> 1.2` admits a version. Kernels have versions such
/// as `5.15.90.1-amd64`, so there may be any count of numbers, and the suffix is ignored unless the
/// numbers are equal and the requirement names a prerelease.
fn admits(requirement: &str, version: &str) -> Option<bool> {
    let numbers = |text: &str| -> Option<Vec<u64>> {
        let release = text.trim().trim_start_matches('v').split(['-', '+']).next()?;
        release.split('.').map(|number| number.parse().ok()).collect()
    };
    let (operator, bound) = requirement.split_at(requirement.find(char::is_alphanumeric)?);
    let by_suffix = compare_suffixes(suffix(version), suffix(bound));
    let (have, bound) = (numbers(version)?, numbers(bound)?);
    let compare = |places: usize| -> Ordering {
        let at = |numbers: &[u64], place| numbers.get(place).copied().unwrap_or(0);
        (0..places).map(|place| at(&have, place)).cmp((0..places).map(|place| at(&bound, place)))
    };
    let order = compare(have.len().max(bound.len())).then(by_suffix);
    Some(match operator.trim() {
        "" | "=" => order.is_eq(),
        "!=" => order.is_ne(),
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        ">=" => order.is_ge(),
        "~>" => order.is_ge() && compare(bound.len() - 1).is_eq(),
        _ => return None,
    })
}

/// `rc.2` of `2.0.0-rc.2+ent`
fn suffix(version: &str) -> &str {
    let version = version.split_once('+').map_or(version, |(version, _)| version);
    version.split_once('-').map_or("", |(_, suffix)| suffix.trim())
}

/// A bound names a prerelease only if its suffix starts with a letter: `-1160` is a kernel's build.
fn compare_suffixes(have: &str, bound: &str) -> Ordering {
    if !bound.starts_with(char::is_alphabetic) {
        return Ordering::Equal;
    }
    match (semver::Prerelease::new(have), semver::Prerelease::new(bound)) {
        (Ok(have), Ok(bound)) => have.cmp(&bound),
        _ => have.cmp(bound),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_count_as_each_agent_counts_them() {
        for (version, requirement) in [
            ("5.14.0-362.el9.x86_64", ">= 3.10.0-1160"),
            ("5.14.0-362.el9.x86_64", ">= 5.0.0-rc.1"),
            ("5.15.0-100-generic", ">= 5.15.0-91-generic"),
            ("6.1.0-13-amd64", "= 6.1.0-13"),
            ("1.3.0-beta1", ">= 1.0"),
        ] {
            assert!(Operator::Version.holds(Some(version), Some(requirement)), "{requirement}");
        }
        for (operator, version, requirement, met) in [
            (Operator::Version, "1.3.0-beta1", ">= 1.0", false),
            (Operator::Version, "1.3.0-beta1", "!= 1.3.0", true),
            (Operator::Version, "1.3.0-beta2", ">= 1.3.0-beta1", true),
            (Operator::Version, "1.3.0+ent", ">= 1.0", true),
            (Operator::Semver, "1.3.0-beta1", ">= 1.0", true),
        ] {
            let holds = operator.holds_on_nomad(Some(version), Some(requirement));
            assert_eq!(holds, met, "{version} {requirement}");
        }
    }
}
