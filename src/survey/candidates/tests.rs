//! Reading the candidates alone gives the same attribution as reading every process.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

use crate::model::{AgentKind, ContainmentKind, Output, ProcessState, RunRecord, RunStanding};
use crate::stage::{ALLOC, Stage};
use crate::survey::stored;

/// Answers from an observation in which everybody is described.
struct Recorded<'a>(ProcessTree<'a>);

impl Source for Recorded<'_> {
    fn describe(&mut self, process: &mut Process) -> io::Result<()> {
        let holdings = process.holdings.take();
        *process = Process { holdings, ..self.0.get(process.pid()).unwrap().clone() };
        Ok(())
    }

    fn inspect(&mut self, process: &mut Process, _: Depth) -> io::Result<()> {
        process.holdings = self.0.get(process.pid()).unwrap().holdings.clone();
        Ok(())
    }

    fn outside_task_cgroups(&self, _: usize) -> HashSet<Pid> {
        let is_plain = |it: &&Process| !it.cgroups.iter().any(|it| reading::may_be_task_cgroup(it));
        self.0.processes().iter().filter(is_plain).map(Process::pid).collect()
    }

    fn writing_elsewhere(&self, pids: &[Pid]) -> Vec<Pid> {
        let is_plain = |it: &Output| reading::allocation_folder_of(&it.path).is_none();
        let outputs = |pid| &self.0.get(pid).unwrap().outputs;
        pids.iter().copied().filter(|&pid| outputs(pid).iter().all(is_plain)).collect()
    }
}

fn of_candidates(full: &Observation) -> Observation {
    let mut observation = full.clone();
    for process in &mut observation.processes {
        (process.command, process.cgroups, process.outputs) = Default::default();
        (process.main_cgroup, process.namespaces, process.holdings) = Default::default();
    }
    let mut reader = Reader::new(|| Recorded(ProcessTree::new(&full.processes)), Depth::Candidates);
    reader.programs(&mut observation.processes, full.host.observer).unwrap();
    reader.tasks(&mut observation).unwrap();
    observation
}

#[track_caller]
fn assert_nothing_is_lost(full: &Observation) {
    let lean = of_candidates(full);
    let [all, found] = [full, &lean].map(|it| attribute(it, &ProcessTree::new(&it.processes)));
    assert_eq!((&found.runs, &found.ambiguous), (&all.runs, &all.ambiguous));
    assert_eq!((&found.logmons, &found.unproven), (&all.logmons, &all.unproven));
    assert_eq!(found.disputed, all.disputed);
    let members: HashSet<_> = all.pids().collect();
    for (lean, full) in lean.processes.iter().zip(&full.processes) {
        assert!(lean == full || !members.contains(&full.pid()), "{full:?}");
    }
}

#[test]
fn nothing_is_lost_of_the_recorded_incidents() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/snapshots");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        assert_nothing_is_lost(&stored::load(&file).unwrap().latest);
    }
}

#[test]
fn the_workers_of_another_service_are_passed_over() {
    for kind in [AgentKind::Nomad, AgentKind::Embedded] {
        let mut stage = Stage::new();
        stage.0.agent.as_mut().unwrap().kind = kind;
        stage.process(50, 1, 50).command = vec!["server".into()];
        stage.process(51, 50, 50).command = vec!["worker".into()];
        stage.run(100);
        stage.get(100).name = "nomad".into();
        let observation = of_candidates(&stage.0);
        let worker = observation.processes.iter().find(|process| process.pid() == Pid(51)).unwrap();
        assert!(worker.command.is_empty());
    }
}

/// Gives a process one of the things that can tie it to a task, or none.
fn tie(stage: &mut Stage, pid: u32, how: u8, run: &str) {
    let is_embedded = stage.0.kind() == Some(AgentKind::Embedded);
    let data = if run.ends_with('2') { "/other" } else { "/data" };
    let folder = format!("{data}/runs/{ALLOC}/web/{run}");
    let config = format!(r#"{{"LogFile":"{data}/alloc/{ALLOC}/web/executor.out"}}"#);
    let identity = stage.get(pid).identity;
    let record = RunRecord {
        id: run.into(),
        alloc_id: ALLOC.into(),
        task: "web".into(),
        executor: None,
        main: None,
        standing: RunStanding::Held,
        containment: if pid.is_multiple_of(4) {
            ContainmentKind::Subreaper
        } else {
            ContainmentKind::Cgroup
        },
        run_tag: None,
    };
    let command = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
    match (how, is_embedded) {
        (0, true) => stage.get(pid).command = command(&["opsctl", "executor", &folder]),
        (0, false) => stage.get(pid).command = command(&["nomad", "executor", &config]),
        (1, true) => stage.get(pid).cgroups = vec![format!("/opsctl-n/{ALLOC}.web.{run}.run")],
        (1, false) => stage.get(pid).cgroups = vec![format!("/nomad/{ALLOC}.web")],
        (2, true) => {
            let path = format!("{folder}/stderr");
            stage.get(pid).outputs = vec![Output { descriptor: 2, path, ..Output::default() }];
        }
        (2, false) => stage.log(pid, pid % 2),
        (3, true) => {
            stage.get(pid).run_tag = Some(pid.into());
            stage
                .0
                .records
                .get_or_insert_default()
                .push(RunRecord { run_tag: Some(pid.into()), ..record });
        }
        (3, false) => {
            let logmon = stage.get(pid);
            (logmon.command, logmon.threads) = (command(&["nomad", "logmon"]), 8);
        }
        (4, true) => {
            stage
                .0
                .records
                .get_or_insert_default()
                .push(RunRecord { main: Some(identity), ..record });
        }
        (4, false) => stage.get(pid).cgroups = vec![format!("/nomad/{}", ALLOC.replace('a', "b"))],
        (5, _) => stage.allocation().adopted.push(identity),
        (6, _) => stage.get(pid).state = ProcessState::Zombie,
        (7, _) => stage.get(pid).group = Pid(pid),
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_is_lost_of_any_table(
        is_embedded: bool,
        rows in prop::collection::vec((0..14u32, 0..20u32, 0..20u8, 0..20u8, 0..3u8), 0..12),
    ) {
        let mut stage = Stage::new();
        if is_embedded {
            stage.0.agent.as_mut().unwrap().kind = AgentKind::Embedded;
        }
        for (pid, (parent, session, one, another, run)) in (11..).zip(rows) {
            let session = match session {
                0 => 0,
                1..14 => 10 + session,
                _ => pid,
            };
            let process = stage.process(pid, 10 + parent, session);
            (process.name, process.command) = (format!("p{pid}"), vec!["plain".into()]);
            for how in [one, another] {
                tie(&mut stage, pid, how, &format!("0000000{run}"));
            }
        }
        assert_nothing_is_lost(&stage.0);
    }
}
