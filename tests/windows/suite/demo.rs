//! `opsctl demo`: real faults, and nothing left afterwards.

use super::finished::Finished;
use super::lab::{Lab, opsctl, processes_naming};

pub fn it_reports_repairs_and_leaves_nothing(lab: &Lab) {
    // With no PATH there is no shell to be found.
    let finished = Finished::of(lab.command(opsctl()).arg("demo").env("Path", "")).exits(0);
    let (before, after) = finished.stdout.split_once("$ opsctl reap").unwrap();
    for finding in ["orphan-", "duplicate-", "dead-executor-", "critical: 2 incidents"] {
        assert!(before.contains(finding), "no {finding} in\n{before}");
    }
    assert!(after.contains("healthy: 0 incidents in 6 runs"), "{after}");
    assert_eq!(processes_naming(lab.dir()), []);
    assert_eq!(std::fs::read_dir(lab.dir()).unwrap().count(), 0, "it left a file");
}
