//! The gates before and after an upgrade, around real restarts of both agents.

use std::fs;

use opsctl::model::Signal;
use serde_json::{Value, json};

use crate::support::{
    Doctor, Finished, Lab, Nomad, NomadOptions, Task, alone, eventually, is_alive, isolated,
    signal, wait_until, with_nomad, with_two_nomads,
};

const AFTER: [&str; 2] = ["--baseline", "before.json"];

fn version_of(lab: &Lab, program: &std::path::Path) -> String {
    let said = Finished::of(lab.command(program).arg("version")).stdout;
    said.split_whitespace().nth(1).unwrap().trim_start_matches('v').to_owned()
}

fn before(node: &Lab, target: &str) -> Doctor {
    node.doctor_with(&["--target-version", target, "--save", "before.json"])
}

fn after(node: &Lab, flags: &[&str]) -> Doctor {
    node.doctor_with(&[&AFTER, flags].concat())
}

impl Doctor {
    /// The exit code, the verdict, and the checks that object.
    fn advice(&self) -> Value {
        let reasons = self.document["upgrade"]["reasons"].as_array().unwrap().iter();
        let objecting = reasons.filter(|reason| reason["verdict"] != "restart-in-place");
        println!("{:#}", self.document["upgrade"]["reasons"]);
        let checks: Value = objecting.map(|reason| reason["check"].clone()).collect();
        json!([self.exit, self.document["upgrade"]["verdict"], checks])
    }

    /// The exit code, and each task's result by its name.
    fn results(&self) -> (i32, Value) {
        println!("{:#}", self.document);
        let tasks = self.document["baseline"]["tasks"].as_array().unwrap().iter();
        let results = tasks.map(|task| (task["task"].as_str().unwrap(), task["fate"].clone()));
        (self.exit, results.collect())
    }
}

#[test]
fn nomad_upgraded_in_place_passes_both_gates_until_an_executor_dies_while_it_is_down() {
    alone();
    with_two_nomads(|lab| {
        let nomad = Nomad::start(lab);
        let (node, newer) = (&nomad.client.lab, Nomad::newer_program());
        let target = &version_of(lab, &newer);
        let template = "template {\n data = \"x\"\n destination = \"local/x\"\n \
                        change_mode = \"signal\"\n change_signal = \"SIGHUP\"\n}";
        let (web, calm) = (Task::family(lab, "web"), Task::plain(lab, "calm").in_task(template));
        nomad.submit(&web.hcl());
        nomad.submit(&calm.hcl());
        let (old, bystander) = (web.run(1), calm.run(1));
        nomad.client.wait_until_running(2);
        assert_eq!(before(node, target).advice(), json!([2, "fix-first", ["servers"]]));

        // On a loaded machine a restart can take longer than the default heartbeat grace.
        lab.write("server.d/patient.hcl", "server {\n heartbeat_grace = \"10m\"\n}");
        nomad.server.stop(Signal::Int);
        nomad.server.resume_as(&newer);
        node.opsctl(&["doctor", "--target-version", target, "--wait", "2m"]).exits(0);
        let gate = before(node, target);
        assert_eq!(gate.advice(), json!([0, "restart-in-place", []]));
        let bugs = gate.document["upgrade"]["known_bugs"].as_array().unwrap();
        assert!(bugs.iter().any(|bug| bug["issue"] == 24265 && bug["outlook"] == "fixed"));
        // A job here has a template that sends a signal, and none uses stop_on_client_after.
        let is_listed = |issue: u32| bugs.iter().any(|bug| bug["issue"] == issue);
        assert!(is_listed(27960) && !is_listed(25946));
        let replay = |to| lab.opsctl(&["doctor", "--from", "before.json", "--target-version", to]);
        replay("1.9.2").exits(2).says("fix first: do not install 1.9.2");
        replay("2.0.5").says("spans 6 minor releases").says("more, which --json describes");
        let replayed = lab.doctor_with(&["--from", "before.json", "--target-version", target]);
        assert_eq!(replayed.document["upgrade"], gate.document["upgrade"]);
        assert_eq!(after(node, &["--target-version", target]).exit, 2);

        nomad.client.stop(Signal::Int);
        assert_eq!(after(node, &[]).results(), (3, json!({"web": "unknown", "calm": "unknown"})));
        let flags = ["--target-version", target, "--wait", "2m", "--stable-for", "2s"];
        let gate = std::thread::scope(|scope| {
            let waiting = scope.spawn(|| after(node, &flags));
            nomad.client.resume_as(&newer);
            waiting.join().unwrap()
        });
        assert_eq!(gate.results(), (0, json!({"web": "same-process", "calm": "same-process"})));
        let executors = gate.document["baseline"]["old_executors"].as_array().unwrap();
        let mut expected = [old.executor, bystander.executor].map(|it| u64::from(it.pid.0));
        expected.sort_unstable();
        assert_eq!(crate::support::pids(executors), expected);

        nomad.client.stop(Signal::Int);
        old.kill_executor();
        nomad.client.resume_as(&newer);
        web.run(2);
        let gate = after(node, &["--fail-on", "new"]);
        assert_eq!(gate.results(), (2, json!({"web": "duplicated", "calm": "same-process"})));
        let text = node.opsctl(&["doctor", "--baseline", "before.json"]).exits(2).stdout;
        assert!(text.lines().last().unwrap().contains("1 duplicated (web.main[0]/web)"), "{text}");

        node.diagnosed(&["duplicate", "orphan", "dead-executor"]);
        assert_eq!(before(node, target).advice(), json!([2, "fix-first", ["faults"]]));
        assert_eq!((after(node, &[]).exit, after(node, &["--fail-on", "new"]).exit), (2, 0));
    });
}

#[test]
fn the_gate_before_sees_what_a_restart_would_break() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::plain(lab, "web"));
        let same = &version_of(lab, &Nomad::program());
        nomad.submit(&task.hcl());
        let run = task.run(1);
        nomad.client.wait_until_running(1);
        assert_eq!(before(node, same).advice(), json!([0, "restart-in-place", []]));

        signal(&run.executor, Signal::Stop);
        assert_eq!(before(node, same).advice(), json!([2, "fix-first", ["faults", "executors"]]));
        signal(&run.executor, Signal::Cont);

        // As a cleaner of /tmp does.
        for entry in fs::read_dir(lab.dir()).unwrap().flatten() {
            if entry.file_name().to_string_lossy().starts_with("plugin") {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        node.assert_healthy();
        assert_eq!(before(node, same).advice(), json!([1, "drain-first", ["executors"]]));
        nomad.client.stop(Signal::Int);
        nomad.client.resume();
        task.run(2);
        assert_ne!(after(node, &[]).exit, 0, "the advice was needless");
    });
}

#[test]
fn a_task_above_its_memory_and_a_drain_on_shutdown_are_found_on_the_way_across_1_7() {
    with_two_nomads(|lab| {
        let client =
            "leave_on_interrupt = true\nclient {\n drain_on_shutdown {\n deadline = \"1m\"\n}\n}";
        let nomad = Nomad::start_with(lab, NomadOptions { client, ..NomadOptions::default() });
        let hog = r#"exec perl -e '$x = "x" x (shift() << 20); open F, ">>", shift; print F "$$\n"; close F; sleep' 80 "$1""#;
        let task = Task::of(lab, "hog", hog);
        nomad.submit(&task.hcl());
        task.run(1);
        nomad.client.wait_until_running(1);
        let checks = ["servers", "memory", "shutdown", "shutdown"];
        assert_eq!(before(&nomad.client.lab, "1.7.2").advice(), json!([2, "fix-first", checks]));
        let patch = nomad.opsctl(&["doctor", "--target-version", "1.6.10"]);
        patch.exits(1).says("quits 5s into its drain").says("drain first: ");
    });
}

#[test]
fn tasks_that_restart_move_or_finish_are_told_apart() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let until_told = r#"echo $$ >>"$1"; until [ -e "$1.done" ]; do sleep 0.1; done"#;
        let pinned = format!(
            "constraint {{\n attribute = \"${{node.unique.id}}\"\n value = \"{}\"\n}}",
            nomad.client.node_id()
        );
        let [web, stopped] = ["web", "stopped"].map(|name| Task::plain(lab, name));
        let (report, tied) =
            (Task::of(lab, "report", until_told).batch(), Task::plain(lab, "tied").in_job(&pinned));
        let tasks = [&web, &stopped, &report, &tied];
        tasks.iter().for_each(|task| nomad.submit(&task.hcl()));
        nomad.client.wait_until_running(4);
        let [first, ..] = tasks.map(|task| task.run(1));
        node.opsctl(&["doctor", "--save", "before.json"]).exits(0);
        let becomes = |exit, web, tied| {
            let results =
                json!({"web": web, "tied": tied, "stopped": "finished", "report": "finished"});
            wait_until("the results", || after(node, &[]).results() == (exit, results.clone()));
        };

        lab.write("report.pids.done", "");
        nomad.server.cli(&["job", "stop", "-detach", "stopped"]).exits(0);
        signal(&first.members[0], Signal::Kill);
        becomes(1, "restarted", "same-process");

        let other = nomad.add_client("other");
        other.lab.opsctl(&["doctor", "--baseline", "before.json"]).exits(64).says("is of node");
        nomad
            .client
            .cli(&["node", "drain", "-self", "-enable", "-force", "-detach", "-yes"])
            .exits(0);
        becomes(2, "moved", "missing");
    });
}

#[test]
fn the_embedded_agent_is_upgraded_by_replacing_its_binary() {
    isolated(|lab| {
        let program = lab.dir().join("opsctl");
        let node = &lab.with("OPSCTL_ADDR", format!("unix://{}/d/agent.sock", lab.dir().display()));
        let install_and_start = || {
            let _ = fs::remove_file(&program);
            Finished::of(lab.command("cp").arg(lab.program()).arg(&program)).exits(0);
            lab.spawn(lab.command(&program).args(["agent", "--data-dir", "d"]), "agent.log")
        };
        let agent = install_and_start();
        node.opsctl(&["doctor", "--wait", "2m"]).exits(0);
        let task = Task::family(lab, "web");
        lab.write("web.nomad.hcl", task.hcl());
        node.opsctl(&["job", "run", "web.nomad.hcl"]).exits(0);
        let run = task.run(1);
        let version = env!("CARGO_PKG_VERSION");
        assert_eq!(before(node, version).advice(), json!([0, "restart-in-place", []]));

        signal(&agent, Signal::Term);
        wait_until("the agent to end", || !is_alive(&agent));
        install_and_start();
        let gate = after(node, &["--target-version", version, "--wait", "2m"]);
        assert_eq!(gate.results(), (0, json!({"web": "same-process"})));
        let baseline = &gate.document["baseline"];
        assert_eq!([&baseline["agent_restarted"], &baseline["rebooted"]], [true, false]);
        assert_eq!(baseline["old_executors"][0]["pid"], run.executor.pid.0);
        assert!(run.is_whole());

        // The new agent can still command the old executor.
        node.opsctl(&["alloc", "restart", "web", "--yes"]).exits(0);
        assert!(task.run(2).is_whole() && run.is_gone());
        assert_eq!(after(node, &[]).results(), (1, json!({"web": "restarted"})));

        let unsteady = std::thread::scope(|scope| {
            let watching = scope.spawn(|| after(node, &["--stable-for", "2m"]));
            eventually("the gate to notice", || {
                node.opsctl(&["alloc", "restart", "web", "--yes"]).exits(0);
                watching.is_finished().then_some(())
            });
            watching.join().unwrap()
        });
        // It is 2 if the observation fell between two runs.
        assert!([2, 6].contains(&unsteady.exit), "{:#}", unsteady.document);
    });
}

#[test]
fn a_gate_refuses_bad_input() {
    alone();
    isolated(|lab| {
        let lab = lab.with("OPSCTL_ADDR", format!("unix://{}/none.sock", lab.dir().display()));
        lab.opsctl(&["doctor", "--target-version", "1.11"]).exits(64).says("three numbers");
        lab.opsctl(&["doctor", "--fail-on", "new"]).exits(64);
        lab.opsctl(&["doctor", "--baseline", "before.json"]).exits(64).says("before.json");
        assert_eq!(before(&lab, "1.11.3").advice(), json!([3, "unknown", ["faults"]]));
        lab.opsctl(&["doctor", "--baseline", "before.json"]).exits(64).says("lists no tasks");
    });
}
