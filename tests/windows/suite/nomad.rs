//! The dead-executor incident, with stand-ins: no Windows build of Nomad is to be had for the tests.

use std::process::Stdio;

use opsctl::model::Identity;
use serde_json::json;

use super::lab::{Lab, alive, finding, kill, opsctl, pids_in, pids_of};
use super::wait::{eventually, wait_until};
use super::{stand_in, task};

const INCIDENT: [&str; 3] = ["duplicate", "orphan", "dead-executor"];

struct Nomad<'a> {
    lab: &'a Lab,
    process: Identity,
    alloc: String,
    /// Its first task, which is up by the time that this exists.
    first: [Identity; 3],
}

impl<'a> Nomad<'a> {
    /// Its task is a family, behind the `wrapper`.
    fn start(lab: &'a Lab, wrapper: &[&str], variables: &[(&str, &str)]) -> Self {
        let (program, alloc) = (task::program(), uuid::Uuid::new_v4().to_string());
        let words = [wrapper, &[program.to_str().unwrap(), "task", "family"]].concat();
        let mut command = lab.command(&program);
        command.arg("agent").env(stand_in::COMMAND, json!(words).to_string());
        command.env(stand_in::ALLOC, &alloc).envs(variables.iter().copied());
        let process = lab.spawn(&mut command, "nomad.log");
        let nomad = Self { lab, process, alloc, first: lab.family(0) };
        wait_until("a healthy node", || lab.opsctl(&["doctor"]).code == Some(0));
        nomad
    }

    fn executors(&self) -> Vec<Identity> {
        self.lab.read("executors").lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Gives the family that replaces the first.
    fn kill_executor(&self) -> [Identity; 3] {
        kill(&self.executors());
        self.lab.family(1)
    }
}

impl Drop for Nomad<'_> {
    fn drop(&mut self) {
        kill(&[self.process]);
        kill(&[&self.executors(), self.lab.families().as_flattened()].concat());
    }
}

/// The newest run's detached process could be either run's, as on Linux where the logs do not tell.
fn with_ambiguous(codes: &[&'static str]) -> Vec<&'static str> {
    [codes, &["ambiguous"]].concat()
}

fn is_wine() -> bool {
    std::path::Path::new(r"C:\windows\system32\winecfg.exe").exists()
}

pub fn an_orphan_is_reaped_and_its_replacement_kept(lab: &Lab) {
    let nomad = Nomad::start(lab, &[], &[]);
    let (old, new) = (nomad.first, nomad.kill_executor());
    let document = lab.diagnosed(&with_ambiguous(&INCIDENT));
    assert_eq!(pids_in(&finding(&document, "orphan")["pids"]), pids_of(&old));
    assert_eq!(finding(&document, "orphan")["job"], "shop");
    let dead = nomad.executors()[0].pid;
    lab.opsctl(&["doctor"]).exits(2).says(&format!("pid {dead}, has ended"));
    lab.opsctl(&["explain", "--pid", &old[0].pid.to_string()]).says("in the agent's logon");

    let status = lab.opsctl(&["alloc", "status", "shop", "--json"]).exits(0).json();
    let shown = &status["allocations"][0]["tasks"][0];
    assert_eq!([&shown["pid"], &shown["executor_pid"]], [new[0].pid.0, nomad.executors()[1].pid.0]);

    // A snapshot is diagnosed the same wherever it is read.
    lab.opsctl(&["doctor", "--save", "saved.json"]).exits(2);
    let replayed = lab.opsctl(&["doctor", "--from", "saved.json", "--json"]).json();
    assert_eq!(finding(&replayed, "orphan")["id"], finding(&document, "orphan")["id"]);

    for healthy in &new[..2] {
        lab.opsctl(&["reap", "--pid", &healthy.pid.to_string(), "--yes", "--force"]).exits(4);
    }
    let reaped = lab.opsctl(&["reap", "--all", "--yes", "--json"]).exits(0).json();
    assert_eq!(pids_in(&reaped["plan"]["processes"]), pids_of(&old));
    assert_eq!((alive(&old), alive(&new)), (0, 3));
    assert!(!reaped.to_string().contains("could not be asked"), "{reaped}");
    // Wine has no Ctrl-Break, and a process group of its own shields the task from Ctrl-C.
    assert!(lab.asked() == [old[0]] || is_wine());
    lab.assert_healthy();
}

/// On Windows Nomad ends a task's main process and no other.
pub fn what_a_killed_wrapper_leaves_is_an_orphan(lab: &Lab) {
    let nomad = Nomad::start(lab, &[], &[]);
    kill(&nomad.first[..1]);
    let new = lab.family(1);
    let orphaned = || {
        let document = lab.opsctl(&["doctor", "--json"]).json();
        let findings = document["findings"].as_array()?.iter().filter(|it| it["code"] == "orphan");
        let pids: Vec<_> = findings.flat_map(|it| pids_in(&it["pids"])).collect();
        (!pids.is_empty()).then(|| pids_in(&json!(pids)))
    };
    assert_eq!(eventually("an orphan", orphaned), pids_of(&nomad.first[1..]));
    lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
    assert_eq!((alive(&nomad.first), alive(&new)), (0, 3));
}

pub fn copied_variables_make_no_victim(lab: &Lab) {
    // One has a live parent. The other has none, but its allocation is none that the agent lists.
    let nomad = Nomad::start(lab, &[], &[]);
    let decoy = |role, alloc: &str| {
        let mut command = lab.command(task::program());
        command.args(["task", role]).envs(stand_in::variables(&lab.data(), alloc));
        command
    };
    let attended = lab.spawn(&mut decoy("stubborn", &nomad.alloc), "decoy.log");
    let launcher =
        lab.spawn(decoy("launch", &uuid::Uuid::new_v4().to_string()).stderr(Stdio::null()), "lone");
    let lone: Identity = eventually("the decoy", || lab.read("lone").trim().parse().ok());
    wait_until("its parent to end", || alive(&[launcher]) == 0);

    // It is no victim, and the node is not cleared either.
    lab.opsctl(&["doctor"]).exits(3).says(&format!("pid {}", lone.pid)).says("does not prove it");
    let new = nomad.kill_executor();
    lab.diagnosed(&with_ambiguous(&INCIDENT));
    for decoy in [attended, lone] {
        lab.opsctl(&["reap", "--pid", &decoy.pid.to_string(), "--yes", "--force"]).exits(4);
    }
    lab.opsctl(&["reap", "--all", "--yes"]);
    assert_eq!((alive(&nomad.first), alive(&new), alive(&[attended, lone])), (0, 3, 2));
    kill(&[attended, lone]);
}

pub fn a_request_to_stop_reaches_nobody_else_on_the_console(lab: &Lab) {
    let nomad = Nomad::start(lab, &[], &[(stand_in::ONE_CONSOLE, "1")]);
    let new = nomad.kill_executor();
    lab.diagnosed(&with_ambiguous(&INCIDENT));
    lab.opsctl(&["reap", "--all", "--yes"]).exits(0).says("no console to itself");
    assert_eq!((alive(&nomad.first), lab.asked()), (0, vec![]));
    assert_eq!((alive(&new), alive(&[nomad.process, nomad.executors()[1]])), (3, 2));
}

pub fn a_guarded_task_ends_with_its_executor(lab: &Lab) {
    let guard = opsctl();
    let nomad =
        Nomad::start(lab, &[guard.to_str().unwrap(), "guard", "--kill-timeout=1s", "--"], &[]);
    let second = nomad.kill_executor();
    assert_eq!((alive(&nomad.first), &*lab.read("overlaps")), (0, ""));
    lab.diagnosed(&[]);

    // Nor does the guard's own death leave anything.
    let its_guard = opsctl::os::process(second[0].pid).unwrap().unwrap().parent;
    kill(&[super::lab::identity_of(its_guard)]);
    lab.family(2);
    assert_eq!((alive(&second), &*lab.read("overlaps")), (0, ""));

    let mut alone = lab.command(opsctl());
    alone.args(["guard", "--"]).arg(task::program()).args(["task", "report"]).env("EXIT", "7");
    assert_eq!(alone.output().unwrap().status.code(), Some(7));
    lab.opsctl(&["guard", "--", "no-such-program"]).exits(127);
}
