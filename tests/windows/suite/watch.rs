//! `watch`, `history` and the bundle on the embedded agent.

use serde_json::Value;

use super::agent::Agent;
use super::lab::{Lab, alive, kill, opsctl};
use super::wait::{eventually, wait_until};

#[track_caller]
fn event(lab: &Lab, kind: &str, text: &str) -> Value {
    eventually(&format!("an event {kind} with {text}"), || {
        let history = lab.opsctl(&["history", "--json"]).exits(0).json();
        let mut events = history["events"].as_array()?.iter();
        events.find(|it| it["kind"] == kind && it.to_string().contains(text)).cloned()
    })
}

pub fn a_death_is_recorded_notified_and_healed(lab: &Lab) {
    let agent = Agent::start(lab);
    agent.run(&agent.family("restart"));
    let (family, executor) = (lab.family(0), agent.only_run().executor.unwrap());
    let flags = ["watch", "--heal-all", "--notify", "more >>notices"];
    let watch = lab.spawn(lab.command(opsctl()).args(flags), "watch.log");
    event(lab, "watch-started", "heals every job");
    lab.opsctl(&["watch"]).exits(4).says("another watch");

    kill(&[executor]);
    assert_eq!(event(lab, "executor-died", "family")["cause"], "exit code 137");
    event(lab, "repair", "; done");
    assert_eq!(alive(&family), 0);
    wait_until("both notices", || lab.read("notices").contains("\"cleared\""));
    kill(&[watch]);
    event(lab, "gap", "");
    lab.opsctl(&["doctor", "--bundle", "b.tar.gz"]).exits(0);
    lab.opsctl(&["doctor", "--from", "b.tar.gz"]).exits(0);
}
