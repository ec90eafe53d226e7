//! `adopt`, `release`, `reap` and `drain` on the embedded agent.

use opsctl::model::Identity;

use super::agent::Agent;
use super::lab::{Lab, alive, finding, kill, pids_in, pids_of};
use super::task;
use super::wait::eventually;

const ORPHANED: [&str; 2] = ["orphan", "dead-executor"];

pub fn a_held_run_is_adopted_released_and_reaped(lab: &Lab) {
    let agent = Agent::start(lab);
    agent.run(&agent.family("hold"));
    let family = lab.family(0);
    let main = family[0].pid.to_string();
    kill(&[agent.only_run().executor.unwrap()]);
    assert_eq!(pids_in(&finding(&lab.diagnosed(&ORPHANED), "orphan")["pids"]), pids_of(&family));
    lab.opsctl(&["explain", "--pid", &family[2].pid.to_string()]).says("job object");

    lab.opsctl(&["adopt", "--pid", &main, "--yes"]).exits(0);
    assert_eq!((agent.only_run().main, alive(&family)), (Some(family[0]), 3));
    lab.assert_healthy();

    lab.opsctl(&["release", "--pid", &main, "--yes"]).exits(0);
    assert_eq!(alive(&family), 3);
    lab.opsctl(&["reap", "--pid", &main, "--yes"]).exits(0);
    assert_eq!((alive(&family), lab.asked()), (0, vec![family[0]]));
    lab.family(1);
    assert_eq!(lab.read("overlaps"), "");
}

pub fn a_stranger_is_adopted_released_and_drained(lab: &Lab) {
    let agent = Agent::start(lab);
    lab.spawn(lab.command(task::program()).args(["task", "polite"]), "stranger.log");
    let stranger: Identity = eventually("it to start", || lab.read("started").trim().parse().ok());
    let pid = stranger.pid.to_string();

    lab.opsctl(&["adopt", "--pid", &pid, "--yes"]).exits(0);
    lab.assert_healthy();
    lab.opsctl(&["release", "--pid", &pid, "--yes"]).exits(0);
    assert_eq!((alive(&[stranger]), lab.asked()), (1, vec![]));

    lab.opsctl(&["adopt", "--pid", &pid, "--yes"]).exits(0);
    agent.run(&agent.family("adopt"));
    let family = lab.family(0);
    lab.opsctl(&["drain", "--yes"]).exits(0);
    assert_eq!((alive(&[stranger]), alive(&family)), (0, 0));
    assert!(lab.asked().contains(&stranger));
}
