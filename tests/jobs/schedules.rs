//! Periodic jobs on the embedded agent, by the real clock.

use std::collections::BTreeSet;

use super::{job_file, opsctl};
use crate::agent::harness::Agent;
use crate::support::{isolated, wait_until};

fn every_second(agent: &Agent, script: &str, more: &str) {
    let periodic = format!("periodic {{\ncron = \"* * * * * * *\"\n{more}\n}}\ngroup ");
    agent
        .lab
        .write("tick.hcl", job_file("tick", "batch", script, "", "").replace("group ", &periodic));
    opsctl(&agent.lab, "job run tick.hcl").exits(0);
}

#[test]
fn no_due_time_runs_twice_however_often_the_agent_is_killed() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        every_second(&agent, "echo $NOMAD_JOB_ID >>$HOME/ticks", "");
        for count in 1..5 {
            wait_until("a launch", || lab.read("ticks").lines().count() >= count);
            agent.restart();
        }
        let ticks = lab.read("ticks");
        assert!(ticks.starts_with("tick/periodic-"), "{ticks}");
        assert_eq!(ticks.lines().collect::<BTreeSet<_>>().len(), ticks.lines().count(), "{ticks}");
    });
}

#[test]
fn a_launch_is_skipped_while_the_last_one_runs_if_overlap_is_prohibited() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = "flock -n $HOME/lock sleep 2.5 || touch $HOME/overlap; echo >>$HOME/ticks";
        every_second(&agent, script, "prohibit_overlap = true");
        wait_until("two launches", || lab.read("ticks").lines().count() >= 2);
        assert!(!lab.dir().join("overlap").exists());
    });
}
