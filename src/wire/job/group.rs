//! A task group.

use serde_json::Value;

use super::fields::Fields;
use super::{
    Inherited, MAX_COUNT, MAX_TASKS_PER_GROUP, constraint, network, policy, task, unsupported,
};
use crate::model::job::{Group, JobKind, RestartPolicy};

pub(super) fn decode(name: String, mut fields: Fields, mut inherited: Inherited) -> Group {
    let kind = inherited.kind;
    let mut group = Group::new(&name, kind, Vec::new());
    group.count = fields.number("Count", "count", 0..=MAX_COUNT).unwrap_or(group.count);
    if kind == JobKind::System && group.count > 1 {
        fields.error("Count", "a system job runs once on each node, so `count` cannot exceed 1");
    }
    group.meta = fields.vars("Meta");
    group.constraints = constraint::list(&mut fields);
    group.ports = network::ports(&mut fields);
    group.shutdown_delay = fields.duration("ShutdownDelay").unwrap_or_default();
    group.update = policy::update(fields.object("Update"), kind, inherited.update);
    group.reschedule =
        policy::reschedule(fields.object("ReschedulePolicy"), kind, inherited.reschedule);
    if let Some(fault) = policy::reschedule_fault(&group.reschedule) {
        fields.error("ReschedulePolicy", fault);
    }

    if let Some(policy) = super::on_executor_loss(&fields, &group.meta) {
        inherited.on_executor_loss = policy;
    }
    let restart = policy::restart(fields.object("RestartPolicy"), RestartPolicy::default_for(kind));
    let tasks = fields.named("Tasks", "task", MAX_TASKS_PER_GROUP).into_iter();
    group.tasks = tasks.map(|(name, task)| task::decode(&name, task, inherited, restart)).collect();
    if group.tasks.iter().filter(|task| task.leader).count() > 1 {
        fields.error("", "only one task can be the `leader`");
    }
    if !group.tasks.is_empty() && group.tasks.iter().all(|task| task.lifecycle.is_some()) {
        fields.error("", "a main task is needed: every task here has a `lifecycle`");
    }

    services(&mut fields);
    if let Some(disk) = fields.object("EphemeralDisk") {
        disk.finish(unsupported::DISK);
    }
    fields.finish(unsupported::GROUP);
    group
}

/// Registering a service only concerns a cluster, but some parts of one change how a task runs.
pub(super) fn services(owner: &mut Fields) {
    for mut service in owner.objects("Services") {
        let restarts = |fields: &mut Fields| fields.take("CheckRestart").is_some();
        if service.take("Connect").is_some_and(Value::is_object) {
            let message = "`connect` is not supported by the embedded agent: there is no Consul";
            service.error("Connect", message);
        } else if restarts(&mut service) || service.objects("Checks").iter_mut().any(restarts) {
            let message = "`check_restart` is not supported by the embedded agent: no check is run";
            service.error("", message);
        } else {
            service.warn("", "`service` is ignored: nothing is registered, and no check is run");
        }
    }
}
