//! What `doctor` and the other commands make of the driver's tasks.

use std::fs;

use opsctl::model::{Identity, Signal};
use serde_json::{Value, json};

use super::harness::{Node, link_plugin, plugin_block, processes};
use crate::agent::harness::{Agent, FAMILY, alive, kill, service, wait_gone, with};
use crate::support::{
    Lab, alone, eventually, pids, signal, wait_until, with_nomad, with_nomad_as_root,
};
use crate::tui::terminal::Terminal;

fn pids_of(processes: &[Identity]) -> Vec<u64> {
    pids(&processes.iter().map(|it| json!(it.pid)).collect::<Vec<_>>())
}

/// Returns the task `t`, as `alloc status` shows it.
#[track_caller]
fn assert_accounted_for(lab: &Lab, allocation: &str, members: &[Identity]) -> Value {
    let doctor = lab.doctor();
    let unchecked = doctor.document["unchecked"].as_array().unwrap().iter();
    // Without root there are no cgroups, and a note says so.
    let unchecked = unchecked.filter(|it| lab.is_root() || it["in_scope"] == true).count();
    assert_eq!((doctor.exit, doctor.codes(), unchecked), (0, vec![], 0), "{:#}", doctor.document);
    let status = lab.opsctl(&["alloc", "status", "--json", allocation]).exits(0).json();
    let task = &status["allocations"][0]["tasks"][0];
    assert_eq!(pids(task["processes"].as_array().unwrap()), pids_of(members), "{status:#}");
    assert_eq!((&task["pid"], task["runs"].as_array().unwrap().len()), (&json!(members[0].pid), 1));
    task.clone()
}

#[track_caller]
fn assert_explained(lab: &Lab, process: Identity, as_what: &str) {
    lab.opsctl(&["explain", "--pid", &process.pid.to_string()]).says(as_what);
}

fn wait_until_recovered(node: &Node, allocation: &str) {
    let signal = || node.cli(&["alloc", "signal", "-s", "SIGCONT", allocation]);
    wait_until("the agent to have the task back", || signal().code == Some(0));
}

fn sleeper(seconds: &str) -> Identity {
    let find = || processes(|it| it.command == ["sleep", seconds]).pop();
    eventually("a command to start", find)
}

#[test]
fn a_run_is_healthy_through_adoption_exec_and_a_restart_and_a_frozen_plugin_is_not() {
    alone();
    with_nomad(|lab| {
        let node = Node::start(lab);
        let lab = &node.lab;
        node.run(&service("web", FAMILY));
        let quiet = json!({ "Disabled": true, "MaxFiles": 1, "MaxFileSizeMB": 1 });
        node.run(&with(service("quiet", "exec sleep 1001"), "Tasks/0/LogConfig", quiet));
        let (web, quiet, family) = (node.running("web"), node.running("quiet"), node.family(0));
        let run = assert_accounted_for(lab, &web, &family)["run"].clone();
        assert_explained(lab, node.plugin(), "plugin for the opsctl driver");

        kill(&node.executors());
        for job in ["web", "quiet"] {
            wait_until("an adoption", || node.events(job).contains("new executor"));
        }
        assert_eq!(assert_accounted_for(lab, &web, &family)["run"], run);
        assert_accounted_for(lab, &quiet, &[sleeper("1001")]);

        let mut exec = lab.command(crate::support::Nomad::program());
        exec.args(["alloc", "exec", "-i=false", "-t=false", &web, "sleep", "1002"]);
        lab.spawn(&mut exec, "exec.log");
        let command = sleeper("1002");
        assert_accounted_for(lab, &web, &[&family[..], &[command]].concat());
        kill(&[command]);
        Terminal::start(&lab.opsctl_command(&["tui"]), 160, 44)
            .shows("HEALTHY")
            .shows("4 task processes");

        let gate = lab.doctor_with(&["--target-version=1.11.3", "--save=before.json"]);
        let upgrade = gate.document["upgrade"].to_string();
        assert!(upgrade.contains("opsctl's driver keeps 2 tasks"), "{upgrade}");
        let bugs = gate.document["upgrade"]["known_bugs"].to_string();
        assert!(!bugs.contains("executor") && !bugs.contains("logmon"), "{bugs}");
        lab.opsctl(&["doctor", "--from=before.json"]).exits(0);
        node.restart_agent(|| {
            assert_eq!(lab.doctor().codes(), [""; 0]);
            kill(&node.executors());
            let doctor = lab.doctor();
            assert_eq!(doctor.codes(), ["dead-executor"; 2], "{:#}", doctor.document);
            let everyone = [&family[..], &[sleeper("1001")]].concat();
            assert_eq!(doctor.pids("dead-executor"), pids_of(&everyone));
        });
        wait_until_recovered(&node, &web);
        wait_until_recovered(&node, &quiet);
        assert_accounted_for(lab, &web, &family);
        let after = lab.doctor_with(&["--baseline=before.json"]);
        let tasks = after.document["baseline"]["tasks"].as_array().unwrap();
        let fates: Vec<_> = tasks.iter().map(|it| &it["fate"]).collect();
        assert_eq!((after.exit, json!(fates)), (0, json!(["same-process", "same-process"])));

        let plugin = node.plugin();
        signal(&plugin, Signal::Stop);
        let doctor = lab.diagnosed(&["frozen"]);
        assert_eq!((doctor.exit, doctor.pids("frozen")), (2, pids_of(&[plugin])));
        kill(&[plugin]);
        wait_until_recovered(&node, &web);
        assert_accounted_for(lab, &web, &family);

        lab.opsctl(&["drain", "--force", "--yes"]).exits(0);
        assert_eq!((alive(&family), node.executors()), (0, vec![]));
    });
}

#[test]
fn a_forgotten_run_is_reaped_only_by_its_id_and_only_with_its_records() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        let lab = &node.lab;
        node.run(&service("web", FAMILY));
        let (web, family) = (node.running("web"), node.family(0));
        node.restart_agent(|| {
            fs::remove_file(node.nomad.client.data_dir().join("client/state.db")).unwrap();
        });
        node.plugin();
        assert_ne!(lab.doctor().exit, 0);
        let doctor = lab.diagnosed(&["unmanaged"]);
        let everyone = [&family[..], &node.executors()].concat();
        assert_eq!(doctor.pids("unmanaged"), pids_of(&everyone));
        lab.opsctl(&["reap", "--all", "--yes"]).says("only copy");
        lab.opsctl(&["reap", "--pid", &family[0].pid.to_string(), "--yes"]).says("finding's id");

        // Root may read any file, but not a folder in a file's place.
        let run = doctor.finding("unmanaged")["run"].as_str().unwrap();
        let spec = node.data().join(format!("runs.opsctl/{web}/t/{run}/spec.json"));
        let aside = spec.with_extension("aside");
        fs::rename(&spec, &aside).and_then(|()| fs::create_dir(&spec)).unwrap();
        let blind = lab.doctor();
        assert_eq!((blind.exit, blind.codes()), (3, vec![]), "{:#}", blind.document);
        assert_ne!(lab.opsctl(&doctor.next("unmanaged")).code, Some(0));
        assert_eq!(alive(&family), 3);
        fs::remove_dir(&spec).and_then(|()| fs::rename(&aside, &spec)).unwrap();

        lab.opsctl(&doctor.next("unmanaged")).exits(0).says("alloc stop");
        wait_gone(&everyone);
    });
}

#[test]
fn a_task_of_the_built_in_driver_stays_healthy_once_ours_has_its_name() {
    // Without cgroups, Nomad's own driver loses the daemon.
    with_nomad_as_root(|lab| {
        let node = Node::without_plugin(lab, "raw_exec", "");
        node.run(&service("web", FAMILY));
        let (web, family) = (node.running("web"), node.family(0));
        let built_in = assert_accounted_for(&node.lab, &web, &family)["executor_pid"].clone();
        wait_until("the agent to save the task", || {
            let state = fs::read(node.nomad.client.data_dir().join("client/state.db")).unwrap();
            state.windows(14).any(|it| it == b"ReattachConfig")
        });
        let switch = || {
            link_plugin(lab, "raw_exec");
            lab.write("client.d/ours.hcl", plugin_block(lab, "raw_exec", ""));
        };
        node.restart_agent(switch);
        wait_until_recovered(&node, &web);
        let ours = node.only_executor(&[]);
        assert_eq!(assert_accounted_for(&node.lab, &web, &family)["executor_pid"], json!(ours.pid));
        node.lab.opsctl(&["explain", "--pid", &built_in.to_string()]).says("Nomad's executor");

        // The built-in driver takes back what it has started, though our executor is still there.
        let block = lab.dir().join("client.d/ours.hcl");
        node.restart_agent(|| {
            fs::remove_file(lab.dir().join("plugins/raw_exec")).unwrap();
            fs::remove_file(&block).unwrap();
        });
        wait_until_recovered(&node, &web);
        // It has started a second logmon.
        node.lab.opsctl(&node.lab.diagnosed(&["leaked-helper"]).next("leaked-helper")).exits(0);
        assert_accounted_for(&node.lab, &web, &family);
        node.restart_agent(switch);
        wait_until_recovered(&node, &web);

        node.lab.opsctl(&["alloc", "restart", "--yes", &web]).exits(0);
        let next = node.family(1);
        assert_accounted_for(&node.lab, &web, &next);

        // Its own task is then one of the driver's.
        let program = lab.program().to_str().unwrap();
        node.nomad.server.lab.opsctl(&["fleet", "doctor", "--yes", "--program", program]).exits(0);
    });
}

#[test]
fn other_agents_leave_the_drivers_runs_alone_and_theirs_are_left_alone() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        node.run(&service("web", FAMILY));
        let (web, family) = (node.running("web"), node.family(0));
        let embedded = Agent::start(lab);
        embedded.run(&service("own", "exec sleep 1003"));
        let own = sleeper("1003");
        // Its driver is unhealthy, because the first agent has the data folder.
        let second = node.nomad.add_client("second");

        assert_accounted_for(&node.lab, &web, &family);
        assert_explained(&node.lab, own, "is not this agent's");
        let executor = node.only_executor(&[]);
        for other in [&second.lab, &embedded.lab] {
            other.assert_healthy();
            assert_explained(other, executor, "is not this agent's");
        }
        // Now the task has no executor to speak for it.
        node.kill_all_three();
        for other in [&second.lab, &embedded.lab] {
            assert_eq!(other.doctor().codes(), [""; 0]);
            assert_explained(other, family[2], "opsctl will not end it");
        }
    });
}
