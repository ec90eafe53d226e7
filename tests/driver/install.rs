//! `opsctl driver install`, `uninstall` and `status`, followed as an operator would.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use opsctl::model::Signal;
use serde_json::{Value, json};

use super::harness::Node;
use crate::agent::harness::{FAMILY, alive, service, wait_gone};
use crate::doctor::snapshots::assert_fits;
use crate::support::{
    Finished, Lab, Nomad, free_port, isolated, isolated_as_root, wait_until, with_nomad,
};

/// The words are split at spaces. Paths are relative to the lab's folder.
fn driver(lab: &Lab, words: &str) -> Finished {
    let finished = lab.opsctl(&["driver"].into_iter().chain(words.split(' ')).collect::<Vec<_>>());
    println!("$ opsctl driver {words}\n{}{}", finished.stdout, finished.stderr);
    finished
}

fn act(lab: &Lab, words: &str) -> Value {
    let document = driver(lab, &format!("{words} --yes --json")).exits(0).json();
    assert_fits("driver-action", &document);
    document
}

fn status(node: &Node) -> Value {
    let document = driver(&node.lab, "status --json").exits(0).json();
    assert_fits("driver-status", &document);
    document["drivers"][usize::from(node.driver == "raw_exec")].clone()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect()
}

/// Installs the driver, adds the configuration that was printed, and restarts the agent.
fn install_and_load(node: &Node) {
    let installed =
        act(&node.lab, &format!("install --name {} --data-dir driver-data", node.driver));
    assert_eq!(installed["changed"], true);
    node.lab.write("client.d/plugin.hcl", installed["configuration"].as_str().unwrap());
    assert_eq!(status(node)["next_step"], "restart the agent, to load the driver");
    node.restart_agent(|| {});
    wait_until("a healthy driver", || {
        node.fingerprint()["Attributes"].to_string().contains("opsctl_version")
    });
}

fn make_ineligible(node: &Node) {
    let path = format!("node/{}/eligibility", node.nomad.client.node_id());
    node.nomad.server.put(&path, &json!({ "Eligibility": "ineligible" }));
}

#[test]
fn the_driver_is_installed_used_upgraded_and_removed_and_nomad_always_starts() {
    with_nomad(|lab| {
        // This agent has the default plugin folder, and an allowlist without the driver.
        let nomad = Nomad::start(lab);
        let node = Node { lab: nomad.client.lab.clone(), nomad, driver: "opsctl" };
        let (lab, plugins) = (&node.lab, node.nomad.client.data_dir().join("plugins"));
        driver(lab, "install --dry-run").exits(0).says("\"raw_exec,opsctl\"");
        driver(lab, "install --yes --read-only").exits(4);
        driver(lab, "install").exits(4).says("no terminal");
        driver(lab, "install --yes --data-dir client.log").exits(4).says("is not a folder");
        assert!(!plugins.exists());

        install_and_load(&node);
        assert_eq!(names_in(&plugins), ["opsctl"]);
        let again = act(lab, "install");
        assert_eq!((&again["changed"], &again["configuration"]), (&json!(false), &Value::Null));
        node.run(&service("web", FAMILY));
        let (allocation, family) = (node.running("web"), node.family(0));
        let now = status(&node);
        assert_eq!([&now["file"], &now["healthy"]], [&json!("current"), &json!(true)]);
        assert_eq!(now["runs"][0]["alloc_id"], allocation);
        assert_eq!(now["data_dir"], node.data().to_str().unwrap());
        assert_eq!(now["next_step"], Value::Null);
        driver(lab, "uninstall --yes").exits(4).says("1 live run");
        driver(lab, "install --yes --data-dir other").exits(4).says("another data folder");

        // A link is replaced by a copy, under a running task.
        fs::remove_file(plugins.join("opsctl")).unwrap();
        symlink(lab.program(), plugins.join("opsctl")).unwrap();
        assert_eq!(act(lab, "install")["changed"], true);
        driver(lab, "status").exits(0).says("restart the agent, to load the new file");

        // With nothing left but the task, only the data folder knows of the run.
        node.kill_all_three();
        wait_gone(&[node.nomad.client.process()]);
        let offline = "uninstall --yes --plugin-dir client/plugins";
        driver(lab, "uninstall --yes").exits(3).says("--plugin-dir");
        driver(lab, offline).exits(3).says("--data-dir");
        driver(lab, &format!("{offline} --data-dir driver-data")).exits(4).says("1 live run");
        node.nomad.client.resume();
        node.only_executor(&[]);
        assert_eq!(alive(&family), 3);

        node.stop("web");
        node.finished("web");
        // A lasting suspicion about another task is no reason to refuse.
        node.run_under("raw_exec", &service("careless", "sleep 0.2 & exec sleep 1000"));
        lab.found(&[], [("zombie", "careless")]);
        driver(lab, "uninstall --yes").exits(4).says("the node takes work");
        make_ineligible(&node);
        driver(lab, "uninstall --yes").exits(0).says("restart the agent before");
        assert_eq!(names_in(&plugins), [""; 0]);
        // The plugin block is still there.
        node.restart_agent(|| {});
        assert_eq!(act(lab, "uninstall")["changed"], false);
        assert_eq!(lab.read("audit.jsonl").lines().count(), 6);
    });
}

#[test]
fn taking_the_name_raw_exec_and_giving_it_back_duplicates_no_task() {
    with_nomad(|lab| {
        let node = Node::without_plugin(lab, "raw_exec", "");
        let lab = &node.lab;
        node.run(&service("web", FAMILY));
        let (_, family) = (node.running("web"), node.family(0));
        driver(lab, "install --name raw_exec --dry-run").exits(0).says("1 running raw_exec task");
        install_and_load(&node);
        node.only_executor(&[]);
        assert_eq!((alive(&family), lab.read("families").lines().count()), (3, 1));
        let uninstall = "uninstall --name raw_exec --yes";
        driver(lab, uninstall).exits(4).says("1 live run");

        node.stop("web");
        node.finished("web");
        make_ineligible(&node);
        driver(lab, uninstall).exits(4).says("sets data_dir");
        node.nomad.client.stop(Signal::Kill);
        let offline = format!("{uninstall} --plugin-dir plugins --data-dir driver-data");
        wait_until("the plugin to end", || node.try_plugin().is_none());
        driver(lab, &offline).exits(3).says("--config");
        driver(lab, &format!("{offline} --config client.d")).exits(4).says("sets data_dir");
        fs::remove_file(lab.dir().join("client.d/plugin.hcl")).unwrap();
        driver(lab, &format!("{offline} --config client.d")).exits(0).says("built-in raw_exec");

        node.nomad.client.resume();
        assert_eq!(status(&node)["loaded"], false);
        assert_eq!(lab.read("families").lines().count(), 1);
        let server = &node.nomad.server.lab;
        driver(server, "install --yes").exits(4).says("not a Nomad client on this host");
    });
}

#[test]
fn only_a_file_of_opsctl_is_replaced_or_deleted() {
    isolated(|lab| {
        let lab = &lab.with("NOMAD_ADDR", format!("http://127.0.0.1:{}", free_port()));
        let file = lab.write("plugins/opsctl", "#!/bin/sh\n");
        for verb in ["install", "uninstall"] {
            driver(lab, &format!("{verb} --yes --plugin-dir plugins"))
                .exits(4)
                .says("not opsctl's");
        }
        assert_eq!(lab.read("plugins/opsctl"), "#!/bin/sh\n");
        driver(lab, "install --yes --plugin-dir absent/plugins").exits(7).says("cannot write");

        let upgrade = || {
            assert_eq!(act(lab, "install --plugin-dir plugins")["changed"], true);
            assert_eq!(file.symlink_metadata().unwrap().mode(), 0o100_755);
            assert_eq!(names_in(&lab.dir().join("plugins")), ["opsctl"]);
        };
        lab.write("plugins/opsctl", "\x7fELF\x7fopsctl task driver 0.0.1\n");
        lab.write("plugins/.opsctl-draft-of-a-crash/opsctl", "");
        driver(lab, "status --plugin-dir plugins").exits(3).says("opsctl 0.0.1, which differs");
        upgrade();
        fs::remove_file(&file).unwrap();
        symlink(lab.dir().join("removed/opsctl"), &file).unwrap();
        driver(lab, "status --plugin-dir plugins").says("Nomad cannot start with this link");
        upgrade();
    });
}

#[test]
fn nothing_is_left_in_a_folder_from_which_the_driver_cannot_start() {
    isolated_as_root(|lab| {
        let lab = &lab.with("NOMAD_ADDR", format!("http://127.0.0.1:{}", free_port()));
        let script = r#"mkdir plugins && mount -t tmpfs -o noexec none plugins || exit
                        "$0" driver install --yes --plugin-dir plugins; echo "exit $? [$(ls -A plugins)]""#;
        let mut command = lab.command("unshare");
        Finished::of(command.args(["--mount", "sh", "-c", script]).arg(lab.program()))
            .says("noexec")
            .says("exit 7 []");
    });
}
