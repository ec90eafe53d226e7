//! What the agent found out about its node at start-up, and what jobs can ask about it.

use std::cmp::Ordering;
use std::net::IpAddr;

use crate::model::NodeId;
use crate::model::job::{Constraint, Operator, Vars};
use crate::os::ContainmentSource;

#[derive(Clone, Debug)]
pub struct Facts {
    pub name: String,
    pub datacenter: String,
    /// The address that tasks are told to bind their ports to.
    pub ip: IpAddr,
    pub attributes: Vars,
    pub meta: Vars,
    /// The total memory that allocations may declare.
    pub memory_mb: u64,
    pub containment: ContainmentSource,
    /// Whether some other program listens on a port. Asked only when choosing a dynamic one.
    pub is_port_taken: fn(u16) -> bool,
}

pub const REGION: &str = "global";

impl Facts {
    /// The value of a name such as `attr.kernel.name` or `node.unique.id`.
    pub fn variable(&self, node: &NodeId, name: &str) -> Option<String> {
        match name.split_once('.')? {
            ("attr", key) => self.attributes.get(key).cloned(),
            ("meta", key) => self.meta.get(key).cloned(),
            ("node", "unique.id") => Some(node.to_string()),
            ("node", "unique.name") => Some(self.name.clone()),
            ("node", "datacenter") => Some(self.datacenter.clone()),
            ("node", "region") => Some(REGION.to_owned()),
            ("node", "pool") => Some("default".to_owned()),
            ("node", "class") => Some(String::new()),
            _ => None,
        }
    }

    /// Says why the node does not meet a constraint, if it does not.
    pub fn violation(&self, node: &NodeId, constraint: &Constraint) -> Option<String> {
        let resolve = |text: &str| match text.strip_prefix("${").and_then(|t| t.strip_suffix('}')) {
            Some(name) => self.variable(node, name),
            None => Some(text.to_owned()),
        };
        let Constraint { attribute, operator, value } = constraint;
        let (left, right) = (resolve(attribute), resolve(value));
        let met = match (operator, &left, &right) {
            (Operator::IsSet, ..) => left.is_some(),
            (Operator::IsNotSet, ..) => left.is_none(),
            (Operator::NotEqual, ..) => left != right,
            (_, Some(left), Some(right)) => holds(left, *operator, right),
            _ => false,
        };
        let found = left.map_or_else(|| "not set".to_owned(), |left| format!("{left:?}"));
        let wanted = format!("{attribute} {} {value}", symbol(*operator));
        (!met).then(|| format!("the constraint `{}` is not met: it is {found}", wanted.trim_end()))
    }
}

fn symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Equal => "=",
        Operator::NotEqual => "!=",
        Operator::Less => "<",
        Operator::LessOrEqual => "<=",
        Operator::Greater => ">",
        Operator::GreaterOrEqual => ">=",
        Operator::Regexp => "regexp",
        Operator::Version => "version",
        Operator::Semver => "semver",
        Operator::SetContains => "set_contains",
        Operator::SetContainsAny => "set_contains_any",
        Operator::IsSet => "is_set",
        Operator::IsNotSet => "is_not_set",
    }
}

fn holds(left: &str, operator: Operator, right: &str) -> bool {
    let order = || match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => left.total_cmp(&right),
        _ => left.cmp(right),
    };
    let mut items = right.split(',').map(str::trim);
    let is_member = |item| left.split(',').any(|member| member.trim() == item);
    match operator {
        Operator::Equal => left == right,
        Operator::NotEqual => left != right,
        Operator::Less => order().is_lt(),
        Operator::LessOrEqual => order().is_le(),
        Operator::Greater => order().is_gt(),
        Operator::GreaterOrEqual => order().is_ge(),
        Operator::Regexp => regex_lite::Regex::new(right).is_ok_and(|regex| regex.is_match(left)),
        Operator::Version | Operator::Semver => items.all(|item| admits(item, left) == Some(true)),
        Operator::SetContains => items.all(is_member),
        Operator::SetContainsAny => items.any(is_member),
        Operator::IsSet => true,
        Operator::IsNotSet => false,
    }
}

/// Whether a requirement such as `>= 1.2` or `~> 1.2` admits a version. Kernels have versions such
/// as `5.15.90.1-amd64`, so there may be any count of numbers, and the suffix is ignored unless the
/// requirement names a prerelease.
fn admits(requirement: &str, version: &str) -> Option<bool> {
    let numbers = |text: &str| -> Option<Vec<u64>> {
        let release = text.trim().trim_start_matches('v').split(['-', '+']).next()?;
        release.split('.').map(|number| number.parse().ok()).collect()
    };
    let (operator, bound) = requirement.split_at(requirement.find(char::is_alphanumeric)?);
    let prerelease = |text: &str| {
        let (_, suffix) = text.trim().split('+').next()?.split_once('-').unwrap_or_default();
        semver::Prerelease::new(suffix).ok()
    };
    let by_prerelease = match prerelease(bound) {
        Some(bound) if !bound.is_empty() => prerelease(version)?.cmp(&bound),
        _ => Ordering::Equal,
    };
    let (have, bound) = (numbers(version)?, numbers(bound)?);
    let compare = |places: usize| -> Ordering {
        let at = |numbers: &[u64], place| numbers.get(place).copied().unwrap_or(0);
        (0..places).map(|place| at(&have, place)).cmp((0..places).map(|place| at(&bound, place)))
    };
    let order = compare(have.len().max(bound.len())).then(by_prerelease);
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

#[cfg(test)]
impl Facts {
    pub fn example() -> Self {
        Self {
            name: "node".into(),
            datacenter: "dc1".into(),
            ip: [127, 0, 0, 1].into(),
            attributes: Vars::from([("kernel.version".into(), "6.1.0-13-amd64".into())]),
            meta: Vars::from([("disks".into(), "ssd, hdd".into()), ("cores".into(), "16".into())]),
            memory_mb: 10_000,
            containment: ContainmentSource::default(),
            is_port_taken: |port| port % 2 == 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_compare_numbers_versions_sets_and_patterns() {
        for (attribute, operator, value, met) in [
            ("${meta.cores}", Operator::Greater, "8", true),
            ("${node.datacenter}", Operator::Less, "dc0", false),
            ("${attr.kernel.version}", Operator::Version, ">= 5.14, < 7", true),
            ("${attr.kernel.version}", Operator::Version, "~> 6.0", true),
            ("${attr.kernel.version}", Operator::Version, "~> 6.0.0", false),
            ("${attr.kernel.version}", Operator::Version, "soon", false),
            ("2.0.0-rc.10", Operator::Semver, "> 2.0.0-rc.2", true),
            ("2.0.0-rc.2", Operator::Semver, ">= 2.0.0-rc.10", false),
            ("2.0.0+ent", Operator::Version, "> 2.0.0-rc.10", true),
            ("${attr.kernel.version}", Operator::Regexp, "amd64$", true),
            ("${meta.disks}", Operator::SetContains, "hdd,ssd", true),
            ("${meta.disks}", Operator::SetContains, "hdd,tape", false),
            ("${meta.disks}", Operator::SetContainsAny, "hdd,tape", true),
            ("${meta.absent}", Operator::Equal, "", false),
            ("${meta.absent}", Operator::NotEqual, "x", true),
            ("${meta.absent}", Operator::IsNotSet, "", true),
        ] {
            let constraint =
                Constraint { attribute: attribute.into(), operator, value: value.into() };
            let violation = Facts::example().violation(&"id".into(), &constraint);
            assert_eq!(violation.is_none(), met, "{constraint:?}");
        }
    }
}
