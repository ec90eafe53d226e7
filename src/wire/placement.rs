//! The parts of an allocation and of a node that decide where Nomad can place work.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::lenient::{nonempty, or_default};
use crate::model::constraint::OPERATORS;
use crate::model::placement::{NodeAttributes, Requirements};
use crate::model::{AllocId, job};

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
struct Job {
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
    volumes: Option<BTreeMap<String, Volume>>,
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    driver: String,
    constraints: Option<Vec<Constraint>>,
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
        let job = self.job?;
        let group = job.task_groups.into_iter().find(|group| group.name == self.task_group)?;
        let mut requirements = Requirements {
            datacenters: job.datacenters.unwrap_or_else(|| vec!["*".to_owned()]),
            pool: nonempty(job.node_pool).unwrap_or_else(|| "default".to_owned()),
            drivers: group.tasks.iter().map(|task| task.driver.clone()).collect(),
            ..Requirements::default()
        };
        for volume in group.volumes.unwrap_or_default().into_values() {
            match &*volume.r#type {
                "host" if !volume.per_alloc => requirements.host_volumes.insert(volume.source),
                kind => requirements.other_constraints.insert(format!("its {kind} volume")),
            };
        }
        let of_tasks = group.tasks.into_iter().map(|task| task.constraints);
        let all = [job.constraints, group.constraints].into_iter().chain(of_tasks);
        for Constraint { l_target, operand, r_target } in all.flatten().flatten() {
            if let Some(&(_, operator)) = OPERATORS.iter().find(|(name, _)| *name == operand) {
                let constraint = job::Constraint { attribute: l_target, operator, value: r_target };
                requirements.constraints.push(constraint);
            } else {
                requirements.other_constraints.insert(operand);
            }
        }
        Some((self.id, requirements))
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
