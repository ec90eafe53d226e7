//! Batch work that has failed here. It leaves no service down, so it is only information.

use crate::attribute::Analysis;
use crate::model::{Allocation, ClientStatus, Code, Finding, Scheduler, Severity, explain};

pub(super) fn check(analysis: &Analysis) -> Vec<Finding> {
    let listed = analysis.observation.listed();
    let is_latest = |failed: &&Allocation| {
        let is_later = |it: &Allocation| it.created > failed.created && it.is_same_instance(failed);
        failed.next.is_none() && !listed.iter().any(is_later)
    };
    let batch =
        listed.iter().filter(|it| matches!(it.scheduler, Scheduler::Batch | Scheduler::Sysbatch));
    let failed = batch.filter(|it| it.client_status == ClientStatus::Failed).filter(is_latest);
    let finding = |allocation: &Allocation| {
        let summary = format!("the batch work {} has failed", allocation.name);
        Finding::new(Code::BatchFailed, Severity::Info, allocation.id.as_str(), summary)
            .about(allocation, None)
            .since(allocation.last_event_time())
            .caused_by(explain(allocation).text)
            .then_inspect(allocation)
    };
    failed.map(finding).collect()
}
