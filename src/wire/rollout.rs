//! Registered jobs, evaluations and deployments, reduced to what `opsctl job` reads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lenient::{from_nanos, nonempty, or_default};
use crate::model::{self, Scheduler};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Job {
    #[serde(rename = "ID")]
    id: String,
    namespace: String,
    r#type: Scheduler,
    status: String,
    status_description: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    stop: bool,
    version: Option<u64>,
    /// Absent from a list, which has `job_summary` instead.
    task_groups: Option<Vec<Group>>,
    job_summary: Option<JobSummary>,
    /// In a list it is a boolean.
    periodic: Option<serde_json::Value>,
    parameterized_job: Option<IgnoredAny>,
    #[serde(default)]
    dispatched: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    count: u32,
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Task {
    name: String,
    lifecycle: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct JobSummary {
    summary: Option<BTreeMap<String, GroupSummary>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct GroupSummary {
    queued: u32,
    starting: u32,
    running: u32,
    complete: u32,
    failed: u32,
}

impl From<Job> for model::JobStatus {
    fn from(wire: Job) -> Self {
        let group = |group: Group| {
            let main = group.tasks.into_iter().filter(|task| task.lifecycle.is_none());
            let main_tasks = main.map(|task| task.name).collect();
            model::GroupStatus { name: group.name, count: group.count, main_tasks }
        };
        Self {
            namespace: wire.namespace,
            id: wire.id,
            kind: wire.r#type,
            status: wire.status,
            description: wire.status_description.unwrap_or_default(),
            stopped: wire.stop,
            version: wire.version.unwrap_or(0),
            groups: wire.task_groups.into_iter().flatten().map(group).collect(),
            is_periodic: wire.periodic.is_some(),
            is_parent: wire.periodic.is_some()
                || wire.parameterized_job.is_some() && !wire.dispatched,
        }
    }
}

impl From<Job> for model::JobListing {
    fn from(wire: Job) -> Self {
        let groups = wire.job_summary.and_then(|it| it.summary).unwrap_or_default();
        let sum =
            |of: fn(&GroupSummary) -> u32| groups.values().map(of).map(u64::from).sum::<u64>();
        Self {
            namespace: wire.namespace,
            id: wire.id,
            kind: wire.r#type,
            status: wire.status,
            stopped: wire.stop,
            is_periodic: wire.periodic.is_some_and(|it| it != false),
            pending: sum(|it| it.queued) + sum(|it| it.starting),
            running: sum(|it| it.running),
            complete: sum(|it| it.complete),
            failed: sum(|it| it.failed),
            groups: groups.into_keys().collect(),
        }
    }
}

/// The answer to a registration or to a validation.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Receipt {
    /// Empty if the scheduler has nothing to do.
    #[serde(rename = "EvalID", default, deserialize_with = "or_default")]
    pub eval_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub validation_errors: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    warnings: String,
}

impl Receipt {
    /// Nomad joins them into nested lists. A heading says what its list is about, and counts the items.
    pub fn warnings(&self) -> Vec<String> {
        let (mut open, mut warnings) = (Vec::<(&str, usize)>::new(), Vec::<String>::new());
        for line in self.warnings.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let item = line.strip_prefix("* ");
            if item.is_some() {
                while open.pop_if(|(_, left)| *left == 0).is_some() {}
                if let Some((_, left)) = open.last_mut() {
                    *left -= 1;
                }
            }
            match (heading(item.unwrap_or(line)), warnings.last_mut()) {
                (Some(heading), _) => open.push(heading),
                (None, Some(last)) if item.is_none() => *last += &format!(" {line}"),
                (None, _) => {
                    let about = open.iter().map(|it| it.0).filter(|it| !it.is_empty());
                    warnings
                        .push(about.chain([item.unwrap_or(line)]).collect::<Vec<_>>().join(": "));
                }
            }
        }
        warnings
    }
}

/// `Task "t" has warnings: 2 errors occurred:` gives `Task "t"` and 2.
fn heading(line: &str) -> Option<(&str, usize)> {
    let endings = [" warning:", " warnings:", " error occurred:", " errors occurred:"];
    let rest = endings.iter().find_map(|ending| line.strip_suffix(ending))?;
    let (about, count) = rest.rsplit_once(": ").unwrap_or(("", rest));
    Some((about.trim_end_matches(" has warnings"), count.parse().ok()?))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Evaluation {
    #[serde(rename = "ID", default)]
    id: String,
    #[serde(rename = "JobID", default)]
    job_id: String,
    wait_until: Option<Timestamp>,
    status: String,
    status_description: Option<String>,
    #[serde(rename = "FailedTGAllocs")]
    unplaced: Option<BTreeMap<String, Placement>>,
    triggered_by: Option<String>,
    #[serde(default)]
    create_time: i64,
    #[serde(default)]
    modify_index: u64,
}

/// The evaluations of one job.
#[derive(Deserialize)]
pub struct Evaluations(Vec<Evaluation>);

impl Evaluations {
    pub(crate) fn waiting(&self) -> BTreeMap<String, Timestamp> {
        let pending = self.0.iter().filter(|it| it.status == "pending");
        pending.filter_map(|it| Some((it.id.clone(), it.wait_until?))).collect()
    }

    pub(crate) fn stopped_at(&self) -> Option<Timestamp> {
        let stops = self.0.iter().filter(|it| it.triggered_by.as_deref() == Some("job-deregister"));
        stops.map(|it| from_nanos(it.create_time)).max()
    }

    /// The groups that still cannot be placed, each with the reason. A failure holds while an
    /// evaluation is blocked on it, or until the next evaluation.
    pub(crate) fn unplaced(mut self) -> BTreeMap<String, String> {
        let is_blocked = self.0.iter().any(|it| it.status == "blocked");
        self.0.sort_by_key(|it| it.modify_index);
        let latest = self.0.into_iter().rfind(|it| match is_blocked {
            true => it.unplaced.as_ref().is_some_and(|groups| !groups.is_empty()),
            false => it.status == "complete",
        });
        latest.map(|it| model::Evaluation::from(it).unplaced).unwrap_or_default()
    }
}

/// How many nodes were rejected, by reason.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Placement {
    constraint_filtered: Option<BTreeMap<String, u64>>,
    dimension_exhausted: Option<BTreeMap<String, u64>>,
    quota_exhausted: Option<Vec<String>>,
}

impl Placement {
    pub(super) fn explain(self) -> String {
        let filtered = self.constraint_filtered.unwrap_or_default().into_keys();
        let exhausted = self.dimension_exhausted.unwrap_or_default().into_keys();
        let exhausted = exhausted.chain(self.quota_exhausted.unwrap_or_default());
        let reasons: Vec<_> =
            filtered.chain(exhausted.map(|it| format!("exhausted: {it}"))).collect();
        nonempty(Some(reasons.join("; ")))
            .unwrap_or("no eligible node is in its datacenters".into())
    }
}

impl From<Evaluation> for model::Evaluation {
    fn from(wire: Evaluation) -> Self {
        let said = wire.status_description.unwrap_or_default();
        let unplaced = wire.unplaced.into_iter().flatten();
        Self {
            job: wire.job_id,
            pending: wire.status == "pending",
            failure: (wire.status == "failed").then(|| format!("the scheduler failed: {said}")),
            unplaced: unplaced.map(|(group, placement)| (group, placement.explain())).collect(),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Deployment {
    pub job_version: u64,
    #[serde(default)]
    pub create_index: u64,
    status: String,
    status_description: Option<String>,
    task_groups: Option<BTreeMap<String, DeployedGroup>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DeployedGroup {
    desired_canaries: u32,
    healthy_allocs: u32,
    auto_promote: bool,
    promoted: bool,
}

impl From<Deployment> for model::Deployment {
    fn from(wire: Deployment) -> Self {
        let groups = wire.task_groups.unwrap_or_default().into_values();
        let waiting: Vec<_> =
            groups.filter(|group| !group.promoted && !group.auto_promote).collect();
        Self {
            job_version: wire.job_version,
            status: wire.status,
            description: wire.status_description.unwrap_or_default(),
            canaries_to_promote: waiting.iter().map(|it| it.desired_canaries as usize).sum(),
            has_healthy_canaries: waiting.iter().all(|it| it.healthy_allocs >= it.desired_canaries),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_warning_is_one_sentence_that_says_where() {
        let text = "2 warnings:\n\n* Group \"g\" has warnings: 2 errors occurred:\n\
                    \t* Task \"t\" has warnings: 1 error occurred:\n\t* one\n\n\n\t* two\nlines\n\n\n* three";
        let receipt: Receipt =
            serde_json::from_value(serde_json::json!({"Warnings": text})).unwrap();
        let expected = [r#"Group "g": Task "t": one"#, r#"Group "g": two lines"#, "three"];
        assert_eq!(receipt.warnings(), expected);
    }
}
