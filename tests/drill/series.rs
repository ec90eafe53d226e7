//! Plays many rounds, several at a time and each on a sealed host of its own, and sums them up.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `OPSCTL_DRILL_ROUNDS` | How many rounds to play on each agent |
//! | `OPSCTL_DRILL_SEED` | The first round's seed; the others follow it |
//! | `OPSCTL_DRILL_LANES` | How many rounds to play at a time. They mostly wait |
//! | `OPSCTL_DRILL_WATCH` | If set, `watch --heal-all` runs through each round |
//! | `OPSCTL_DRILL_PROGRAM` | Another opsctl program to try, by its absolute path |
//!
//! Unless the environment chooses one Nomad, even seeds get the older and odd ones the newer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use serde_json::Value;

use super::node::Agent;
use crate::support::{SealedHost, engine_variables, nomad_variables, skip_unless_ci};

pub const PROGRAM: &str = "OPSCTL_DRILL_PROGRAM";
const SEED: &str = "OPSCTL_DRILL_SEED";
const ROUNDS: &str = "OPSCTL_DRILL_ROUNDS";
/// Begins the line in which a round gives its result.
pub const RESULT: &str = "result: ";

/// Quick rounds: harmless events, a stopped worker, a killed executor and deleted logs. Choose them
/// again when `plan` changes.
const SHORT_FORM: [u64; 4] = [11, 12, 50, 65];

/// The seed of the round that this process plays, or the first of a series.
pub fn seed() -> u64 {
    number(SEED, 1)
}

fn seeds(agent: Agent) -> Vec<u64> {
    match env::var_os(SEED).or(env::var_os(ROUNDS)) {
        Some(_) => (seed()..seed() + number(ROUNDS, 1)).collect(),
        None if agent == Agent::Docker => SHORT_FORM[..2].into(),
        None => SHORT_FORM.into(),
    }
}

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

/// Where a round's story and snapshot are kept, without an extension.
pub fn evidence(agent: Agent, seed: u64) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("drill");
    fs::create_dir_all(&folder).unwrap();
    folder.join(format!("{agent:?}-{seed}").to_lowercase())
}

#[derive(Default)]
struct Summary {
    tally: BTreeMap<String, u64>,
    /// The seeds of the rounds that broke each rule.
    breaches: BTreeMap<String, Vec<u64>>,
}

pub fn run(agent: Agent, host: &SealedHost) {
    let variables = match agent {
        Agent::Nomad => Some(nomad_variables()),
        Agent::Docker => Some(engine_variables("docker")),
        Agent::Embedded => None,
    };
    let programs = match variables {
        None => vec![Vec::new()],
        Some(Ok(programs)) => programs,
        Some(Err(reason)) => return skip_unless_ci(host.test, &reason),
    };
    let waiting = Mutex::new(seeds(agent).into_iter());
    let next_seed = || waiting.lock().unwrap().next();
    let summary = Mutex::new(Summary::default());
    let lane = || {
        while let Some(seed) = next_seed() {
            let mut variables = programs[seed as usize % programs.len()].clone();
            variables.push((SEED, seed.to_string().into()));
            let story = format!("{variables:?}{}", host.run(&variables));
            summary.lock().unwrap().add(agent, seed, &story);
        }
    };
    thread::scope(|scope| {
        (0..number("OPSCTL_DRILL_LANES", 4)).for_each(|_| drop(scope.spawn(lane)))
    });

    let Summary { tally, breaches } = summary.into_inner().unwrap();
    println!("{agent:?}: {} rounds from seed {}", seeds(agent).len(), seeds(agent)[0]);
    tally.iter().for_each(|(what, count)| println!("{count:6} {what}"));
    assert!(breaches.is_empty(), "replay one with {SEED}=N: {breaches:?}");
}

impl Summary {
    fn add(&mut self, agent: Agent, seed: u64, story: &str) {
        let file = evidence(agent, seed).with_extension("txt");
        fs::write(&file, story).unwrap();
        let result = story.lines().find_map(|line| line.strip_prefix(RESULT));
        let result: Option<Value> = result.map(|json| serde_json::from_str(json).unwrap());
        for (what, count) in result.iter().flat_map(|it| it["tally"].as_object().unwrap()) {
            *self.tally.entry(what.clone()).or_default() += count.as_u64().unwrap();
        }
        let breach = result.as_ref().map_or(Some("the drill failed"), |it| it["breach"].as_str());
        if let Some(rule) = breach {
            println!("FAILED {agent:?} seed {seed}: {rule} ({})\n{story}", file.display());
            self.breaches.entry(rule.to_owned()).or_default().push(seed);
        }
    }
}
