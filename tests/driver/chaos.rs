//! Kills and freezes the agent, the plugin, executors and tasks at random, and judges the result from
//! outside.
//!
//! `OPSCTL_CHAOS_FAULTS` and `OPSCTL_CHAOS_SEED` choose a longer or another run.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use opsctl::model::{Identity, Signal};
use opsctl::os::Pinned;
use serde_json::{Value, json};

use super::harness::{Node, events_of, processes};
use crate::agent::crashes::{arm, with_crash_points};
use crate::agent::harness::{batch, service, with};
use crate::support::{wait_until, with_nomad};

const COUNT: usize = 4;

/// Every process of a run holds its slot's lock. A line is witnessed once it has been written.
const WORKER: &str = r#"
    exec 9>>"$HOME/lock-$NOMAD_ALLOC_INDEX"; flock -n 9; [ $? = 1 ] && echo $OPSCTL_RUN_ID >>"$HOME/overlaps"
    ln -f "$NOMAD_ALLOC_DIR/logs/t.stdout.0" "$HOME/logs/$NOMAD_ALLOC_ID"
    echo $NOMAD_ALLOC_ID $OPSCTL_RUN_ID >>"$HOME/runs"
    sleep 1000 &
    (setsid env -i /bin/sleep 1000 >/dev/null 2>&1 &)
    n=0
    while n=$((n + 1)); do
        echo $OPSCTL_RUN_ID $n || exit; echo $OPSCTL_RUN_ID $n >>"$HOME/witness"; sleep 0.1
    done"#;

const POINTS: [&str; 10] = [
    "agent-prepared",
    "agent-spawned",
    "agent-ordered",
    "driver-started",
    "driver-stopping",
    "driver-exited",
    "driver-destroying",
    "executor-locked",
    "executor-signalled",
    "executor-emptied",
];

struct Chaos {
    node: Node,
    random: u64,
    faults: BTreeMap<&'static str, usize>,
    batches: Vec<String>,
    version: usize,
}

impl Chaos {
    fn below(&mut self, bound: usize) -> usize {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) as usize % bound
    }

    fn signal_one(&mut self, candidates: &[Identity], signal: Signal) -> bool {
        let chosen = candidates.get(self.below(candidates.len().max(1)));
        chosen.and_then(|it| Pinned::open(it).unwrap()).is_some_and(|it| it.signal(signal).is_ok())
    }

    /// A new version replaces every allocation. Nomad reschedules one whose start fails twice.
    fn deploy(&mut self) {
        self.version += 1;
        let job =
            with(service("web", WORKER), "Tasks/0/Env", json!({ "V": self.version.to_string() }));
        let again =
            json!({ "Unlimited": true, "Delay": 5_000_000_000u64, "DelayFunction": "constant" });
        self.node.run(&with(with(job, "Count", COUNT), "ReschedulePolicy", again));
    }

    fn step(&mut self) {
        let workers =
            || processes(|it| it.group == it.pid() && it.command_line().contains("$HOME/witness"));
        let (name, has_struck) = match self.below(100) {
            0..30 => ("executor killed", self.signal_one(&self.node.executors(), Signal::Kill)),
            30..33 => ("executor frozen", self.signal_one(&self.node.executors(), Signal::Stop)),
            33..50 => ("task killed", self.signal_one(&workers(), Signal::Kill)),
            50..70 => {
                ("plugin killed", self.signal_one(self.node.try_plugin().as_slice(), Signal::Kill))
            }
            70..74 => {
                let launchers =
                    processes(|it| it.command.get(1).is_some_and(|word| word == "launcher"));
                ("launcher killed", self.signal_one(&launchers, Signal::Kill))
            }
            74..86 => {
                let point = POINTS[self.below(POINTS.len())];
                let is_new =
                    fs::read_dir(self.node.lab.dir().join("crash")).unwrap().next().is_none();
                if is_new {
                    arm(&self.node.lab, point);
                }
                ("crash point armed", is_new)
            }
            86..90 => {
                self.node.restart_agent(|| {});
                ("agent killed", true)
            }
            90..93 => {
                self.node.kill_all_three();
                self.node.nomad.client.resume();
                ("all three killed", true)
            }
            93..95 => return self.deploy(),
            _ => {
                let name = format!("work-{}", self.batches.len());
                self.node.run(&batch(&name, r#"echo $NOMAD_JOB_ID >>"$HOME/work"; sleep 0.3"#));
                return self.batches.push(name);
            }
        };
        *self.faults.entry(name).or_default() += usize::from(has_struck);
        // This paces the faults, and waits for nothing.
        sleep(Duration::from_millis(self.below(300) as u64));
    }
}

/// For each run, the numbers of its lines.
fn by_run(text: &str) -> BTreeMap<&str, Vec<u64>> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for (run, number) in text.lines().map(|line| line.split_once(' ').unwrap()) {
        runs.entry(run).or_default().push(number.parse().unwrap());
    }
    runs
}

/// Returns how many have failed. Nomad fails a task whose start meets two deaths of the plugin, and
/// the driver fails one whose exit nobody has seen.
fn judge_batches(Chaos { node, batches, .. }: &Chaos) -> usize {
    let has_failed = |name: &&String| {
        let allocation = node.finished(name);
        // If the plugin is dead when an allocation arrives, Nomad fails it, and later calls it complete.
        let is_refusal = |line: &str| {
            line.contains("error adding alloc") && line.contains(allocation["ID"].as_str().unwrap())
        };
        let has_failed = allocation["ClientStatus"] == "failed"
            || node.lab.read("client.log").lines().any(is_refusal);
        let runs = node.lab.read("work").lines().filter(|it| it == *name).count();
        let story = |it: &Value| format!("{}: {}", it["ClientStatus"], events_of(it));
        assert!(
            runs == 1 || has_failed && runs == 0,
            "{name} ran {runs} times: {:#?}",
            node.allocations(name).iter().map(story).collect::<Vec<_>>()
        );
        has_failed
    };
    batches.iter().filter(has_failed).count()
}

/// The last run of each allocation that Nomad has given up, because the plugin died twice in a row.
/// Nomad then kills the task's cgroup, perhaps while nobody is alive to copy its last lines.
fn abandoned_runs(node: &Node) -> Vec<String> {
    let (log, runs) = (node.lab.read("client.log"), node.lab.read("runs"));
    let failures =
        ["error recovering task", "running driver failed", "failed to initialize driver"];
    let failed: Vec<_> =
        log.lines().filter(|line| failures.iter().any(|it| line.contains(it))).collect();
    let last_runs: BTreeMap<_, _> = runs.lines().filter_map(|line| line.split_once(' ')).collect();
    let abandoned =
        last_runs.into_iter().filter(|(alloc, _)| failed.iter().any(|it| it.contains(alloc)));
    abandoned.map(|(_, run)| run.to_owned()).collect()
}

#[test]
fn random_faults_cause_no_overlap_leak_or_lost_line() {
    with_nomad(|lab| {
        let setting =
            |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
        let (faults, seed) = (setting("OPSCTL_CHAOS_FAULTS", 40), setting("OPSCTL_CHAOS_SEED", 1));
        fs::create_dir(lab.dir().join("logs")).unwrap();
        // Nomad can collect an allocation before it has reported its end, and then never does.
        lab.write("client.d/gc.hcl", "client {\n gc_max_allocs = 10000\n}\n");
        let node = Node::start(&with_crash_points(lab));
        let mut chaos =
            Chaos { node, random: seed, faults: BTreeMap::new(), batches: Vec::new(), version: 0 };
        chaos.deploy();
        chaos.node.nomad.client.wait_until_running(COUNT);
        while chaos.faults.values().sum::<usize>() < faults as usize {
            chaos.step();
        }

        fs::remove_dir_all(lab.dir().join("crash")).unwrap();
        let (failed, node) = (judge_batches(&chaos), &chaos.node);
        node.nomad.client.wait_until_running(COUNT);
        node.stop("web");
        let is_tasks = |line: &str| line.contains("$HOME/") || line.ends_with("sleep 1000");
        wait_until("every process to end", || {
            node.executors().is_empty() && processes(|it| is_tasks(&it.command_line())).is_empty()
        });
        assert_eq!(lab.read("overlaps"), "");

        let logs = fs::read_dir(lab.dir().join("logs")).unwrap().flatten();
        let (logged, witnessed): (String, _) =
            (logs.map(|it| fs::read_to_string(it.path()).unwrap()).collect(), lab.read("witness"));
        let (logged, witnessed) = (by_run(&logged), by_run(&witnessed));
        let (abandoned, mut lost) = (abandoned_runs(node), 0);
        for (run, numbers) in &witnessed {
            let found = logged.get(run).cloned().unwrap_or_default();
            assert!(
                found.iter().copied().eq(1..=found.len() as u64),
                "run {run} has a gap: {found:?}"
            );
            let missing = numbers.len().saturating_sub(found.len());
            assert!(
                missing == 0 || abandoned.iter().any(|it| it == run),
                "run {run} has lost {missing} lines"
            );
            lost += missing;
        }
        let lines: usize = witnessed.values().map(Vec::len).sum();
        println!("seed {seed}: {:?}", chaos.faults);
        println!(
            "{} runs, {lines} lines, {lost} lost; {} batch jobs, {failed} failed",
            witnessed.len(),
            chaos.batches.len()
        );
    });
}
