//! Output that does not reach its log.

use std::fs;
use std::path::{Path, PathBuf};

use opsctl::model::{Identity, Signal};
use opsctl::os;

use super::assert_says;
use crate::repair::Node;
use crate::support::{
    Lab, Nomad, Task, is_alive, signal, skip, wait_until, with_nomad, with_nomad_as_root,
    with_nomad_from,
};

fn log_folder(lab: &Lab, job: &str) -> PathBuf {
    let status = lab.opsctl(&["alloc", "status", job, "--json"]).json();
    let id = status["allocations"][0]["id"].as_str().unwrap();
    lab.dir().join(format!("client/alloc/{id}/alloc/logs"))
}

/// The process that has this log open.
fn writer_of(log: &Path) -> Identity {
    let has_it = |process: &Identity| {
        let mut open =
            fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten();
        open.any(|it| fs::read_link(it.path()).is_ok_and(|path| path == log))
    };
    os::process_table().unwrap().into_iter().map(|it| it.identity).find(has_it).unwrap()
}

fn deleted_logs_are_found_and_cured(node: &Node) {
    let lab = &node.lab;
    let tasks = ["file", "folder"].map(|name| Task::plain(lab, name));
    tasks.iter().for_each(|task| drop(node.run(task)));
    fs::remove_file(log_folder(lab, "file").join("file.stderr.0")).unwrap();
    fs::remove_dir_all(log_folder(lab, "folder")).unwrap();
    for finding in lab.found(&[], [("log-broken", "file"), ("log-broken", "folder")]) {
        assert_says(&finding, "warning", "has been deleted");
        lab.follow(&finding).exits(0);
    }
    assert!(tasks.iter().all(|task| task.run(2).is_whole()));
    lab.diagnosed(&[]);
}

#[test]
fn every_break_in_the_way_of_a_log_is_found_and_cured_on_nomad() {
    with_nomad(|lab| {
        let node = Node::nomad(lab);
        deleted_logs_are_found_and_cured(&node);
        let [stopped, killed] = ["stopped", "killed"].map(|name| {
            node.run(&Task::plain(lab, name));
            writer_of(&log_folder(&node.lab, name).join(format!("{name}.stdout.0")))
        });
        signal(&stopped, Signal::Stop);
        signal(&killed, Signal::Kill);
        let [blocked, cut] =
            node.lab.found(&[], [("log-broken", "stopped"), ("log-broken", "killed")]);
        assert_says(&blocked, "warning", &format!("kill -CONT {}", stopped.pid));
        assert_says(&cut, "warning", "its logmon is gone");
        signal(&stopped, Signal::Cont);
        node.lab.follow(&cut).exits(0);
        node.lab.diagnosed(&[]);
    });
}

#[test]
fn a_logmon_that_never_got_a_log_is_reported_and_is_no_victim() {
    with_nomad_as_root(|lab| {
        let node = Node::nomad(lab);
        node.run(&Task::plain(lab, "web"));
        // Nomad's helpers start only with the variables of its handshake.
        let model = writer_of(&log_folder(&node.lab, "web").join("web.stdout.0"));
        let variables = fs::read_to_string(format!("/proc/{}/environ", model.pid)).unwrap();
        let mut command = lab.command(Nomad::program());
        command.arg("logmon").envs(variables.split('\0').filter_map(|it| it.split_once('=')));
        let idle = lab.spawn(&mut command, "logmon.log");

        let [finding] = node.lab.found(&[], [("leaked-helper", "")]);
        assert_says(&finding, "warning", &format!("kill {}", idle.pid));
        node.lab.follow(&finding);
        let id = finding["id"].as_str().unwrap();
        node.lab.opsctl(&["reap", "--yes", id]).says("nothing proves");
        assert!(is_alive(&idle));
    });
}

#[test]
fn a_stop_waits_for_the_clean_up_that_a_slow_logmon_holds_back() {
    with_nomad_from((1, 7), |lab| {
        if !lab.is_root() {
            return skip("a_stop_waits_for_the_clean_up", "only root's tasks have cgroups");
        }
        let node = Node::nomad(lab);
        let run = node.run(&Task::family(lab, "web"));
        let logmon = writer_of(&log_folder(&node.lab, "web").join("web.stdout.0"));
        signal(&logmon, Signal::Stop);
        let mut stop = node.lab.opsctl_command(&["job", "stop", "--yes", "web"]);
        let said = fs::File::create(lab.dir().join("said")).unwrap();
        let mut stop = stop.stderr(said).spawn().unwrap();
        wait_until("the wait", || {
            lab.read("said").contains("Nomad to kill") || stop.try_wait().unwrap().is_some()
        });
        assert!(!run.is_gone());
        signal(&logmon, Signal::Cont);
        assert_eq!(stop.wait().unwrap().code(), Some(0), "{}", lab.read("said"));
        assert!(run.is_gone());
    });
}
