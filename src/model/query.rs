//! Which allocations, and which task, an operator means.

use std::cmp::Reverse;

use super::text::list;
use super::{Allocation, Problem, TaskStatus};

/// A shorter word is too likely to be a mistyped name that happens to start some id.
const SHORTEST_PREFIX: usize = 4;

/// The start of an allocation's id, or `JOB`, `JOB.GROUP` or `JOB.GROUP[INDEX]`.
#[derive(Clone, Copy)]
pub struct AllocQuery<'a>(pub &'a str);

impl AllocQuery<'_> {
    /// The text as the start of an id, if it is long enough for an action.
    pub(crate) fn id_prefix(self) -> Option<String> {
        let is_hex = self.0.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let is_long = self.0.get(..SHORTEST_PREFIX).is_some_and(|start| !start.contains('-'));
        (is_hex && is_long).then(|| self.0.to_ascii_lowercase())
    }

    /// For a listing: all of that name, or else the one whose id starts so.
    pub fn all(self, listed: &[Allocation]) -> Result<Vec<&Allocation>, Problem> {
        let named = self.named(listed);
        if !named.is_empty() {
            return Ok(named);
        }
        let prefix = self.0.to_ascii_lowercase();
        let by_id = listed.iter().filter(|it| it.id.as_str().starts_with(&prefix));
        Ok(Vec::from_iter(self.unique(by_id.collect())?))
    }

    /// For logs. A name may mean several allocations, but the start of an id means only one.
    pub(crate) fn several<'a>(
        self,
        by_id: &'a [Allocation],
        listed: &'a [Allocation],
    ) -> Result<Vec<&'a Allocation>, Problem> {
        if !by_id.is_empty() {
            return self.one(by_id, listed).map(Vec::from_iter);
        }
        let mut named = self.current(listed);
        named.sort_by_key(|it| (&it.namespace, &it.group, it.index(), it.created));
        Ok(named)
    }

    /// For an action.
    pub(crate) fn one<'a>(
        self,
        by_id: &'a [Allocation],
        listed: &'a [Allocation],
    ) -> Result<Option<&'a Allocation>, Problem> {
        self.unique(by_id.iter().chain(self.current(listed)).collect())
    }

    /// The live allocations that have the name, or else the latest ones.
    fn current(self, listed: &[Allocation]) -> Vec<&Allocation> {
        let mut named = self.named(listed);
        if named.iter().any(|it| !it.client_status.is_finished()) {
            named.retain(|it| !it.client_status.is_finished());
        } else {
            named.sort_by_key(|it| (&it.namespace, &it.name, Reverse(it.created)));
            named.dedup_by_key(|it| (it.namespace.clone(), it.name.clone()));
        }
        named
    }

    fn named(self, listed: &[Allocation]) -> Vec<&Allocation> {
        let is_named = |it: &&Allocation| {
            let unindexed = it.name.rsplit_once('[').map(|(name, _)| name);
            [Some(&*it.name), unindexed, Some(&*it.job)].contains(&Some(self.0))
        };
        listed.iter().filter(is_named).collect()
    }

    fn unique(self, mut found: Vec<&Allocation>) -> Result<Option<&Allocation>, Problem> {
        if found.len() <= 1 {
            return Ok(found.pop());
        }
        let names = list(found.iter().map(|it| format!("{} ({})", it.id.short(), it.name)));
        Err(Problem::new(format!("{:?} could mean {names}", self.0), "name one by more of its id"))
    }
}

impl Allocation {
    /// The task of this name. Without a name, the only task that is not a lifecycle hook.
    pub fn choose_task(&self, name: Option<&str>) -> Result<&TaskStatus, Problem> {
        let fits = |task: &&TaskStatus| name.map_or(task.hook.is_none(), |name| name == task.name);
        if let [only] = self.tasks.iter().filter(fits).collect::<Vec<_>>()[..] {
            return Ok(only);
        }
        let what = name.map_or("several tasks".to_owned(), |name| format!("no task {name:?}"));
        let hint =
            format!("pass --task with one of: {}", list(self.tasks.iter().map(|it| &it.name)));
        Err(Problem::new(format!("allocation {} has {what}", self.id.short()), hint))
    }
}
