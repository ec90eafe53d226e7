//! The latest results of an allocation's checks.

use axum::extract::Path;
use serde_json::{Map, json};

use super::reply::{Agent, Answer, Failure, answer};
use crate::agent::instance::Instance;
use crate::model::job::OnUpdate;
use crate::model::{AllocId, CheckStatus, digest};

pub(super) async fn of_allocation(agent: Agent, Path(id): Path<AllocId>) -> Answer {
    let state = agent.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    let group = state.group_of(allocation).filter(|_| allocation.finished.is_none());
    let checks =
        group.into_iter().flat_map(|group| group.checks().enumerate().map(move |it| (group, it)));
    let results = checks.map(|(group, (index, (service, check)))| {
        let status = match allocation.check(group, index).map(|it| it.status).unwrap_or_default() {
            CheckStatus::Warning => CheckStatus::Failure,
            status => status,
        };
        let latest = allocation.check_key(group, index).and_then(|key| agent.checks.get(&key));
        let (time, answer) = latest.unzip();
        let instance =
            Instance::in_state(&agent.setup, &state, allocation, service.task.as_deref());
        let id = digest(&format!("{id} {index}"));
        let result = json!({
            "ID": id,
            "Mode": if check.on_update == OnUpdate::Ignore { "readiness" } else { "healthiness" },
            "Status": status,
            "StatusCode": answer.as_ref().and_then(|it| it.code).unwrap_or(0),
            "Output": answer.map_or_else(|| "waiting to run".to_owned(), |it| it.output),
            "Timestamp": time.unwrap_or(allocation.modified).as_second(),
            "Group": allocation.name(),
            "Task": check.task.as_deref().unwrap_or_default(),
            "Service": instance.map(|it| it.replace(&service.name)),
            "Check": check.name,
        });
        (id, result)
    });
    answer(&state, results.collect::<Map<_, _>>())
}
