//! The parts of an allocation and of a node that decide where Nomad can place work.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::allocation::Network;
use super::lenient::{nonempty, or_default};
use crate::model::constraint::OPERATORS;
use crate::model::placement::{NodeAttributes, Requirements};
use crate::model::{AllocId, NetworkMode, job};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "ID")]
    id: AllocId,
    task_group: String,
    job: Option<Job>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Job {
    datacenters: Option<Vec<String>>,
    node_pool: Option<String>,
    constraints: Option<Vec<Constraint>>,
    task_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    constraints: Option<Vec<Constraint>>,
    networks: Option<Vec<Network>>,
    volumes: Option<BTreeMap<String, Volume>>,
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    driver: String,
    constraints: Option<Vec<Constraint>>,
    resources: Option<Resources>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Resources {
    devices: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Volume {
    r#type: String,
    source: String,
    per_alloc: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Constraint {
    l_target: String,
    operand: String,
    r_target: String,
}

impl Allocation {
    pub(crate) fn requirements(self) -> Option<(AllocId, Requirements)> {
        Some((self.id, self.job?.requirements().remove(&self.task_group)?))
    }
}

impl Job {
    /// By group.
    pub(crate) fn requirements(&self) -> BTreeMap<String, Requirements> {
        self.task_groups.iter().map(|group| (group.name.clone(), self.of_group(group))).collect()
    }

    fn of_group(&self, group: &Group) -> Requirements {
        let mut requirements = Requirements {
            datacenters: self.datacenters.clone().unwrap_or_else(|| vec!["*".to_owned()]),
            pool: nonempty(self.node_pool.clone()).unwrap_or_else(|| "default".to_owned()),
            drivers: group.tasks.iter().map(|task| task.driver.clone()).collect(),
            ..Requirements::default()
        };
        let others = &mut requirements.other_constraints;
        for volume in group.volumes.iter().flat_map(BTreeMap::values) {
            match &*volume.r#type {
                "host" if !volume.per_alloc => {
                    requirements.host_volumes.insert(volume.source.clone())
                }
                kind => others.insert(format!("its {kind} volume")),
            };
        }
        if group.networks.iter().flatten().any(|it| it.mode() != NetworkMode::Host) {
            others.insert("its network mode".to_owned());
        }
        if group.networks.iter().flatten().any(Network::needs_host_network) {
            others.insert("its host network".to_owned());
        }
        let mut devices =
            group.tasks.iter().filter_map(|it| it.resources.as_ref()?.devices.as_ref());
        if devices.any(|it| !it.is_empty()) {
            others.insert("its devices".to_owned());
        }
        let of_tasks = group.tasks.iter().map(|task| &task.constraints);
        let all = [&self.constraints, &group.constraints].into_iter().chain(of_tasks);
        for Constraint { l_target, operand, r_target } in all.flatten().flatten() {
            if let Some(&(_, operator)) = OPERATORS.iter().find(|(name, _)| name == operand) {
                let (attribute, value) = (l_target.clone(), r_target.clone());
                requirements.constraints.push(job::Constraint { attribute, operator, value });
            } else {
                others.insert(operand.clone());
            }
        }
        requirements
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Node {
    #[serde(default, deserialize_with = "or_default")]
    attributes: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
}

impl From<Node> for NodeAttributes {
    fn from(Node { attributes, meta }: Node) -> Self {
        let attributes =
            attributes.into_iter().map(|(name, value)| (format!("attr.{name}"), value));
        attributes
            .chain(meta.into_iter().map(|(name, value)| (format!("meta.{name}"), value)))
            .collect()
    }
}
