//! Whether a node could run an allocation, leaving aside whether it has room.

use std::collections::{BTreeMap, BTreeSet};

use super::NodeListing;
use super::job::Constraint;

/// What a task group requires of its node.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requirements {
    /// A `*` in one matches any text.
    pub(crate) datacenters: Vec<String>,
    pub(crate) pool: String,
    pub(crate) drivers: BTreeSet<String>,
    pub(crate) host_volumes: BTreeSet<String>,
    pub(crate) constraints: Vec<Constraint>,
    /// The operators of the constraints that depend on more than the node, such as `distinct_hosts`.
    pub(crate) other_constraints: BTreeSet<String>,
}

/// A node's attributes and metadata, by their names in a constraint: `attr.kernel.name`, `meta.rack`.
pub(crate) type NodeAttributes = BTreeMap<String, String>;

/// Whether a node meets the requirements. Each text completes "no other node …".
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Yes,
    /// `passed` counts the checks before the one that failed, to find the node that came closest.
    No {
        passed: usize,
        lacks: String,
    },
    /// A constraint needs attributes that were not read.
    Unknown,
}

impl Requirements {
    pub(crate) fn fit(&self, node: &NodeListing, attributes: Option<&NodeAttributes>) -> Fit {
        let in_datacenter = self.datacenters.iter().any(|it| matches_glob(it, &node.datacenter));
        let mut checks = vec![
            (Some(node.takes_work()), "is ready and eligible".to_owned()),
            (
                Some(in_datacenter),
                format!("is available in datacenter {}", self.datacenters.join(" or ")),
            ),
            (
                Some(["all", &node.pool].contains(&&*self.pool)),
                format!("is available in pool {}", self.pool),
            ),
        ];
        checks.extend(self.drivers.iter().map(|driver| {
            (Some(node.drivers.contains(driver)), format!("has the {driver} driver"))
        }));
        checks.extend(self.host_volumes.iter().map(|volume| {
            (Some(node.host_volumes.contains(volume)), format!("has the host volume {volume}"))
        }));
        checks.extend(self.constraints.iter().map(|constraint| {
            (meets(constraint, node, attributes), format!("meets the constraint `{constraint}`"))
        }));
        match checks.iter().position(|(is_met, _)| *is_met == Some(false)) {
            Some(passed) => Fit::No { passed, lacks: checks.swap_remove(passed).1 },
            None if checks.iter().all(|(is_met, _)| is_met.is_some()) => Fit::Yes,
            None => Fit::Unknown,
        }
    }
}

/// `None`: it depends on `attributes`, which are missing.
fn meets(
    constraint: &Constraint,
    node: &NodeListing,
    attributes: Option<&NodeAttributes>,
) -> Option<bool> {
    let resolve = |text: &str| {
        Some(match text.strip_prefix("${").and_then(|it| it.strip_suffix('}')) {
            None => Some(text.to_owned()),
            Some("node.unique.id") => Some(node.id.to_string()),
            Some("node.unique.name") => Some(node.name.clone()),
            Some("node.datacenter") => Some(node.datacenter.clone()),
            Some("node.class") => Some(node.class.clone()),
            Some("node.pool") => Some(node.pool.clone()),
            Some(name) => attributes?.get(name).cloned(),
        })
    };
    let (left, right) = (resolve(&constraint.attribute)?, resolve(&constraint.value)?);
    Some(constraint.operator.holds_on_nomad(left.as_deref(), right.as_deref()))
}

fn matches_glob(pattern: &str, text: &str) -> bool {
    let parts: Vec<_> = pattern.split('*').map(regex_lite::escape).collect();
    regex_lite::Regex::new(&format!("^{}$", parts.join(".*"))).is_ok_and(|it| it.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::job::Operator;

    #[test]
    fn the_first_requirement_that_a_node_lacks_is_named() {
        let node = NodeListing {
            datacenter: "eu-1".into(),
            pool: "default".into(),
            status: "ready".into(),
            eligible: true,
            ..NodeListing::default()
        };
        let any = Requirements {
            datacenters: vec!["eu-*".into()],
            pool: "all".into(),
            ..Default::default()
        };
        let lacks = |requirements: Requirements| match requirements.fit(&node, None) {
            Fit::No { lacks, .. } => lacks,
            other => format!("{other:?}"),
        };
        let with = |attribute: &str| {
            let constraint = Constraint {
                attribute: attribute.into(),
                operator: Operator::Equal,
                value: "a".into(),
            };
            Requirements { constraints: vec![constraint], ..any.clone() }
        };
        assert_eq!(lacks(any.clone()), "Yes");
        assert_eq!(
            lacks(Requirements { datacenters: vec!["eu".into()], ..any.clone() }),
            "is available in datacenter eu"
        );
        assert_eq!(
            lacks(Requirements { pool: "gpu".into(), ..any.clone() }),
            "is available in pool gpu"
        );
        assert_eq!(
            lacks(Requirements { drivers: ["java".into()].into(), ..any.clone() }),
            "has the java driver"
        );
        assert_eq!(lacks(with("${node.class}")), "meets the constraint `${node.class} = a`");
        assert_eq!(lacks(with("${meta.rack}")), "Unknown");
        assert_eq!(
            with("${meta.rack}").fit(&node, Some(&[("meta.rack".into(), "a".into())].into())),
            Fit::Yes
        );
    }
}
