//! The drill: breaks a node at random, and holds `doctor` to the verdict of an independent judge.
//!
//! A round's seed decides its jobs and its faults, but not their timing. See `series` for the
//! variables that choose a longer run or replay one round, and `round` for the rules.

mod artifacts;
pub mod dice;
mod disk;
mod faults;
mod freezer;
mod http;
mod jobs;
mod judge;
mod node;
mod operator;
mod plan;
mod round;
mod series;
mod watch;

use crate::support::repeated_as_root;
use node::Agent;

#[test]
fn on_nomad() {
    repeated_as_root(|host| series::run(Agent::Nomad, host), |lab| round::play(Agent::Nomad, lab));
}

#[test]
fn on_nomad_with_docker() {
    let agent = Agent::Docker;
    repeated_as_root(|host| series::run(agent, host), |lab| round::play(agent, lab));
}

#[test]
fn on_the_embedded_agent() {
    let agent = Agent::Embedded;
    repeated_as_root(|host| series::run(agent, host), |lab| round::play(agent, lab));
}
