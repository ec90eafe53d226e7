//! The agent and its executors die at every step of start, adopt, stop and save.

use std::fs;
use std::path::Path;

use opsctl::model::{Identity, ProcessState, Signal};
use opsctl::os::{self, Pinned};
use serde_json::{Value, json};

use super::harness::{Agent, FAMILY, alive, batch, kill, service, with};
use crate::support::{Lab, eventually, identity_of, is_alive, isolated, skip, wait_until};

/// Single writes so large that the pipe is found nearly full.
const FLOOD: &str = r#"dd if="$HOME/numbers" bs=4M status=none"#;

/// Every crash point in the source, so that a new one cannot go untested.
pub fn points() -> Vec<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut paths = vec![source.join("agent"), source.join("executor"), source.join("supervise")];
    let mut points = Vec::new();
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        let text = fs::read_to_string(&path).unwrap_or_default();
        let name = |rest: &str| rest.split('"').next().unwrap().to_owned();
        points.extend(text.split("crash_point(\"").skip(1).map(name));
    }
    points.sort();
    points.dedup();
    points
}

pub fn with_crash_points(lab: &Lab) -> Lab {
    lab.command("mkdir").args(["-p", "crash"]).status().unwrap();
    lab.with("OPSCTL_CRASH_POINTS", lab.dir().join("crash").display())
}

/// The next process to reach the point dies there.
pub fn arm(lab: &Lab, point: &str) {
    lab.write(&format!("crash/{point}"), "");
}

/// An agent that is started again whenever it is found dead.
struct Phoenix(Agent);

impl Phoenix {
    fn call(&mut self, method: &str, path: &str, body: Value) -> Value {
        eventually("an answer", || {
            self.0.revive();
            let (status, reply) = self.0.try_call(method, path, &body).ok()?;
            assert_eq!(status, 200, "{reply}");
            serde_json::from_str(&reply).ok()
        })
    }

    fn wait_for_runs(&mut self, count: usize) {
        let attended = |run: &Value| {
            serde_json::from_value(run["executor"].clone()).is_ok_and(|it| is_alive(&it))
        };
        wait_until("the runs to settle", || {
            let runs = self.call("GET", "opsctl/runs", Value::Null);
            runs.as_array().is_some_and(|runs| runs.len() == count && runs.iter().all(attended))
        });
    }
}

/// Goes through a run's whole life, arming `point` before each step. Returns how often it struck.
fn life(lab: &Lab, point: &str) -> usize {
    let data = lab.dir().join(point);
    let mut agent = Phoenix(Agent::start_in(lab, data.clone(), &[]));
    let earlier = agent.0.families().len();
    let mut strikes = 0;
    let mut step = |name: &str, act: &mut dyn FnMut()| {
        println!("{point}: {name}");
        arm(lab, point);
        act();
        strikes += usize::from(fs::remove_file(lab.dir().join("crash").join(point)).is_err());
    };

    step("start", &mut || {
        // The next save has to write the whole file.
        if point == "agent-rewriting" {
            fs::remove_file(data.join("state.jsonl")).unwrap();
        }
        agent.call("PUT", "jobs", json!({ "Job": service("web", &format!("{FLOOD}; {FAMILY}")) }));
        agent.wait_for_runs(1);
        wait_until("the output", || agent.0.families().len() > earlier);
    });
    let family = agent.0.family(earlier);
    step("adopt", &mut || {
        kill(&agent.0.executors());
        agent.wait_for_runs(1);
    });
    assert_eq!((alive(&family), identity_of(family[0].pid)), (3, family[0]));
    step("stop", &mut || {
        agent.call("DELETE", "job/web", Value::Null);
        agent.wait_for_runs(0);
    });
    assert_eq!((alive(&family), agent.0.families().len()), (0, earlier + 1));
    step("batch", &mut || {
        agent.call(
            "PUT",
            "jobs",
            json!({ "Job": batch("once", &format!("echo >>$HOME/{point}.done")) }),
        );
        agent.wait_for_runs(0);
    });

    kill(&[agent.0.process]);
    agent.0.revive();
    let agent = agent.0;
    assert_eq!(lab.read(&format!("{point}.done")), "\n", "batch work must run exactly once");
    assert!(agent.statuses("once") == ["complete"] || agent.events("once").contains("unknown"));
    assert_eq!(agent.statuses("web"), ["complete"]);
    let log = agent.stdout(agent.allocations("web")[0]["ID"].as_str().unwrap());
    assert!(log == lab.read("numbers"), "output was lost or doubled");
    assert_eq!((agent.runs().len(), &*lab.read("overlaps")), (0, ""));
    wait_until("the executors to go", || agent.executors().is_empty());
    assert!(!agent.log().contains("cannot be trusted"));
    agent.end(Signal::Term);
    strikes
}

fn every_point(lab: &Lab, of: &str) {
    if !cfg!(debug_assertions) {
        return skip("agent::crashes", "release builds have no crash points");
    }
    let lab = with_crash_points(lab);
    let points: Vec<_> = points().into_iter().filter(|point| point.starts_with(of)).collect();
    assert!(points.len() > 5);
    lab.write("numbers", (1..=500_000).map(|number| format!("{number}\n")).collect::<String>());
    for point in points {
        assert!(life(&lab, &point) > 0, "{point} was never reached");
    }
}

#[test]
fn the_promises_hold_wherever_the_agent_dies() {
    isolated(|lab| every_point(lab, "agent-"));
}

#[test]
fn the_promises_hold_wherever_an_executor_dies() {
    isolated(|lab| every_point(lab, "executor-"));
}

#[test]
fn a_child_that_a_slow_executor_has_not_announced_is_not_taken_for_the_command() {
    if !cfg!(debug_assertions) {
        return skip("agent::crashes", "release builds have no crash points");
    }
    isolated(|lab| {
        let agent = Agent::start(&with_crash_points(lab));
        let point = lab.write("crash/executor-forked", "freeze");
        agent.run(&batch("once", "echo >>$HOME/done"));
        agent.wait_finished("once");
        assert!(!point.exists(), "the executor did not freeze");
        assert_eq!((agent.statuses("once"), &*lab.read("done")), (vec!["complete".into()], "\n"));
    });
}

#[test]
fn work_that_a_new_agent_finds_starting_runs_once_even_if_it_deletes_its_folder() {
    if !cfg!(debug_assertions) {
        return skip("agent::crashes", "release builds have no crash points");
    }
    isolated(|lab| {
        let mut agent = Agent::start(&with_crash_points(lab));
        let point = lab.write("crash/executor-forked", "freeze");
        let folder = "$HOME/data/runs/$NOMAD_ALLOC_ID/t/$OPSCTL_RUN_ID";
        let once = batch("once", &format!("echo >>$HOME/done; exec rm -r {folder}"));
        agent.run(&with(once, "RestartPolicy/Attempts", 0));
        let is_running = |it: &Identity| {
            os::process(it.pid).unwrap().is_some_and(|it| it.state != ProcessState::Stopped)
        };
        // On a slow host the agent may have replaced the executor by then.
        let frozen = eventually("the executor to freeze", || {
            let executors = (!point.exists()).then(|| agent.executors())?;
            let frozen: Vec<_> = executors.into_iter().filter(|it| !is_running(it)).collect();
            (!frozen.is_empty() || lab.dir().join("done").exists()).then_some(frozen)
        });
        agent.restart();
        for executor in frozen.iter().filter_map(|it| Pinned::open(it).unwrap()) {
            executor.signal(Signal::Cont).unwrap();
        }
        agent.wait_finished("once");
        assert_eq!(lab.read("done"), "\n");
    });
}
