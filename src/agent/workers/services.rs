//! The services that this node's allocations offer just now.

use std::collections::BTreeSet;

use crate::agent::Setup;
use crate::agent::instance::Instance;
use crate::agent::state::State;
use crate::template::ServiceInstance;

/// As in Nomad, a service is listed whatever its checks say, until its allocation is told to stop.
/// So a `shutdown_delay` gives its users time to move away. It is listed before its tasks start and
/// while they restart, or tasks whose templates list each other would restart each other for ever.
pub(super) fn list(setup: &Setup, state: &State, namespace: &str) -> Vec<ServiceInstance> {
    let allocations = state.allocations.values().filter(|it| it.slot.job.namespace == namespace);
    let allocations = allocations.filter(|it| it.admitted && it.stop.is_none() && !it.has_failed());
    let offered = allocations.filter_map(|it| Some((it, state.group_of(it)?)));
    let offered = offered
        .flat_map(|(it, group)| group.services.iter().map(move |service| (it, group, service)));
    let listed = offered.filter_map(|(allocation, group, service)| {
        let task = service.task.as_deref();
        if task.and_then(|it| allocation.tasks.get(it)).is_some_and(|it| it.verdict().is_some()) {
            return None;
        }
        let instance = Instance::in_state(setup, state, allocation, task)?;
        let (address, port) = instance.address(service, service.port.as_deref());
        let name = instance.replace(&service.name);
        let owner = task.map_or_else(|| format!("group-{}", group.name), str::to_owned);
        let label = service.port.as_deref().unwrap_or_default();
        Some(ServiceInstance {
            id: format!("_nomad-task-{}-{owner}-{name}-{label}", allocation.id),
            name,
            node: state.node.id.to_string(),
            address,
            port: port.unwrap_or(0),
            datacenter: setup.facts.datacenter.clone(),
            tags: service
                .tags
                .iter()
                .map(|it| instance.replace(it))
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            job_id: allocation.slot.job.id.clone(),
            alloc_id: allocation.id.to_string(),
        })
    });
    listed.collect()
}
