//! The node's own faults, and what is only information.

use std::fs;

use opsctl::model::Signal;

use super::assert_says;
use crate::repair::Node;
use crate::support::{Finished, Lab, Task, isolated_as_root, signal, with_nomad_as_root};

fn mount_tmpfs(lab: &Lab, folder: &str, options: &str) {
    fs::create_dir_all(lab.dir().join(folder)).unwrap();
    Finished::of(lab.command("mount").args(["-t", "tmpfs", "-o", options, "disk", folder]))
        .exits(0);
}

fn a_full_disk_is_critical_and_the_rest_is_information(
    lab: &Lab,
    data: &str,
    start: fn(&Lab) -> Node,
) {
    mount_tmpfs(lab, data, "size=1g,nr_inodes=500,mode=755");
    let node = start(lab);
    let (lab, filler) = (&node.lab, lab.dir().join(data).join("filler"));
    let careless =
        Task::of(lab, "careless", r#"sleep 100000 & echo $$ $! >>"$1"; exec sleep 100000"#);
    let parent = node.run(&careless);

    // Nomad places nothing on a small disk, so this one shrinks only now.
    let resize = |size| Finished::of(lab.command("mount").args(["-o", size, data])).exits(0);
    resize("remount,size=32m");
    fs::write(&filler, vec![1; 32 << 20]).unwrap_err();
    assert_says(&lab.found(&[], [("disk-full", "")])[0], "critical", "no space");
    fs::remove_file(&filler).unwrap();
    fs::create_dir(&filler).unwrap();
    (0..).try_for_each(|number: u32| fs::write(filler.join(number.to_string()), "")).unwrap_err();
    assert_says(&lab.found(&[], [("disk-full", "")])[0], "critical", "no inodes");
    fs::remove_dir_all(&filler).unwrap();

    signal(&parent.members[1], Signal::Kill);
    let left = format!("{data}/alloc/0a1b2c3d-0000-4000-8000-00000000000f/web/local/volume");
    mount_tmpfs(lab, &left, "size=1m");
    let [zombie, mount] = lab.found(&[], [("zombie", "careless"), ("leaked-resource", "")]);
    assert_says(&zombie, "info", "1 zombie");
    assert_says(&mount, "info", &left);
    lab.opsctl(&["doctor"]).exits(0).says("healthy: 0 incidents");

    lab.opsctl(&["drain", "--force", "--yes"]).exits(0);
    assert_says(&lab.found(&[], [("ineligible", "")])[0], "info", "takes no new work");
    lab.assert_healthy();
}

#[test]
fn a_full_disk_is_critical_and_the_rest_is_information_on_nomad() {
    with_nomad_as_root(|lab| {
        a_full_disk_is_critical_and_the_rest_is_information(lab, "client", Node::nomad)
    });
}

#[test]
fn a_full_disk_is_critical_and_the_rest_is_information_on_the_embedded_agent() {
    isolated_as_root(|lab| {
        a_full_disk_is_critical_and_the_rest_is_information(lab, "data", Node::embedded)
    });
}
