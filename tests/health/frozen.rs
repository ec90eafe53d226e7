//! Processes that a signal or a cgroup keeps from running.

use std::fs;
use std::path::{Path, PathBuf};

use opsctl::model::{Identity, Signal};

use super::assert_says;
use crate::repair::Node;
use crate::support::{Task, isolated_as_root, signal, wait_until, with_nomad_as_root};

/// A frozen cgroup that the test has made. It thaws when it is dropped.
struct Freezer {
    control: PathBuf,
    thawed: &'static str,
}

impl Freezer {
    /// One for each version of cgroups that this host has, as `(mount, control file, frozen, thawed)`.
    fn kinds() -> impl Iterator<Item = [&'static str; 4]> {
        let v2 = |mount| [mount, "cgroup.freeze", "1", "0"];
        let v1 = ["/sys/fs/cgroup/freezer", "freezer.state", "FROZEN", "THAWED"];
        let all = [v1, v2("/sys/fs/cgroup/unified"), v2("/sys/fs/cgroup")];
        all.into_iter().filter(|[mount, ..]| Path::new(mount).join("cgroup.procs").exists())
    }

    fn of(process: &Identity, [mount, control, frozen, thawed]: [&'static str; 4]) -> Self {
        let folder = Path::new(mount).join(format!("cold-{}", process.pid));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("cgroup.procs"), process.pid.to_string()).unwrap();
        fs::write(folder.join(control), frozen).unwrap();
        Self { control: folder.join(control), thawed }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        fs::write(&self.control, self.thawed).unwrap();
    }
}

fn a_frozen_task_is_critical_and_a_frozen_stop_is_a_warning(node: &Node) {
    let lab = &node.lab;
    let [stopped, cold] = ["stopped", "cold"].map(|name| node.run(&Task::family(lab, name)));
    signal(&stopped.members[1], Signal::Stop);
    let kind = Freezer::kinds().next().unwrap();
    let freezer = Freezer::of(&cold.members[0], kind);
    let [part, whole] = lab.found(&[], [("frozen", "stopped"), ("frozen", "cold")]);
    assert_says(&part, "warning", &format!("kill -CONT {}", stopped.members[1].pid));
    assert_says(&whole, "critical", freezer.control.to_str().unwrap());
    signal(&stopped.members[1], Signal::Cont);

    // Only on cgroups v1 does a frozen process outlast SIGKILL.
    if kind[1] == "freezer.state" {
        lab.opsctl(&["job", "stop", "cold", "--yes", "--detach"]).exits(0);
        let [stop] = lab.found(&["--pending-after=1s"], [("stuck-stopping", "cold")]);
        assert_says(
            &stop,
            "warning",
            &format!("pid {} (sleep 100000) is blocked (state D)", cold.main()),
        );
        assert_eq!(lab.doctor_with(&["--pending-after=1s"]).exit, 1);
    }
    drop(freezer);
    wait_until("the node to recover", || lab.doctor().exit == 0);
    assert!(stopped.is_whole());
}

#[test]
fn a_frozen_task_is_critical_and_a_frozen_stop_is_a_warning_on_the_embedded_agent() {
    isolated_as_root(|lab| {
        a_frozen_task_is_critical_and_a_frozen_stop_is_a_warning(&Node::embedded(lab))
    });
}

#[test]
fn frozen_tasks_stops_and_executors_are_found_on_nomad() {
    with_nomad_as_root(|lab| {
        let node = Node::nomad(lab);
        a_frozen_task_is_critical_and_a_frozen_stop_is_a_warning(&node);
        for (at, kind) in Freezer::kinds().enumerate() {
            let name = format!("web{at}");
            let run = node.run(&Task::plain(lab, &name));
            let freezer = Freezer::of(&run.executor, kind);
            let [finding] = node.lab.found(&[], [("dead-executor", &name)]);
            assert_says(&finding, "critical", freezer.control.to_str().unwrap());
            assert_eq!(finding["next"][1], "explain");
        }
        node.lab.diagnosed(&[]);
    });
}
