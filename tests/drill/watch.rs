//! With `OPSCTL_DRILL_WATCH` set, `watch --heal-all` runs through the round, and must end no process
//! of a run that the judge finds no fault with.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::judge::{Judge, PENDING_AFTER, Pid};
use crate::support::Lab;

/// The watch must have seen a fault for a second before it acts.
const CONFIRMATION: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct Watch {
    /// When the judge last began a sample that found no fault with a process.
    last_healthy: RefCell<BTreeMap<Pid, Timestamp>>,
    known_repairs: Cell<usize>,
}

impl Watch {
    pub fn start(lab: &Lab) -> Option<Self> {
        std::env::var_os("OPSCTL_DRILL_WATCH")?;
        let pending_after = format!("--pending-after={}s", PENDING_AFTER.as_secs());
        let mut watch =
            lab.opsctl_command(&["watch", "--heal-all", "--interval=1s", &pending_after]);
        lab.spawn(&mut watch, "watch.log");
        Some(Self::default())
    }

    pub fn note(&self, judge: &Judge, sampled: Timestamp) {
        let runs = judge.faultless_runs().iter().map(|it| &it.run);
        let processes = runs.flat_map(|run| run.processes.iter().chain(&run.executor));
        self.last_healthy.borrow_mut().extend(processes.map(|it| (it.pid, sampled)));
    }

    /// Whether there is a repair that was not there at the last call.
    pub fn has_repaired_again(&self, lab: &Lab) -> bool {
        let count = repairs(lab).len();
        self.known_repairs.replace(count) < count
    }

    /// The number of its repairs, or else the record of one that has ended a healthy process.
    pub fn judge(&self, lab: &Lab) -> Result<usize, String> {
        let repairs = repairs(lab);
        for repair in &repairs {
            let began: Timestamp = repair["time"].as_str().unwrap().parse().unwrap();
            let was_healthy = |victim: &Value| {
                let pid = victim["pid"].as_u64().unwrap() as Pid;
                self.last_healthy
                    .borrow()
                    .get(&pid)
                    .is_some_and(|&time| time > began - CONFIRMATION)
            };
            if repair["plan"]["processes"].as_array().unwrap().iter().any(was_healthy) {
                return Err(repair.to_string());
            }
        }
        Ok(repairs.len())
    }
}

fn repairs(lab: &Lab) -> Vec<Value> {
    let log = lab.read("audit.jsonl");
    let records = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    records.filter(|it| it["plan"]["unattended"] == true).collect()
}
