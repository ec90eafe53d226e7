//! Emptying the node: services at once, batch work at the deadline, system jobs last.

use std::sync::Arc;
use std::time::Duration;

use super::turn::Turn;
use crate::agent::state::{Allocation, Drain, DrainResult, DrainSpec, RunState, StopReason};
use crate::model::job::JobKind;

impl Turn<'_> {
    pub(super) fn begin_drain(&mut self, spec: DrainSpec) {
        let now = self.context.now;
        self.edit_node(|node| {
            let started = node.draining().map_or(now.wall, |drain| drain.started);
            let force_at = spec.deadline.map(|deadline| now.uptime.saturating_add(deadline));
            node.drain = Some(Drain { spec, force_at, started, updated: now.wall, result: None });
            node.ineligible = true;
        });
    }

    pub(super) fn end_drain(&mut self, result: DrainResult) {
        let now = self.context.now.wall;
        self.edit_node(|node| {
            if let Some(drain) = node.drain.as_mut().filter(|drain| drain.result.is_none()) {
                (drain.result, drain.updated) = (Some(result), now);
            }
        });
    }

    pub(super) fn resume_after_shutdown(&mut self, rebooted: bool) {
        if self.state.node.eligible_at_next_start {
            self.end_drain(DrainResult::Cancelled);
            self.edit_node(|node| (node.ineligible, node.eligible_at_next_start) = (false, false));
        }
        // The deadline was for batch work to finish, and the reboot has ended that work.
        if rebooted && self.state.node.draining().is_some() {
            self.edit_node(|node| {
                node.drain.iter_mut().for_each(|d| d.force_at = Some(Duration::ZERO))
            });
        }
    }

    pub(super) fn settle_drain(&mut self) {
        let Some(drain) = self.state.node.draining().cloned() else { return };
        let forced = drain.force_at.is_some_and(|at| self.is_due(at));
        let kind = |allocation: &Allocation| self.state.revision(allocation.revision).job.kind;
        let left: Vec<(JobKind, Arc<Allocation>)> = (self.state.allocations.values())
            .filter(|allocation| !allocation.is_gone())
            .map(|allocation| (kind(allocation), allocation.clone()))
            .filter(|(kind, _)| !(drain.spec.ignore_system_jobs && *kind == JobKind::System))
            .collect();
        // The agent neither ends a released run nor waits for it.
        let awaited = |allocation: &Allocation| {
            let mut runs = allocation.runs().peekable();
            allocation.stop.is_none()
                || runs.peek().is_none()
                || runs.any(|(_, run)| run.state != RunState::Released)
        };
        let others_left = left.iter().any(|(kind, it)| *kind != JobKind::System && awaited(it));
        for (kind, allocation) in &left {
            let spared = match kind {
                JobKind::Service => false,
                JobKind::Batch | JobKind::Sysbatch => allocation.admitted,
                JobKind::System => others_left,
            };
            if forced || !spared {
                self.dismiss(allocation, StopReason::Drained);
            }
        }
        if !left.iter().any(|(_, allocation)| awaited(allocation)) {
            self.end_drain(DrainResult::Complete);
        }
    }
}
