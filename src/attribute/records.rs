//! The records of this agent's runs, which the embedded agent or our driver keeps, indexed by all that leads to one.

use std::collections::HashMap;

use crate::model::{DriverFolder, DriverRun, Observation, Pid, Process, RunId, RunRecord};

#[derive(Default)]
pub(super) struct Records<'a> {
    by_id: HashMap<&'a RunId, &'a RunRecord>,
    by_main: HashMap<Pid, &'a RunRecord>,
    by_tag: HashMap<u64, &'a RunRecord>,
    of_driver: HashMap<&'a RunId, (&'a DriverFolder, &'a DriverRun)>,
}

impl<'a> Records<'a> {
    pub(super) fn of(
        observation: &'a Observation,
        of_driver: Vec<(&'a DriverFolder, &'a DriverRun)>,
    ) -> Self {
        let records = || {
            observation.records.iter().flatten().chain(of_driver.iter().map(|(_, it)| &it.record))
        };
        Self {
            of_driver: of_driver
                .iter()
                .map(|&(folder, it)| (&it.record.id, (folder, it)))
                .collect(),
            by_id: records().map(|it| (&it.id, it)).collect(),
            by_main: records().filter_map(|it| Some((it.main?.pid, it))).collect(),
            by_tag: records().filter_map(|it| Some((it.run_tag?, it))).collect(),
        }
    }

    pub(super) fn by_id(&self, id: &RunId) -> Option<&'a RunRecord> {
        self.by_id.get(id).copied()
    }

    pub(super) fn of_driver(&self, id: &RunId) -> Option<(&'a DriverFolder, &'a DriverRun)> {
        self.of_driver.get(id).copied()
    }

    pub(super) fn by_main(&self, process: &Process) -> Option<&'a RunRecord> {
        let record = self.by_main.get(&process.pid()).copied();
        record.filter(|it| it.main.is_some_and(|main| main.is(&process.identity)))
    }

    pub(super) fn by_tag(&self, process: &Process) -> Option<&'a RunRecord> {
        self.by_tag.get(&process.run_tag?).copied()
    }
}
