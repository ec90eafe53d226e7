//! More instances of a group on this node than its job asks for in the whole cluster.

use std::collections::{BTreeMap, HashSet};

use crate::attribute::{Analysis, Run};
use crate::model::text::{count, list};
use crate::model::{Allocation, ClientStatus, Code, DesiredStatus, Finding, Locality, Severity};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    // A server lists the whole cluster's allocations, and without their groups' counts.
    if analysis.observation.agent.as_ref().is_some_and(|it| it.node_id.is_none())
        && !analysis.observation.is_local()
    {
        return Vec::new();
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for allocation in
        analysis.observation.listed().iter().filter(|it| it.desired_status == DesiredStatus::Run)
    {
        // A finished allocation that has been started again still says that it is finished.
        let is_revived = allocation.client_status.is_finished()
            && supervised(analysis, allocation).next().is_some();
        if is_revived || allocation.client_status == ClientStatus::Running {
            let Allocation { namespace, job, group, .. } = allocation;
            groups.entry((namespace, job, group)).or_default().push(allocation);
        }
    }
    groups.into_values().filter_map(|instances| excess(analysis, instances)).collect()
}

fn supervised<'a>(
    analysis: &'a Analysis,
    allocation: &'a Allocation,
) -> impl Iterator<Item = &'a Run> + use<'a> {
    analysis.runs_in(allocation).filter(|run| !run.is_stray() && run.main.is_some())
}

fn excess<'a>(analysis: &'a Analysis, mut instances: Vec<&'a Allocation>) -> Option<Finding> {
    // An allocation knows the count of its own version of the job only.
    let newest = *instances.iter().max_by_key(|it| it.job_version)?;
    let wanted = newest.count as usize;
    let is_updating = instances.iter().any(|it| it.is_wanted() && (it.canary || it.in_deployment));
    if instances.len() <= wanted || is_updating {
        return None;
    }
    // The ones to keep come first: unfinished, newest, and one of each name.
    instances.sort_by_key(|it| std::cmp::Reverse((it.is_wanted(), it.job_version, it.created)));
    let mut names = HashSet::new();
    let (mut ranked, repeats): (Vec<_>, Vec<_>) =
        instances.iter().copied().partition(|it| names.insert(&it.name));
    ranked.extend(repeats);
    let extra = ranked.split_off(wanted);
    let last = extra.last()?;

    let subject = format!("{}/{}/{}", newest.namespace, newest.job, newest.group);
    let summary = format!(
        "{}.{} has {} for a count of {wanted}",
        newest.job,
        newest.group,
        count(instances.len(), "instance")
    );
    let revived = extra.iter().filter(|it| !it.is_wanted()).count();
    let finding = Finding::new(Code::OverCount, Severity::Warning, &subject, summary)
        .about(last, None)
        .with_pids(extra.iter().flat_map(|it| supervised(analysis, it)).flat_map(Run::pids))
        .aged(analysis.observation.since(last.modified))
        .seen([format!(
            "in excess: {}",
            list(extra.iter().map(|it| format!("{} ({})", it.id.short(), it.status())))
        )])
        .seen(
            (analysis.observation.locality == Locality::Remote)
                .then(|| "this is what the API reports; the processes were not checked".to_owned()),
        )
        .then(&["alloc", "stop", last.id.as_str()]);
    Some(match revived {
        0 => finding,
        _ => finding
            .caused_by(format!("the agent restored {}", count(revived, "finished allocation"))),
    })
}
