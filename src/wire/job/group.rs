//! A task group.

use super::fields::Fields;
use super::{
    Inherited, MAX_COUNT, MAX_TASKS_PER_GROUP, constraint, network, policy, service, task,
    unsupported,
};
use crate::model::job::{Group, RestartPolicy};

pub(super) fn decode(name: String, mut fields: Fields, mut inherited: Inherited) -> Group {
    let kind = inherited.kind;
    let mut group = Group::new(&name, kind, Vec::new());
    group.count = fields.number("Count", "count", 0..=MAX_COUNT).unwrap_or(group.count);
    if kind.is_per_node() && group.count > 1 {
        let why = format!("a {} job runs once on each node", kind.as_str());
        fields.error("Count", format!("{why}, so `count` cannot exceed 1"));
    }
    group.max_run_duration = fields.duration("MaxRunDuration").filter(|it| !it.is_zero());
    if group.max_run_duration.is_some() && !kind.is_batch() {
        fields.error("MaxRunDuration", "only batch and sysbatch jobs have a `max_run_duration`");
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
    let mut services: Vec<_> =
        fields.objects("Services").into_iter().map(|it| (None, it)).collect();
    for (name, mut task) in fields.named("Tasks", "task", MAX_TASKS_PER_GROUP) {
        services.extend(task.objects("Services").into_iter().map(|it| (Some(name.clone()), it)));
        group.tasks.push(task::decode(&name, task, inherited, restart));
    }
    if group.tasks.iter().filter(|task| task.leader).count() > 1 {
        fields.error("", "only one task can be the `leader`");
    }
    if !group.tasks.is_empty() && group.tasks.iter().all(|task| task.lifecycle.is_some()) {
        fields.error("", "a main task is needed: every task here has a `lifecycle`");
    }

    group.services = service::list(services, inherited.job_name, &group);
    if let Some(disk) = fields.object("EphemeralDisk") {
        disk.finish(unsupported::DISK);
    }
    fields.finish(unsupported::GROUP);
    group
}
