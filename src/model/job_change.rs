//! How one version of a job differs from another, and what registering it would do.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::text::shorten;

/// Public format: an entry of `changes` in `job plan --json` and `job history --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobChange {
    pub group: Option<String>,
    pub task: Option<String>,
    /// As in Nomad's JSON, such as `Env[PORT]`. `None`: the whole group or task comes or goes.
    pub setting: Option<String>,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl fmt::Display for JobChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_ref().map(|it| format!("group {it}"));
        let task = self.task.as_ref().map(|it| format!("task {it}"));
        let place = group.into_iter().chain(task).chain(self.setting.clone());
        let place = place.collect::<Vec<_>>().join(", ");
        match (&self.setting, &self.old, &self.new) {
            (None, _, Some(_)) => write!(f, "+ {place}"),
            (None, _, None) | (_, None, None) => write!(f, "- {place}"),
            (_, None, Some(new)) => write!(f, "+ {place}: {:?}", shorten(new, SHOWN)),
            (_, Some(old), None) => write!(f, "- {place}: {:?}", shorten(old, SHOWN)),
            (_, Some(old), Some(new)) => {
                let [old, new] = from_first_difference(old, new);
                write!(f, "~ {place}: {:?} => {:?}", shorten(&old, SHOWN), shorten(&new, SHOWN))
            }
        }
    }
}

/// Characters of one value.
const SHOWN: usize = 80;

/// Two long texts, such as templates, would otherwise be cut before they differ.
fn from_first_difference(old: &str, new: &str) -> [String; 2] {
    let same = old.chars().zip(new.chars()).take_while(|(old, new)| old == new).count();
    [old, new].map(|text| match same > SHOWN / 2 {
        true => "…".chars().chain(text.chars().skip(same - SHOWN / 4)).collect(),
        false => text.to_owned(),
    })
}

/// Public format: a value of `groups` in `job plan --json`. The numbers count allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct GroupPlan {
    pub place: u32,
    pub replace: u32,
    pub update_in_place: u32,
    pub stop: u32,
    pub keep: u32,
}

/// Public format: keys of `job plan --json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct JobPlan {
    pub is_new: bool,
    pub changes: Vec<JobChange>,
    pub groups: BTreeMap<String, GroupPlan>,
    /// Why, by group.
    pub unplaced: BTreeMap<String, String>,
}

/// Public format: an entry of `versions` in `job history --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobVersion {
    pub version: u64,
    /// Its deployment has succeeded.
    pub stable: bool,
    pub submitted: Timestamp,
    /// From the version before it, if the agent still has one.
    pub changes: Vec<JobChange>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_long_values_are_shown_where_they_differ() {
        let [old, new] = ["a", "b"].map(|end| Some("é".repeat(500) + end));
        let change = JobChange { setting: Some("X".into()), old, new, ..JobChange::default() };
        let same = "é".repeat(20);
        assert_eq!(change.to_string(), format!("~ X: \"…{same}a\" => \"…{same}b\""));
    }
}
