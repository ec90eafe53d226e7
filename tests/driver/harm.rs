//! What must not hang the plugin, stall its agent, or cost it a task.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use opsctl::model::Identity;
use serde_json::json;

use super::harness::{Node, events_of, processes};
use crate::agent::harness::{FAMILY, alive, batch, kill, service, wait_gone, with};
use crate::support::{Nomad, eventually, wait_until, with_nomad, with_nomad_as_root};

fn exec(node: &Node, allocation: &str, input: &str, command: &[&str]) {
    let mut exec = node.lab.command(Nomad::program());
    exec.args(["alloc", "exec", "-t=false", allocation]).args(command);
    node.lab.spawn(exec.stdin(fs::File::open(node.lab.write("input", input)).unwrap()), "exec.log");
}

fn sleepers(count: usize) -> Vec<Identity> {
    let all = || processes(|it| it.command == ["sleep", "1001"]);
    eventually("the commands", || Some(all()).filter(|all| all.len() == count))
}

#[track_caller]
fn assert_still_works(node: &Node, job: &str) {
    node.run(&batch(job, "true"));
    assert_eq!(node.finished(job)["ClientStatus"], "complete");
}

#[test]
fn an_exec_that_is_stuck_holds_up_nothing_and_ends_with_its_task() {
    with_nomad_as_root(|lab| {
        let node = Node::start(lab);
        // A cgroup that the job names is not the task's own, so only its tag finds a process.
        let is_v2 = fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap();
        let (cgroup, setting, value, file, [frozen, thawed]) = match is_v2 {
            true => ("own", "v2", json!("own"), "cgroup.freeze", ["1", "0"]),
            false => (
                "freezer/own",
                "v1",
                json!([{ "freezer": "own" }]),
                "freezer.state",
                ["FROZEN", "THAWED"],
            ),
        };
        let cgroup = std::path::Path::new("/sys/fs/cgroup").join(cgroup);
        fs::create_dir(&cgroup).unwrap();
        let setting = format!("Tasks/0/Config/cgroup_{setting}_override");
        node.run(&with(service("web", "exec sleep 1000"), &setting, value));
        let web = node.running("web");

        let unread = "x".repeat(8 << 20);
        (0..3).for_each(|_| exec(&node, &web, &unread, &["sleep", "1001"]));
        let mut all = sleepers(3);
        assert_still_works(&node, "beside-floods");

        let members = || fs::read_to_string(cgroup.join("cgroup.procs")).unwrap().lines().count();
        fs::write(cgroup.join(file), frozen).unwrap();
        exec(&node, &web, "", &["sleep", "1001"]);
        wait_until("the command to freeze", || members() == 5);
        kill(&[node.plugin()]);
        node.plugin();
        assert_still_works(&node, "beside-a-frozen-task");
        fs::write(cgroup.join(file), thawed).unwrap();

        all.extend(sleepers(4));
        node.stop("web");
        wait_gone(&all);
    });
}

#[test]
fn a_lost_or_unusable_data_folder_repeats_no_work_and_orphans_no_task() {
    with_nomad(|lab| {
        let node = Node::start(&lab.with("TMPDIR", lab.dir().join("long".repeat(25)).display()));
        let script = r#"echo $$ >>"$HOME/work"; until [ -e "$HOME/go" ]; do sleep 0.02; done"#;
        node.run(&batch("work", script));
        node.running("work");
        let executors = node.executors();
        node.run(&service("web", FAMILY));
        let (_, family) = (node.running("web"), node.family(0));
        node.restart_agent(|| {
            lab.write("go", "");
            wait_gone(&executors);
            fs::remove_dir_all(node.data()).unwrap();
        });
        let events = events_of(&node.wait_for("work", &["failed"]));
        assert!(
            events.contains("does not repeat work") && lab.read("work").lines().count() == 1,
            "{events}"
        );

        fs::set_permissions(node.data(), fs::Permissions::from_mode(0o777)).unwrap();
        node.restart_agent(|| {});
        wait_until("the reason", || {
            node.fingerprint()["HealthDescription"].as_str().unwrap().contains("anyone can write")
        });
        assert_eq!(alive(&family), 3);
        node.stop("web");
        assert_eq!(
            (&node.finished("web")["ClientStatus"], alive(&family)),
            (&json!("complete"), 0)
        );
    });
}
