use std::io::Read;
use std::net::TcpStream;

use opsctl::model::{Identity, Pid, Signal};
use serde_json::Value;

use super::{Node, on_loss};
use crate::agent::harness::{Agent, service};
use crate::support::{
    Lab, Nomad, Task, eventually, free_port, identity_of, is_alive, isolated, isolated_as_root,
    signal, wait_until, with_nomad, with_nomad_as_root,
};

pub fn served_by(port: u16) -> Pid {
    let mut greeting = String::new();
    TcpStream::connect(("127.0.0.1", port)).unwrap().read_to_string(&mut greeting).unwrap();
    greeting.parse().unwrap()
}

/// The running allocation of the job that `adopt` has registered, once it has a stand-in.
fn adoption(lab: &Lab) -> Value {
    eventually("the adoption's allocation", || {
        let status = lab.opsctl(&["alloc", "status", "--status=running", "--json"]).json();
        let is_it = |it: &&Value| {
            it["job"].as_str().unwrap().starts_with("opsctl-adopted-")
                && it["tasks"][0]["pid"].is_u64()
        };
        status["allocations"].as_array().unwrap().iter().find(is_it).cloned()
    })
}

fn process(task: &Value, key: &str) -> Identity {
    identity_of(serde_json::from_value(task[key].clone()).unwrap())
}

/// Waits until the log has grown by a line of `writer`'s.
fn wait_for_output(writer: Pid, log: impl Fn() -> String) {
    let lines = || log().matches(&format!(" of {writer}\n")).count();
    let before = lines();
    wait_until("more output", || lines() > before);
}

#[test]
fn on_nomad_an_adopted_listener_outlives_its_job_its_stand_in_and_its_release() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, port) = (&nomad.client.lab, free_port());
        let task = Task::listener(lab, "db", port);
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let pid = old.main().to_string();
        let id = eventually("the orphan", || {
            Some(node.doctor()).filter(|it| it.codes().contains(&"orphan"))
        })
        .id("orphan")
        .to_owned();

        node.opsctl(&["adopt", &id, "--yes"])
            .exits(0)
            .says("Nomad keeps running its own copy")
            .says("job stop");
        for rerun in [&["adopt", &id][..], &["adopt", "--pid", &pid], &["reap", "--all", "--force"]]
        {
            assert_eq!(
                node.opsctl(&[rerun, &["--yes", "--json"]].concat()).exits(0).json()["changed"],
                false
            );
        }
        let job = adoption(node)["job"].as_str().unwrap().to_owned();
        nomad.server.cli(&["status"]).says(&job);

        nomad.purge_and_collect("db");
        let log = || node.opsctl(&["alloc", "logs", &job]).stdout;
        wait_for_output(old.main(), log);
        assert_eq!(served_by(port), old.main());
        node.assert_healthy();

        for lost in ["pid", "executor_pid"] {
            let before = adoption(node)["tasks"][0].clone();
            signal(&process(&before, lost), Signal::Kill);
            node.opsctl(&["reap", "--all", "--yes", "--force"]);
            wait_until("a new stand-in", || adoption(node)["tasks"][0]["pid"] != before["pid"]);
            wait_for_output(old.main(), log);
        }
        node.diagnosed(&[]);

        node.opsctl(&["release", "--pid", &pid, "--yes"]).exits(0);
        nomad.server.cli(&["job", "status", &job]).exits(1);
        wait_for_output(old.main(), || {
            lab.read(&format!("client/alloc/.opsctl-adopted/{job}.stdout"))
        });
        assert_eq!(served_by(port), old.main());

        // It can be adopted again, and then a drain ends it.
        node.opsctl(&["adopt", "--pid", &pid, "--yes"]).exits(0);
        node.opsctl(&["drain", "--yes"]).exits(0);
        assert!(old.is_gone());
    });
}

#[test]
fn on_nomad_adoption_takes_no_line_of_the_replacements_and_keeps_the_whole_tree() {
    // Without cgroups, Nomad's own driver loses the daemon.
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let script = r#"setsid sleep 100000 & echo $$ $! >>"$1"
            exec perl -e '$| = 1; while (++$n) { print "line $n of $$\n"; select(undef, undef, undef, 0.02) }'"#;
        let task = Task::of(lab, "web", script);
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let new = task.run(2);
        node.opsctl(&["adopt", "web", "--yes"]).exits(0);
        node.opsctl(&["adopt", "web", "--yes"]).exits(0).says("dealt with already");
        let doctor = node.diagnosed(&["duplicate"]);
        assert_eq!((doctor.exit, doctor.pids("duplicate").len()), (1, 3));
        node.opsctl(&["reap", doctor.id("duplicate"), "--yes"]).exits(4);
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_whole() && new.is_whole());

        let numbers = || {
            let log = node.opsctl(&["alloc", "logs", "web"]).stdout;
            let own = log.lines().filter_map(|line| {
                line.strip_prefix("line ")?.strip_suffix(&format!(" of {}", new.main()))
            });
            own.map(|number| number.parse().unwrap()).collect::<Vec<usize>>()
        };
        let enough = numbers().len() + 100;
        let logged = eventually("more lines", || Some(numbers()).filter(|it| it.len() > enough));
        assert!(logged.iter().copied().eq(1..=logged.len()), "{logged:?}");

        node.opsctl(&doctor.next("duplicate")).exits(0);
        assert!(old.is_whole() && new.is_gone());
        node.assert_healthy();
        nomad.purge_and_collect("web");
        assert!(old.is_whole());
        let job = adoption(node)["job"].as_str().unwrap().to_owned();
        nomad.server.cli(&["job", "stop", "-detach", &job]).exits(0);
        wait_until("Nomad's stop to end the tree", || old.is_gone());
    });
}

#[test]
fn nothing_is_adopted_on_an_ineligible_node() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let process = lab.spawn(lab.command("sleep").arg("100000"), "sleep.log");
        nomad.client.cli(&["node", "eligibility", "-self", "-disable"]).exits(0);
        nomad
            .opsctl(&["adopt", "--pid", &process.pid.to_string(), "--yes"])
            .exits(4)
            .says("ineligible");
        // It was no drain that made it so.
        assert_eq!(
            nomad.opsctl(&["drain", "--undo", "--yes", "--json"]).exits(0).json()["changed"],
            false
        );
    });
}

#[test]
fn the_embedded_agent_takes_an_orphan_back_and_lets_it_go() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let (lab, task) = (&node.lab, on_loss(Task::family(lab, "web"), "restart"));
        let old = node.run(&task);
        old.kill_executor();
        let rival = task.run(2);
        let doctor = lab.diagnosed(&["duplicate", "orphan", "dead-executor"]);
        lab.opsctl(&["adopt", doctor.id("orphan"), "--yes"]).exits(4).says("--replace");
        lab.opsctl(&["adopt", doctor.id("orphan"), "--replace", "--yes"]).exits(0);
        assert!(old.is_whole() && rival.is_gone());
        lab.assert_healthy();

        let pid = old.main().to_string();
        lab.opsctl(&["release", "--pid", &pid, "--yes"]).exits(0);
        assert_eq!(lab.doctor().pids("orphan"), old.pids());
        assert_eq!(
            lab.opsctl(&["release", "--pid", &pid, "--yes", "--json"]).exits(0).json()["changed"],
            false
        );
        lab.opsctl(&["adopt", "--pid", &pid, "--yes"]).exits(0);
        lab.opsctl(&["job", "stop", "web", "--yes"]).exits(0);
        assert!(old.is_gone() && task.starts() == 2);
    });
}

#[test]
fn any_process_can_be_adopted_under_its_own_user_and_restarts_only_as_told() {
    isolated_as_root(|lab| {
        // From a place that the other user can reach.
        let user = lab.unprivileged();
        let node = Node::embedded(lab);
        let adopt = |words: &[&str]| {
            let mut command = node.lab.command(user.program());
            crate::support::Finished::of(command.args(["adopt", "--yes", "--pid"]).args(words))
        };
        let forged = r#"exec -a "touch forged" sleep 100000"#;
        let [once, again] =
            [0, 1].map(|_| user.spawn(user.command("bash").args(["-c", forged]), "log"));
        adopt(&[&once.pid.to_string()]).exits(0);
        let record = format!("id -un >{}/restarted; exec sleep 100000", user.dir().display());
        adopt(&[&again.pid.to_string(), "--", "/bin/sh", "-c", &record]).exits(0);
        node.lab.assert_healthy();
        for off_limits in [1, std::process::id()] {
            adopt(&[&off_limits.to_string()]).exits(4);
        }

        assert!(is_alive(&once) && is_alive(&again));
        signal(&once, Signal::Kill);
        signal(&again, Signal::Kill);
        wait_until("the operator's command", || user.read("restarted") == "nobody\n");
        wait_until("the other job to end", || {
            node.lab
                .opsctl(&["alloc", "status", "--status=failed"])
                .stdout
                .contains("opsctl-adopted")
        });
        assert_eq!(node.lab.diagnosed(&["down"]).codes(), ["down"]);
    });
}

#[test]
fn the_launcher_is_the_agents_and_cannot_be_adopted() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", "exec sleep 1000"));
        let executor = agent.only_run().executor.unwrap();
        let launcher = opsctl::os::process(executor.pid).unwrap().unwrap().parent.to_string();
        // With no run below it, nothing else speaks against it. Every later run would end with it.
        agent.stop("web");
        agent.lab.opsctl(&["adopt", "--pid", &launcher, "--yes"]).exits(4).says("a helper");
        agent.lab.opsctl(&["explain", "--pid", &launcher]).says("starts the agent's executors");
    });
}
