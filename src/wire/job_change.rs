//! The answers to `job/:id/plan` and `job/:id/versions`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::lenient::{from_nanos, or_default};
use super::rollout::Placement;
use crate::model::{GroupPlan, JobChange, JobPlan, JobVersion, redact_text};

/// Of a job, a group, a task or a block.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Diff {
    r#type: String,
    name: String,
    #[serde(deserialize_with = "or_default")]
    fields: Vec<Field>,
    #[serde(deserialize_with = "or_default")]
    objects: Vec<Diff>,
    #[serde(deserialize_with = "or_default")]
    task_groups: Vec<Diff>,
    #[serde(deserialize_with = "or_default")]
    tasks: Vec<Diff>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Field {
    r#type: String,
    name: String,
    old: String,
    new: String,
}

impl Diff {
    fn changes(&self) -> Vec<JobChange> {
        let mut changes = Vec::new();
        self.add_settings(&JobChange::default(), "", &mut changes);
        for group in &self.task_groups {
            let place = JobChange { group: Some(group.name.clone()), ..JobChange::default() };
            if group.add_part(&place, &mut changes) {
                for task in &group.tasks {
                    task.add_part(
                        &JobChange { task: Some(task.name.clone()), ..place.clone() },
                        &mut changes,
                    );
                }
            }
        }
        changes
    }

    /// A group or a task that comes or goes is one change. Returns whether it is in both versions.
    fn add_part(&self, place: &JobChange, changes: &mut Vec<JobChange>) -> bool {
        let name = Some(self.name.clone());
        match &*self.r#type {
            "Added" => changes.push(JobChange { new: name, ..place.clone() }),
            "Deleted" => changes.push(JobChange { old: name, ..place.clone() }),
            _ => self.add_settings(place, "", changes),
        }
        !matches!(&*self.r#type, "Added" | "Deleted")
    }

    fn add_settings(&self, place: &JobChange, path: &str, changes: &mut Vec<JobChange>) {
        // Nomad also lists what is unchanged or unset in a block that has a change.
        for Field { r#type, name, old, new } in self.fields.iter().filter(|it| it.old != it.new) {
            changes.push(JobChange {
                setting: Some(format!("{path}{name}")),
                old: (r#type != "Added").then(|| masked(name, old)),
                new: (r#type != "Deleted").then(|| masked(name, new)),
                ..place.clone()
            });
        }
        for object in &self.objects {
            object.add_settings(place, &format!("{path}{}.", object.name), changes);
        }
    }
}

/// The name of a variable or of a header can show that its value is a secret.
fn masked(setting: &str, value: &str) -> String {
    let name = setting.trim_end_matches(']').rsplit(['[', '.']).next().unwrap_or_default();
    let sample = format!("{name}=value");
    let is_public = redact_text(&sample) == sample || name == "SuccessBeforePassing";
    if is_public { redact_text(value) } else { "[redacted]".to_owned() }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Plan {
    #[serde(default, deserialize_with = "or_default")]
    diff: Diff,
    annotations: Option<Annotations>,
    #[serde(rename = "FailedTGAllocs", default, deserialize_with = "or_default")]
    unplaced: BTreeMap<String, Placement>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(rename = "DesiredTGUpdates", default, deserialize_with = "or_default")]
    groups: BTreeMap<String, Updates>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Updates {
    place: u32,
    canary: u32,
    migrate: u32,
    destructive_update: u32,
    in_place_update: u32,
    stop: u32,
    ignore: u32,
}

impl From<Plan> for JobPlan {
    fn from(Plan { diff, annotations, unplaced }: Plan) -> Self {
        let group = |it: Updates| GroupPlan {
            place: it.place.saturating_add(it.canary),
            replace: it.destructive_update.saturating_add(it.migrate),
            update_in_place: it.in_place_update,
            stop: it.stop,
            keep: it.ignore,
        };
        let (is_new, groups) =
            (diff.r#type == "Added", annotations.into_iter().flat_map(|it| it.groups));
        Self {
            is_new,
            changes: if is_new { Vec::new() } else { diff.changes() },
            groups: groups.map(|(name, updates)| (name, group(updates))).collect(),
            unplaced: unplaced.into_iter().map(|(name, why)| (name, why.explain())).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Versions {
    versions: Vec<Version>,
    #[serde(default, deserialize_with = "or_default")]
    diffs: Vec<Diff>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    version: u64,
    stable: bool,
    submit_time: i64,
}

impl From<Versions> for Vec<JobVersion> {
    fn from(Versions { versions, diffs }: Versions) -> Self {
        let version = |(at, wire): (usize, Version)| JobVersion {
            version: wire.version,
            stable: wire.stable,
            submitted: from_nanos(wire.submit_time),
            changes: diffs.get(at).map(Diff::changes).unwrap_or_default(),
        };
        versions.into_iter().enumerate().map(version).collect()
    }
}
