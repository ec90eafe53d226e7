//! A job's next version and its earlier ones, and the launches of a periodic job.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::evaluations;
use super::jobs::{self, Submission};
use super::query::Scope;
use super::reply::{Agent, Answer, Failure, answer, job_at, parse};
use crate::agent::reconcile::{Request, preview};
use crate::agent::state::{JobKey, Outcome, Version};
use crate::model::GroupPlan;
use crate::wire::job::{Accepted, diff, lines};

pub(super) async fn plan(agent: Agent, Query(scope): Query<Scope>, body: Bytes) -> Answer {
    let Accepted { job, warnings } =
        parse::<Submission>(&body)?.decode(&scope).map_err(Failure::bad_request)?;
    let state = agent.view();
    let old = state.job(&JobKey::of(&job)).map(|old| state.revision(old.revision));
    let plan = preview(&agent.setup.facts, &state, &job);
    let updates = plan.groups.iter().map(|(group, plan)| {
        let GroupPlan { place, replace, update_in_place, stop, keep } = plan;
        let counts = json!({
            "Place": place,
            "DestructiveUpdate": replace,
            "InPlaceUpdate": update_in_place,
            "Stop": stop,
            "Ignore": keep,
        });
        (group.clone(), counts)
    });
    let mut diff = diff(old.map(|old| &old.job), &job);
    for group in diff["TaskGroups"].as_array_mut().into_iter().flatten() {
        let plan = group["Name"].as_str().and_then(|name| plan.groups.get(name)).copied();
        let GroupPlan { place, replace, update_in_place, stop, keep } = plan.unwrap_or_default();
        let words = ["create", "create/destroy update", "in-place update", "destroy", "ignore"];
        let counts = words.into_iter().zip([place, replace, update_in_place, stop, keep]);
        group["Updates"] = counts.filter(|it| it.1 > 0).collect();
    }
    let unplaced = plan.unplaced.iter().map(|(group, why)| (&**group, &**why));
    let next = job.periodic.as_ref().and_then(|it| it.next_after(jiff::Timestamp::now()).ok()?);
    let body = json!({
        "JobModifyIndex": old.map_or(0, |old| old.index),
        "Diff": diff,
        "Annotations": { "DesiredTGUpdates": updates.collect::<Map<_, _>>() },
        "FailedTGAllocs": evaluations::failed_groups(unplaced),
        "NextPeriodicLaunch": next,
        "Warnings": lines(&warnings),
    });
    answer(&state, body)
}

/// Newest first. Each diff is from the version that follows it in the list.
pub(super) async fn list(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let state = agent.view();
    let job = jobs::find(&state, &scope.key(id))?;
    let version = |version: &Version| {
        let mut json = job_at(state.revision(version.revision));
        json["Stable"] = (version.outcome == Some(Outcome::Stable)).into();
        json
    };
    let spec = |version: &Version| &state.revision(version.revision).job;
    let diffs =
        job.versions.windows(2).rev().map(|pair| diff(Some(spec(&pair[0])), spec(&pair[1])));
    let versions: Value = job.versions.iter().rev().map(version).collect();
    answer(&state, json!({"Versions": versions, "Diffs": diffs.collect::<Value>()}))
}

pub(super) async fn revert(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
    body: Bytes,
) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Body {
        job_version: u64,
        enforce_prior_version: Option<u64>,
    }
    let Body { job_version: version, enforce_prior_version: if_version } = parse(&body)?;
    let job = scope.key(id);
    jobs::submit(&agent, &job.clone(), Request::RevertJob { job, version, if_version }, &[]).await
}

pub(super) async fn force_launch(
    agent: Agent,
    Path(id): Path<String>,
    Query(scope): Query<Scope>,
) -> Answer {
    let (parent, before) = (scope.key(id), agent.view().index);
    let index = agent.submit(Request::ForceLaunch(parent.clone())).await?.index;
    let state = agent.view();
    let launches = state.launches_of(&parent).filter(|it| it.create_index <= index);
    let launch = launches.max_by_key(|it| it.create_index).map_or(&parent, |it| &it.key);
    answer(&state, json!({"EvalID": evaluations::id(&state, launch, before), "Index": index}))
}
