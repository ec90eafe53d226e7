//! What the agent found out about its node at start-up, and what jobs can ask about it.

use std::net::IpAddr;

use crate::model::NodeId;
use crate::model::job::{Constraint, Vars};
use crate::os::ContainmentSource;

#[derive(Clone, Debug)]
pub(super) struct Facts {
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

pub(crate) const REGION: &str = "global";

impl Facts {
    /// The value of a name such as `attr.kernel.name` or `node.unique.id`.
    pub(super) fn variable(&self, node: &NodeId, name: &str) -> Option<String> {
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

    /// Every name that [`Self::variable`] knows, with its value.
    pub(super) fn variables(&self, node: &NodeId) -> Vars {
        let own = ["unique.id", "unique.name", "datacenter", "region", "pool", "class"];
        let names = (own.iter().map(|name| format!("node.{name}")))
            .chain(self.attributes.keys().map(|name| format!("attr.{name}")))
            .chain(self.meta.keys().map(|name| format!("meta.{name}")));
        names.filter_map(|name| self.variable(node, &name).map(|value| (name, value))).collect()
    }

    /// Says why the node does not meet a constraint, if it does not.
    pub(crate) fn violation(&self, node: &NodeId, constraint: &Constraint) -> Option<String> {
        let resolve = |text: &str| match text.strip_prefix("${").and_then(|t| t.strip_suffix('}')) {
            Some(name) => self.variable(node, name),
            None => Some(text.to_owned()),
        };
        let Constraint { attribute, operator, value } = constraint;
        let (left, right) = (resolve(attribute), resolve(value));
        let met = operator.holds(left.as_deref(), right.as_deref());
        let found = left.map_or_else(|| "not set".to_owned(), |left| format!("{left:?}"));
        (!met).then(|| format!("the constraint `{constraint}` is not met: it is {found}"))
    }
}

#[cfg(test)]
impl Facts {
    pub(crate) fn example() -> Self {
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
    use crate::model::job::Operator;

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
