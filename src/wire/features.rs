//! The features of a job that the upgrade gate asks about, read from one of its allocations.
//!
//! An ordinary observation does not pay for parsing these.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lenient::or_default;
use crate::model::{ClientStatus, Feature, JobsByFeature};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Allocation {
    #[serde(rename = "JobID")]
    job_id: String,
    task_group: String,
    client_status: ClientStatus,
    #[serde(default, deserialize_with = "or_default")]
    job: Job,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Job {
    task_groups: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Group {
    name: String,
    networks: Option<Vec<Network>>,
    volumes: Option<BTreeMap<String, Volume>>,
    disconnect: Option<Disconnect>,
    max_client_disconnect: Option<IgnoredAny>,
    stop_after_client_disconnect: Option<IgnoredAny>,
    prevent_reschedule_on_lost: Option<bool>,
    tasks: Option<Vec<Task>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Network {
    mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Volume {
    r#type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Disconnect {
    stop_on_client_after: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Task {
    kind: String,
    templates: Option<Vec<Template>>,
    vault: Option<IgnoredAny>,
    identities: Option<Vec<Identity>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Template {
    change_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Identity {
    name: String,
}

/// Finished allocations are left out, because an agent does not run them again.
pub(crate) fn jobs_by_feature(allocations: &[Allocation]) -> JobsByFeature {
    let mut jobs = JobsByFeature::new();
    for allocation in allocations.iter().filter(|it| !it.client_status.is_finished()) {
        let groups = allocation.job.task_groups.iter().flatten();
        for feature in groups.filter(|it| it.name == allocation.task_group).flat_map(features) {
            jobs.entry(feature).or_default().insert(allocation.job_id.clone());
        }
    }
    jobs
}

fn features(group: &Group) -> impl Iterator<Item = Feature> {
    let tasks = || group.tasks.iter().flatten();
    let templates = || tasks().flat_map(|task| task.templates.iter().flatten());
    let networks = || group.networks.iter().flatten().map(|network| &network.mode);
    let mut volumes = group.volumes.iter().flat_map(BTreeMap::values);
    // The servers add their default identity for Vault to the task, so it is listed here too.
    let needs_vault_token = |task: &Task| {
        task.vault.is_some()
            && !task.identities.iter().flatten().any(|it| it.name.starts_with("vault_"))
    };
    let stops = group.disconnect.as_ref().is_some_and(|it| it.stop_on_client_after.is_some());
    let stops_by_old_field = group.stop_after_client_disconnect.is_some();
    let has_old_field = stops_by_old_field
        || group.max_client_disconnect.is_some()
        || group.prevent_reschedule_on_lost == Some(true);
    let features = [
        (Feature::Bridge, networks().any(|mode| mode == "bridge")),
        (Feature::Cni, networks().any(|mode| mode == "bridge" || mode.starts_with("cni/"))),
        (Feature::Connect, tasks().any(|task| task.kind.starts_with("connect-"))),
        (Feature::Csi, volumes.any(|volume| volume.r#type == "csi")),
        (Feature::OldDisconnectFields, has_old_field),
        (Feature::StopOnDisconnect, stops || stops_by_old_field),
        (Feature::Template, templates().next().is_some()),
        (Feature::TemplateScript, templates().any(|it| it.change_mode == "script")),
        (Feature::TemplateSignal, templates().any(|it| it.change_mode == "signal")),
        (Feature::VaultToken, tasks().any(needs_vault_token)),
    ];
    features.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn used(status: &str, mut group: Value) -> Vec<Feature> {
        group["Name"] = json!("main");
        let other = json!({"Name": "other", "Networks": [{"Mode": "bridge"}]});
        let allocation = json!({"JobID": "web", "TaskGroup": "main", "ClientStatus": status,
            "Job": {"TaskGroups": [other, group]}});
        jobs_by_feature(&[serde_json::from_value(allocation).unwrap()]).into_keys().collect()
    }

    #[test]
    fn only_the_group_of_a_live_allocation_counts() {
        let group = json!({"Networks": [{"Mode": "cni/mine"}], "MaxClientDisconnect": null,
            "Volumes": {"data": {"Type": "csi"}}, "Disconnect": {"StopOnClientAfter": 5},
            "Tasks": [{"Kind": "connect-proxy:web", "Vault": null, "Templates": null}]});
        let features = [Feature::Cni, Feature::Connect, Feature::Csi, Feature::StopOnDisconnect];
        assert_eq!(used("running", group.clone()), features);
        assert_eq!(used("complete", group), []);
    }

    #[test]
    fn a_vault_block_needs_a_token_unless_its_task_has_an_identity_for_vault() {
        let with = |identities| json!({"Tasks": [{"Vault": {}, "Identities": identities}]});
        assert_eq!(used("running", with(json!(null))), [Feature::VaultToken]);
        assert_eq!(used("running", with(json!([{"Name": "aws"}]))), [Feature::VaultToken]);
        assert_eq!(used("running", with(json!([{"Name": "vault_default"}]))), []);
    }
}
