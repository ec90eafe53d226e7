//! A job as Nomad's JSON.

use std::time::Duration;

use serde_json::{Value, json};

use super::policy::{DELAY_FUNCTIONS, RESTART_MODES};
use super::task::HOOKS;
use super::{artifact, periodic, service, template};
use crate::model::constraint::OPERATORS;
use crate::model::job::{
    Constraint, Group, Job, OnExecutorLoss, Port, ReschedulePolicy, RestartPolicy, Task,
    UpdatePolicy,
};

/// The job object, fit to register with either agent. It lacks what a server adds, such as
/// `Status`, `Version` and the indexes.
pub fn encode(job: &Job) -> Value {
    json!({
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "Type": job.kind.as_str(),
        "Priority": job.priority,
        "Datacenters": job.datacenters,
        "Meta": job.meta,
        "Constraints": constraints(&job.constraints),
        "Periodic": job.periodic.as_ref().map(periodic::encode),
        "TaskGroups": job.groups.iter().map(|each| group(job, each)).collect::<Value>(),
    })
}

fn group(job: &Job, group: &Group) -> Value {
    json!({
        "Name": group.name,
        "Count": group.count,
        "Meta": group.meta,
        "Constraints": constraints(&group.constraints),
        "Networks": (!group.ports.is_empty()).then(|| [network(&group.ports)]),
        "RestartPolicy": group.tasks.first().map(|task| restart(&task.restart)),
        "ReschedulePolicy": (!job.kind.is_per_node()).then(|| reschedule(&group.reschedule)),
        "Update": (!job.kind.is_batch()).then(|| update(&group.update)),
        "ShutdownDelay": (!group.shutdown_delay.is_zero()).then(|| nanos(group.shutdown_delay)),
        "MaxRunDuration": group.max_run_duration.map(nanos),
        "Services": service::encode(group, None),
        "EphemeralDisk": {"SizeMB": 300, "Sticky": false, "Migrate": false},
        "Tasks": group.tasks.iter().map(|each| task(job, group, each)).collect::<Value>(),
    })
}

fn task(job: &Job, group: &Group, task: &Task) -> Value {
    let mut config = json!({"command": task.command, "args": task.args});
    // Nomad before 1.9 fails a task that has this key at all.
    if let Some(dir) = &task.work_dir {
        config["work_dir"] = json!(dir);
    }
    // A job that was built in code may set the policy without the `meta` that carries it.
    let (key, policy) = (OnExecutorLoss::META_KEY, task.on_executor_loss.as_str());
    let mut meta = task.meta.clone();
    let carried = job.meta_of(group, task).remove(key);
    if carried.as_deref().unwrap_or(OnExecutorLoss::default().as_str()) != policy {
        meta.insert(key.to_owned(), policy.to_owned());
    }
    json!({
        "Name": task.name,
        "Driver": "raw_exec",
        "User": task.user.as_deref().unwrap_or_default(),
        "Config": config,
        "Env": task.env,
        "Meta": meta,
        "Constraints": constraints(&task.constraints),
        "Templates": task.templates.iter().map(template::encode).collect::<Value>(),
        "Artifacts": task.artifacts.iter().map(artifact::encode).collect::<Value>(),
        "Services": service::encode(group, Some(&task.name)),
        "Resources": {
            "CPU": task.resources.cpu_mhz,
            "MemoryMB": task.resources.memory_mb,
            "MemoryMaxMB": task.resources.memory_max().unwrap_or_default(),
            "Cores": 0,
            "DiskMB": 0,
        },
        "RestartPolicy": restart(&task.restart),
        "KillSignal": task.kill_signal,
        "KillTimeout": nanos(task.kill_timeout),
        "ShutdownDelay": nanos(task.shutdown_delay),
        "Lifecycle": task.lifecycle.map(|lifecycle| {
            json!({"Hook": name(&HOOKS, lifecycle.hook), "Sidecar": lifecycle.sidecar})
        }),
        "Leader": task.leader,
        "LogConfig": {
            "MaxFiles": task.logs.max_files,
            "MaxFileSizeMB": task.logs.max_file_size_mb,
            "Disabled": task.logs.disabled,
        },
    })
}

fn network(ports: &[Port]) -> Value {
    let list = |fixed: bool| {
        let ports = ports.iter().filter(|port| port.fixed.is_some() == fixed);
        let port = |port: &Port| json!({"Label": port.label, "Value": port.fixed.unwrap_or(0), "To": port.to.unwrap_or(0)});
        ports.map(port).collect::<Value>()
    };
    json!({"ReservedPorts": list(true), "DynamicPorts": list(false)})
}

fn constraints(constraints: &[Constraint]) -> Value {
    let each = |constraint: &Constraint| {
        let operand = name(&OPERATORS, constraint.operator);
        json!({"LTarget": constraint.attribute, "Operand": operand, "RTarget": constraint.value})
    };
    constraints.iter().map(each).collect()
}

fn restart(policy: &RestartPolicy) -> Value {
    json!({
        "Attempts": policy.attempts,
        "Interval": nanos(policy.interval),
        "Delay": nanos(policy.delay),
        "Mode": name(&RESTART_MODES, policy.mode),
    })
}

fn reschedule(policy: &ReschedulePolicy) -> Value {
    json!({
        "Unlimited": policy.unlimited,
        "Attempts": policy.attempts,
        "Interval": nanos(policy.interval),
        "Delay": nanos(policy.delay),
        "DelayFunction": name(&DELAY_FUNCTIONS, policy.delay_function),
        "MaxDelay": nanos(policy.max_delay),
    })
}

fn update(policy: &UpdatePolicy) -> Value {
    json!({
        "MaxParallel": policy.max_parallel,
        "MinHealthyTime": nanos(policy.min_healthy_time),
        "HealthCheck": if policy.ignores_checks { "task_states" } else { "checks" },
        "HealthyDeadline": nanos(policy.healthy_deadline),
        "ProgressDeadline": nanos(policy.progress_deadline),
        "AutoRevert": policy.auto_revert,
    })
}

pub(super) fn name<T: PartialEq>(names: &[(&'static str, T)], value: T) -> Option<&'static str> {
    names.iter().find(|(_, each)| *each == value).map(|(name, _)| *name)
}

pub(super) fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
