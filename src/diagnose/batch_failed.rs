//! Batch work that has failed here. It leaves no service down, so it is only information,
//! unless it is the latest launch of a periodic job.

use crate::attribute::Analysis;
use crate::model::job::Launch;
use crate::model::{
    Allocation, ClientStatus, Code, Finding, Scheduler, Severity, explain, has_timed_out,
};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let listed = analysis.observation.listed();
    let is_latest = |failed: &&Allocation| {
        let is_later = |it: &Allocation| it.created > failed.created && it.is_same_instance(failed);
        failed.next.is_none() && !listed.iter().any(is_later)
    };
    let batch =
        listed.iter().filter(|it| matches!(it.scheduler, Scheduler::Batch | Scheduler::Sysbatch));
    let failed = batch
        .filter(|it| it.client_status == ClientStatus::Failed || has_timed_out(it))
        .filter(is_latest);
    let finding = |allocation: &Allocation| {
        let mut latest = analysis.observation.latest_launches.iter();
        let is_latest = latest.any(|it| (&it.0, &it.1) == (&allocation.namespace, &allocation.job));
        let (severity, summary) = match Launch::of(&allocation.job).filter(|_| is_latest) {
            Some(Launch { parent, .. }) => (
                Severity::Warning,
                format!("the latest launch of the periodic job {parent} has failed"),
            ),
            None => (Severity::Info, format!("the batch work {} has failed", allocation.name)),
        };
        Finding::new(Code::BatchFailed, severity, allocation.id.as_str(), summary)
            .about(allocation, None)
            .since(allocation.last_event_time())
            .caused_by(explain(allocation).text)
            .then_inspect(allocation)
    };
    failed.map(finding).collect()
}
