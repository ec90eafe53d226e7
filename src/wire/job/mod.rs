//! Nomad's job JSON, to and from the model.
//!
//! Every job reaches the embedded agent through [`decode`], whether it began as a file or as a
//! request, so this is the one place that decides what the agent accepts.

mod artifact;
mod constraint;
mod diff;
mod encode;
mod fields;
mod group;
mod network;
mod periodic;
mod policy;
mod problem;
mod service;
mod task;
mod template;
#[cfg(test)]
mod tests;
mod unsupported;

use std::cell::RefCell;

use serde_json::Value;

pub(crate) use self::diff::diff;
pub use self::encode::encode;
use self::fields::Fields;
pub(crate) use self::fields::quote;
pub use self::problem::Level;
pub(crate) use self::problem::{JobProblem, Rejected, lines};
pub(crate) use self::unsupported::is_blank;
use crate::model::environment::{Surroundings, expand};
use crate::model::job::{
    DEFAULT_NAMESPACE, Job, JobKind, OnExecutorLoss, ReschedulePolicy, UpdatePolicy, Vars,
};

pub(crate) const MAX_GROUPS: usize = 100;
pub(crate) const MAX_TASKS_PER_GROUP: usize = 100;
pub(crate) const MAX_COUNT: u32 = 1000;
/// The sum over all groups of count times tasks.
pub(crate) const MAX_TASK_INSTANCES: usize = 10_000;
/// The size of a job as JSON.
pub(crate) const MAX_JOB_BYTES: usize = 4 << 20;
/// A job's size times its allocations, each of which carries a copy of it in Nomad's API.
pub(crate) const MAX_LISTED_BYTES: usize = 64 << 20;
/// Beyond this, the remaining tasks are checked only when they start, so that an answer is quick.
const MAX_CHECKED_BYTES: usize = 16 << 20;
pub(crate) const MAX_NAME_BYTES: usize = 128;

/// A job that the embedded agent can run, and what it will ignore in it.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub job: Job,
    pub warnings: Vec<JobProblem>,
}

/// Checks a job object (without the `Job` wrapper) and fills in Nomad's defaults.
pub(crate) fn decode(json: &Value) -> Result<Accepted, Rejected> {
    let problems = RefCell::new(Vec::new());
    let job = Fields::root(json, &problems).map(job);
    let problems = problems.into_inner();
    match job {
        Some(job) if problems.iter().all(|problem| problem.level == Level::Warning) => {
            Ok(Accepted { job, warnings: problems })
        }
        _ => Err(Rejected { problems }),
    }
}

/// The settings that a group inherits from its job, and a task from its group.
#[derive(Clone, Copy)]
struct Inherited<'a> {
    job_name: &'a str,
    kind: JobKind,
    on_executor_loss: OnExecutorLoss,
    reschedule: ReschedulePolicy,
    update: UpdatePolicy,
}

fn job(mut fields: Fields) -> Job {
    let (id, name) = (fields.text("ID"), fields.text("Name"));
    let id = id.or_else(|| name.clone()).unwrap_or_default();
    fields.check_name("ID", "job", &id);
    if id.contains(' ') {
        fields.error("ID", "a job's id cannot contain a space");
    }
    let kind = fields.choice("Type", "type", &KINDS).unwrap_or(JobKind::Service);
    let mut job = Job::new(&id, kind, Vec::new());
    if let Some(name) = name {
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            fields.error("Name", format!("a name is at most {MAX_NAME_BYTES} bytes of plain text"));
        }
        job.name = name;
    }
    job.namespace = namespace(&mut fields);
    job.priority = fields.number("Priority", "priority", 1..=100).unwrap_or(job.priority);
    job.datacenters = datacenters(&mut fields).unwrap_or(job.datacenters);
    job.meta = fields.vars("Meta");
    job.constraints = constraint::list(&mut fields);
    job.periodic = fields.object("Periodic").map(|it| periodic::decode(it, kind));

    let reschedule = ReschedulePolicy::default_for(kind);
    let inherited = Inherited {
        job_name: &job.name,
        kind,
        on_executor_loss: on_executor_loss(&fields, &job.meta).unwrap_or_default(),
        reschedule: policy::reschedule(fields.object("Reschedule"), kind, reschedule),
        update: policy::update(fields.object("Update"), kind, UpdatePolicy::default()),
    };
    let groups = fields.named("TaskGroups", "group", MAX_GROUPS);
    job.groups = groups.into_iter().map(|(name, g)| group::decode(name, g, inherited)).collect();

    let instances: usize = job.groups.iter().map(|g| g.count as usize * g.tasks.len()).sum();
    if instances > MAX_TASK_INSTANCES {
        let limit = MAX_TASK_INSTANCES;
        fields.error("", format!("the job asks for {instances} tasks; the limit is {limit}"));
    }
    check_size(&fields, &job);
    fields.finish(unsupported::JOB);
    job
}

fn check_size(fields: &Fields, job: &Job) {
    let bytes = serde_json::to_vec(job).map_or(0, |json| json.len());
    let allocations: usize = job.groups.iter().map(|group| group.count as usize).sum();
    if bytes > MAX_JOB_BYTES {
        fields.error("", "the job is larger than the limit of 4 MiB");
    } else if bytes.saturating_mul(allocations) > MAX_LISTED_BYTES {
        let size = format!("the job's {bytes} bytes times its {allocations} allocations");
        fields.error("", format!("{size} exceed the limit of 64 MiB"));
    } else {
        check_expansion(fields, job);
    }
}

/// The node's own variables can only add to the size, and it checks again when a task starts.
fn check_expansion(fields: &Fields, job: &Job) {
    let mut checked = 0;
    for (at, group) in job.groups.iter().enumerate() {
        for (task_at, task) in group.tasks.iter().enumerate() {
            match expand(job, group, task, &Surroundings::default()) {
                Ok(expanded) if checked < MAX_CHECKED_BYTES => checked += expanded.bytes,
                Ok(_) => return,
                Err(error) => {
                    let path = format!("TaskGroups/{at}/Tasks/{task_at}");
                    return fields.error(&path, format!("task {}: {error}", quote(&task.name)));
                }
            }
        }
    }
}

const KINDS: [(&str, JobKind); 4] = [
    ("service", JobKind::Service),
    ("batch", JobKind::Batch),
    ("system", JobKind::System),
    ("sysbatch", JobKind::Sysbatch),
];

fn namespace(fields: &mut Fields) -> String {
    let name = fields.text("Namespace").unwrap_or_else(|| DEFAULT_NAMESPACE.to_owned());
    if name.len() > MAX_NAME_BYTES || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    {
        let rule = format!("a namespace is at most {MAX_NAME_BYTES} letters, digits and hyphens");
        fields.error("Namespace", rule);
    }
    name
}

fn datacenters(fields: &mut Fields) -> Option<Vec<String>> {
    let names = Some(fields.texts("Datacenters")).filter(|names| !names.is_empty())?;
    if !names.iter().any(|name| name == "*" || name == "dc1") {
        fields.warn("Datacenters", "`datacenters` is ignored: the job runs on this node, in dc1");
    }
    Some(names)
}

/// The policy that one level's `meta` sets, if it sets one.
fn on_executor_loss(fields: &Fields, meta: &Vars) -> Option<OnExecutorLoss> {
    let key = OnExecutorLoss::META_KEY;
    let choices = OnExecutorLoss::ALL.map(|policy| (policy.as_str(), policy));
    fields.choose(&format!("Meta/{key}"), key, meta.get(key)?, &choices)
}
