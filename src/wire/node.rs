//! A node as the API sends it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use super::lenient::{nonempty, or_default, set_time};
use crate::model::{self, DrainStatus, DriverName, EngineKind, NodeId};

/// The key in a drain's `Meta` under which `drain` leaves what `drain --undo` needs.
pub(crate) const WAS_ELIGIBLE: &str = "opsctl_was_eligible";
/// The key in a drain's `Meta` that says that opsctl will drain the system jobs later.
pub(crate) const DEFERS_SYSTEM_JOBS: &str = "opsctl_defers_system_jobs";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    id: NodeId,
    name: String,
    status: String,
    scheduling_eligibility: String,
    drain_strategy: Option<DrainStrategy>,
    last_drain: Option<LastDrain>,
    #[serde(default, deserialize_with = "or_default")]
    drivers: BTreeMap<String, Driver>,
    #[serde(default, deserialize_with = "or_default")]
    attributes: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Driver {
    detected: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DrainStrategy {
    force_deadline: Option<Timestamp>,
    ignore_system_jobs: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct LastDrain {
    status: DrainStatus,
    started_at: Option<Timestamp>,
    updated_at: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    meta: BTreeMap<String, String>,
}

impl From<Node> for model::Node {
    fn from(wire: Node) -> Self {
        let detected = wire.drivers.iter().filter(|(_, driver)| driver.detected);
        let folder = |name| {
            Some((name, wire.attributes.get(&format!("driver.{name}.opsctl_data_dir"))?.clone()))
        };
        let number = |name| wire.attributes.get(name)?.parse::<u64>().ok();
        let compute = number("cpu.totalcompute").zip(number("cpu.numcores"));
        Self {
            mhz_per_core: compute.and_then(|(total, cores)| total.checked_div(cores)),
            driver_folders: DriverName::ALL.into_iter().filter_map(folder).collect(),
            engines: detected.filter_map(|(name, _)| EngineKind::of_driver(name)).collect(),
            id: wire.id,
            name: wire.name,
            status: wire.status,
            eligible: wire.scheduling_eligibility == "eligible",
            drain: wire.drain_strategy.map(|drain| model::Drain {
                deadline: set_time(drain.force_deadline),
                ignore_system_jobs: drain.ignore_system_jobs,
            }),
            last_drain: wire.last_drain.map(|mut last| model::DrainRecord {
                status: last.status,
                started: last.started_at.unwrap_or_default(),
                updated: last.updated_at.unwrap_or_default(),
                message: nonempty(last.meta.remove("message")),
                defers_system_jobs: last.meta.contains_key(DEFERS_SYSTEM_JOBS),
                was_eligible: last.meta.get(WAS_ELIGIBLE).and_then(|value| value.parse().ok()),
            }),
        }
    }
}
