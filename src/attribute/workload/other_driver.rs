//! Nomad's tasks under a driver that has neither an executor nor a known engine. They are shown, by
//! their own word, and never judged.

use super::Workload;
use crate::attribute::Link;
use crate::attribute::evidence::{Evidence, Owner, claimed_task};
use crate::attribute::scope::Scope;
use crate::model::{Observation, Pid, Process, ProcessTree};

pub(super) struct OtherDriver;

impl Workload for OtherDriver {
    fn evidence(&self, scope: &Scope, process: &Process) -> Vec<Evidence> {
        let task = claimed_task(process).filter(|(task, _)| scope.has_other_driver(task));
        let evidence = |(task, _)| Evidence::new(Owner::Ours, Some(task), Link::Variables);
        task.map(evidence).into_iter().collect()
    }

    /// The first process of a container leads a session.
    fn must_inspect(&self, observation: &Observation, tree: &ProcessTree) -> Vec<Pid> {
        let live = observation.listed().iter().filter(|it| !it.client_status.is_finished());
        let has_any = live.flat_map(|it| &it.tasks).any(|task| !observation.can_check(task));
        let leaders = tree.processes().iter().filter(|it| has_any && it.leads_session());
        leaders.map(Process::pid).collect()
    }
}
