//! The cgroups that Nomad makes for tasks, and whose they are.
//!
//! Anything can be named like one, so only those directly under Nomad's own parent count. All
//! agents on a host share that parent, so even those count only if no other agent claims them.

use crate::attribute::Link;
use crate::attribute::evidence::{Evidence, Fingerprint, Owner, claimed_task, is_uuid, task_ref};
use crate::attribute::scope::Scope;
use crate::model::{CgroupPath, Observation, Process, TaskRef, UserId};

/// What a cgroup's name says.
#[derive(Debug, PartialEq, Eq)]
enum Named {
    Task(TaskRef),
    /// Nomad 1.6 on cgroups v1 names each run's cgroup with a random UUID.
    Run(String),
}

pub(super) fn evidence(scope: &Scope, process: &Process) -> Option<Evidence> {
    let configured = scope.observation.agent.as_ref().and_then(|it| it.cgroup_parent.as_deref());
    let root = scope.observation.cgroup_root.as_deref().unwrap_or_default();
    let (path, named) = match &process.main_cgroup {
        Some(CgroupPath::V1(path)) => {
            path.strip_prefix(root).and_then(parse_v1).map(|named| (path, named))
        }
        Some(CgroupPath::V2(path)) => path
            .strip_prefix(root)
            .and_then(|it| parse_v2(it, configured))
            .map(|named| (path, named)),
        // Snapshots of the first release do not say which hierarchy a path is in.
        None => (process.cgroups.iter())
            .find_map(|path| Some((path, parse_v1(path).or_else(|| parse_v2(path, configured))?))),
    }
    .or_else(|| shared_with_supervised_run(scope, process))?;
    let (task, fingerprint) = match named {
        Named::Task(task) => (Some(task), None),
        Named::Run(name) => (None, Some(Fingerprint::Cgroup(name))),
    };
    let owner = owner(scope, process, path, task.as_ref());
    Some(Evidence { fingerprint, ..Evidence::new(owner, task, Link::Cgroup(path.clone())) })
}

pub(super) fn parents(observation: &Observation) -> Vec<CgroupPath> {
    let root = observation.cgroup_root.as_deref().unwrap_or_default();
    let configured = observation.agent.as_ref().and_then(|it| it.cgroup_parent.as_deref());
    let configured = configured.map(|it| it.trim_matches('/')).filter(|it| *it != "nomad.slice");
    let v2 = ["nomad.slice", "nomad.slice/share.slice", "nomad.slice/reserve.slice"];
    let v2 = v2.into_iter().chain(configured).map(|it| CgroupPath::V2(format!("{root}/{it}")));
    v2.chain([CgroupPath::V1(format!("{root}/nomad"))]).collect()
}

/// `/nomad/ALLOC.TASK` or `/nomad/UUID`. The parent cannot be configured.
fn parse_v1(path: &str) -> Option<Named> {
    let name = first_folder(path.strip_prefix("/nomad/")?);
    match name.split_once('.') {
        Some((alloc, task)) => task_ref(alloc, task).map(Named::Task),
        None => is_uuid(name).then(|| Named::Run(name.to_owned())),
    }
}

/// `/PARENT/ALLOC.TASK.scope`, from Nomad 1.7 with `share.slice` or `reserve.slice` in between.
fn parse_v2(path: &str, configured: Option<&str>) -> Option<Named> {
    // Nomad 1.7 and later ignore the setting, but may have tasks from before an upgrade.
    configured.into_iter().chain(["nomad.slice"]).find_map(|parent| {
        let below = path.strip_prefix('/')?.strip_prefix(parent.trim_matches('/'))?;
        let partitions = ["/share.slice/", "/reserve.slice/", "/"];
        let name = first_folder(partitions.iter().find_map(|it| below.strip_prefix(it))?);
        let (alloc, task) = name.strip_suffix(".scope")?.split_once('.')?;
        task_ref(alloc, task).map(Named::Task)
    })
}

/// A task may make cgroups below its own.
fn first_folder(path: &str) -> &str {
    path.split_once('/').map_or(path, |(first, _)| first)
}

/// A cgroup elsewhere, as under an override. It counts if the agent has
/// put a supervised run in it and it is named after that run's allocation, so that it holds
/// nothing else.
fn shared_with_supervised_run<'p>(
    scope: &Scope,
    process: &'p Process,
) -> Option<(&'p String, Named)> {
    process.cgroups.iter().find_map(|path| {
        let task = scope.claims.supervised_cgroups.get(path.as_str())?.clone()?;
        path.contains(task.alloc.as_str()).then_some((path, Named::Task(task)))
    })
}

fn owner(scope: &Scope, process: &Process, path: &str, task: Option<&TaskRef>) -> Owner {
    let alloc = task.map(|task| &task.alloc);
    let is_listed = alloc.is_some_and(|alloc| scope.is_listed(alloc));
    // An agent can itself be a task of another agent.
    let holds_agent = scope.agent.is_some_and(|agent| agent.cgroups.iter().any(|it| it == path));
    let names_our_task = claimed_task(process).is_some_and(|(it, _)| scope.is_listed(&it.alloc));
    if holds_agent || scope.is_in_other_install(process) {
        return if is_listed || names_our_task { Owner::Unknown } else { Owner::Other };
    }
    if is_listed {
        return Owner::Ours;
    }
    if let Some(owner) = scope.claims.owner(alloc, path) {
        return owner;
    }
    // A cgroup of Nomad 1.6 does not name its allocation, so the variables have to.
    if task.is_none() && names_our_task {
        return Owner::Ours;
    }
    owner_of_unclaimed(scope, process, task)
}

/// No executor and no open log speaks for the cgroup. Its allocation may have been collected here,
/// or may be another agent's. The cgroup is the evidence; the rest can only choose between agents.
fn owner_of_unclaimed(scope: &Scope, process: &Process, task: Option<&TaskRef>) -> Owner {
    let (claimed, claimed_dir) = claimed_task(process).unzip();
    let names_our_dir = claimed_dir.flatten().and_then(|dir| scope.is_our_path(&dir));
    let alloc = task.or(claimed.as_ref()).map(|task| &task.alloc);
    // A working directory that still exists proves that the allocation has a folder there.
    let directory = process.holdings.as_ref().and_then(|it| it.directory.as_deref());
    let folder = alloc.zip(directory).and_then(|(alloc, directory)| {
        let (folder, _) = directory.split_once(&format!("/{alloc}/"))?;
        (!directory.ends_with(" (deleted)")).then_some(folder)
    });
    if folder.and_then(|it| scope.is_our_path(it)) == Some(false) {
        return Owner::Other;
    }

    let makes_cgroups = scope.observation.agent_user().is_none_or(|user| user == UserId::ROOT);
    let has_rival = scope.has_rival_beside_agent();
    if names_our_dir == Some(false) || !makes_cgroups {
        return if has_rival { Owner::Other } else { Owner::Unknown };
    }
    if !scope.shares_pids_with_agent(process) || scope.owner_by_mounts(process) != Owner::Ours {
        return Owner::Unknown;
    }
    // The other node may be this one under a former id, or a second agent that is down.
    let is_on_other_node = alloc.is_some_and(|alloc| scope.allocation(alloc).is_some());
    let is_contested = has_rival || is_on_other_node;
    if is_contested && names_our_dir != Some(true) { Owner::Unknown } else { Owner::Ours }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::ALLOC;

    #[test]
    fn every_layout_names_its_task_whatever_that_is_called() {
        for name in ["web", "web.v2", "web.scope", "web.service", "web.4f2a9c1e.run"] {
            let task = || Some(Named::Task(task_ref(ALLOC, name).unwrap()));
            assert_eq!(parse_v1(&format!("/nomad/{ALLOC}.{name}")), task());
            assert_eq!(parse_v1(&format!("/nomad/{ALLOC}.{name}/own/{ALLOC}.other")), task());
            for parent in ["nomad.slice", "nomad.slice/reserve.slice", "a/b.slice/share.slice"] {
                let path = format!("/{parent}/{ALLOC}.{name}.scope");
                assert_eq!(parse_v2(&path, Some("/a/b.slice/")), task(), "{path}");
            }
        }
        assert_eq!(parse_v1(&format!("/nomad/{ALLOC}")), Some(Named::Run(ALLOC.into())));
    }

    #[test]
    fn a_name_outside_nomads_parent_says_nothing() {
        for path in [
            "/nomad/share",
            "/system.slice/ID.service",
            "/machine.slice/ID.scope",
            "/ID.slice/postgresql.service",
            "/system.slice/ID.web.scope",
            "/nomad.slice/ID.service",
            "/nomad.slice/docker-ID.scope",
            "/nomad.slice2/ID.web.scope",
            "/docker/abc/nomad/ID.web",
            "/../nomad/ID.web",
        ] {
            let path = path.replace("ID", ALLOC);
            assert_eq!((parse_v1(&path), parse_v2(&path, Some("custom"))), (None, None), "{path}");
        }
    }
}
