//! The services that this node's allocations offer just now.

use std::collections::BTreeSet;

use crate::agent::Setup;
use crate::agent::instance::Instance;
use crate::agent::state::{Allocation, State};
use crate::template::ServiceInstance;

/// As in Nomad, a service is listed whatever its checks say, until its allocation is told to
/// stop. So a `shutdown_delay` gives its users time to move away. A task's service is listed while
/// the task runs, and a group's from before its tasks start, so that their templates can use it.
pub(super) fn list(setup: &Setup, state: &State, reader: &Allocation) -> Vec<ServiceInstance> {
    let namespace = &reader.slot.job.namespace;
    let allocations = state.allocations.values().filter(|it| it.slot.job.namespace == *namespace);
    let offered = allocations.filter_map(|it| Some((it, state.group_of(it)?)));
    let offered = offered
        .flat_map(|(it, group)| group.services.iter().map(move |service| (it, group, service)));
    let listed = offered.filter_map(|(allocation, group, service)| {
        let task = service.task.as_deref();
        let is_offered = match task {
            // A task would otherwise be restarted for its own start.
            Some(_) if allocation.id != reader.id => allocation.serving_runs(group, task).is_some(),
            _ => allocation.admitted && allocation.stop.is_none() && !allocation.has_failed(),
        };
        is_offered.then_some(())?;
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
