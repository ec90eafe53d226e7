//! The one allocation, and the tasks of it, that an operator means.

use opsctl::model::text::list;
use opsctl::model::{Allocation, TaskState, TaskStatus};
use opsctl::remedy::Subject;

use crate::commands::context::block_on;
use crate::commands::session::{Session, Waiting};
use crate::commands::{Context, Exit, Failure};

/// A shorter word is too likely to be a mistyped name that happens to start some id.
const SHORTEST_PREFIX: usize = 4;

/// By the start of its id, on any node; or by its name, its group's or its job's, on this node.
pub async fn allocation(session: &Session, query: &str) -> Result<Allocation, Failure> {
    let client = &session.client;
    let is_hex = query.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let mut by_id = Vec::new();
    if is_hex && query.len() >= SHORTEST_PREFIX && !query[..SHORTEST_PREFIX].contains('-') {
        by_id = client.allocations_by_prefix(&query.to_ascii_lowercase()).await?;
    }
    let mut by_name = match &session.agent.node_id {
        Some(node) => match client.node_allocations(node).await {
            Err(error) if error.is_denied() && !by_id.is_empty() => Vec::new(),
            other => other?,
        },
        None => Vec::new(),
    };
    let namespace = client.namespace().filter(|namespace| *namespace != "*");
    by_name.retain(|it| it.is_named(query) && namespace.is_none_or(|name| name == it.namespace));
    by_id.extend(narrow(by_name));

    match &by_id[..] {
        [only] => client.allocation(&only.id).await?.ok_or_else(|| unknown(session, query)),
        [] => Err(unknown(session, query)),
        many => {
            let names = list(many.iter().map(|it| format!("{} ({})", it.id.short(), it.name)));
            Err(Failure::usage(format!("{query:?} could mean {names}"), "name one by its id"))
        }
    }
}

/// The allocation as the subject of an action.
pub fn subject(context: &Context, query: &str, waiting: &Waiting) -> Result<Subject, Failure> {
    let allocation = block_on(async { allocation(&Session::open(context).await?, query).await })?;
    Ok(Subject { allocation, wait: waiting.limit() })
}

/// A name outlives its allocations. It means the live ones, or else the last one of each place.
fn narrow(mut named: Vec<Allocation>) -> Vec<Allocation> {
    if named.iter().any(|it| !it.client_status.is_finished()) {
        named.retain(|it| !it.client_status.is_finished());
    } else {
        named.sort_by_key(|it| {
            (it.namespace.clone(), it.name.clone(), std::cmp::Reverse(it.created))
        });
        named.dedup_by(|a, b| (&a.namespace, &a.name) == (&b.namespace, &b.name));
    }
    named
}

fn unknown(session: &Session, query: &str) -> Failure {
    Failure::usage(
        format!("{} has no allocation {query:?}", session.name()),
        "give four or more characters of an id, or a name that `opsctl alloc status` lists",
    )
}

pub fn task<'a>(allocation: &'a Allocation, name: &str) -> Result<&'a TaskStatus, Failure> {
    allocation.task(name).ok_or_else(|| {
        let message = format!("allocation {} has no task {name:?}", allocation.id.short());
        Failure::usage(message, task_hint(allocation))
    })
}

pub fn task_hint(allocation: &Allocation) -> String {
    format!("pass --task with one of: {}", list(allocation.tasks.iter().map(|task| &task.name)))
}

/// The named task, or else all that run. It is refused if that leaves nothing to act on.
pub fn running_tasks<'a>(
    allocation: &'a Allocation,
    name: Option<&str>,
) -> Result<Vec<&'a TaskStatus>, Failure> {
    let mut tasks = match name {
        Some(name) => vec![task(allocation, name)?],
        None => allocation.tasks.iter().collect(),
    };
    tasks.retain(|task| task.state == TaskState::Running);
    if tasks.is_empty() {
        let (id, status) = (allocation.id.short(), allocation.status());
        let what = name.map_or("no task is".to_owned(), |name| format!("task {name} is not"));
        let message = format!("{what} running in allocation {id} ({status}); nothing changed");
        return Err(Failure::new(
            Exit::Refused,
            message,
            format!("see `opsctl alloc status {id}`"),
        ));
    }
    Ok(tasks)
}

/// `task web of allocation 4f2a9c1e (shop.web[0])`
pub fn name_tasks(allocation: &Allocation, tasks: &[&TaskStatus]) -> String {
    let noun = if tasks.len() == 1 { "task" } else { "tasks" };
    let names = list(tasks.iter().map(|task| &task.name));
    format!("{noun} {names} of allocation {} ({})", allocation.id.short(), allocation.name)
}
