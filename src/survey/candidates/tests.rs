//! Reading the candidates alone gives the same attribution as reading every process, and leaving
//! out other allocations hides nothing of the one that was asked about.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

use crate::attribute::Focus;
use crate::diagnose::{Options, Report, Suspicions};
use crate::model::{
    AgentKind, Allocation, Code, ContainmentKind, Lock, LockState, Output, ProcessState, RunRecord,
    RunStanding, Unlisted,
};
use crate::stage::{ALLOC, Stage};
use crate::survey::stored;

/// Answers from an observation in which everybody is described.
struct Recorded<'a>(ProcessTree<'a>);

impl Source for Recorded<'_> {
    fn recognise(&mut self, process: &mut Process) -> io::Result<()> {
        let known = self.0.get(process.pid()).filter(|it| is_agent(it) || is_helper(it));
        process.command = known.map(|it| it.command.clone()).unwrap_or_default();
        Ok(())
    }

    fn task_file(&self, process: &Process) -> Option<String> {
        self.0.get(process.pid())?.holdings.as_ref()?.task_files.last().cloned()
    }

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

fn of_candidates(full: &Observation, only: Option<&str>) -> Observation {
    let mut observation = full.clone();
    for process in &mut observation.processes {
        (process.command, process.cgroups, process.outputs) = Default::default();
        (process.main_cgroup, process.namespaces, process.holdings) = Default::default();
    }
    let mut reader = Reader::new(|| Recorded(ProcessTree::new(&full.processes)), Depth::Candidates);
    reader.programs(&mut observation, only.is_some()).unwrap();
    if let Some(query) = only {
        reader.leave_out(&Focus::new(full, query).unrelated(), &mut observation).unwrap();
    }
    reader.tasks(&mut observation).unwrap();
    observation
}

#[track_caller]
fn assert_nothing_is_lost(full: &Observation) {
    let lean = of_candidates(full, None);
    let [all, found] = [full, &lean].map(|it| attribute(it, &ProcessTree::new(&it.processes)));
    assert_eq!((&found.runs, &found.ambiguous), (&all.runs, &all.ambiguous));
    assert_eq!((&found.logmons, &found.unproven), (&all.logmons, &all.unproven));
    assert_eq!(found.disputed, all.disputed);
    let members: HashSet<_> = all.pids().collect();
    for (lean, full) in lean.processes.iter().zip(&full.processes) {
        assert!(lean == full || !members.contains(&full.pid()), "{full:?}");
    }
}

const OTHER: &str = "cccccccc-0000-4000-8000-000000000000";

/// The report of a first observation, and that of one which has confirmed it.
fn focused(observation: &Observation, query: &str) -> [Report; 2] {
    let options = Options { only: Some(query.to_owned()), ..Options::default() };
    let (mut suspicions, mut later) = (Suspicions::default(), observation.clone());
    later.host.now.0 += 1000;
    [observation.clone(), later].map(|it| suspicions.observe(it, &options))
}

/// Tells whether the observation that leaves out others was enough.
#[track_caller]
fn assert_nothing_is_hidden(full: &Observation, query: &str) -> bool {
    let [lean, _] = focused(&of_candidates(full, Some(query)), query);
    if !lean.is_calm(query) {
        return false;
    }
    let [_, whole] = focused(full, query);
    assert_eq!(whole.findings, []);
    for allocation in Focus::new(full, query).chosen {
        let [found, all] = [&lean, &whole].map(|Report { analysis, .. }| {
            let with_loggers =
                |run| (run, analysis.attribution.loggers_of(run).collect::<Vec<_>>());
            analysis.runs_in(allocation).map(with_loggers).collect::<Vec<_>>()
        });
        assert_eq!(found, all);
    }
    true
}

/// Beside the healthy `shop`, pids 100 and 101, runs the healthy `bank`, pids 200 and 201.
fn two_jobs() -> Stage {
    let mut stage = Stage::new();
    let (id, name, job) = (OTHER.into(), "bank.front[0]".into(), "bank".into());
    let other = Allocation { id, name, job, ..stage.allocation().clone() };
    stage.0.allocations.as_mut().unwrap().push(other);
    stage.run(100);
    stage.run(200);
    move_to_other(&mut stage, 200);
    move_to_other(&mut stage, 201);
    stage
}

fn move_to_other(stage: &mut Stage, pid: u32) {
    let Process { command, cgroups, outputs, holdings, .. } = stage.get(pid);
    let files = holdings.iter_mut().flat_map(|it| &mut it.task_files);
    let paths = outputs.iter_mut().map(|it| &mut it.path).chain(files);
    command.iter_mut().chain(cgroups).chain(paths).for_each(|it| *it = it.replace(ALLOC, OTHER));
}

fn codes_for(stage: &Stage, query: &str) -> Vec<Code> {
    let [_, report] = focused(&stage.0, query);
    report.findings.iter().map(|it| it.code).collect()
}

#[test]
fn a_focus_leaves_out_another_jobs_processes_and_faults_and_says_so() {
    let mut stage = two_jobs();
    let lean = of_candidates(&stage.0, Some("shop"));
    assert_eq!(lean.processes.iter().map(|it| it.pid().0).collect::<Vec<_>>(), [1, 10, 100, 101]);
    let [report, _] = focused(&lean, "shop");
    assert!(report.is_calm("shop") && report.is_complete());
    assert!(report.unchecked.iter().any(|it| it.what == "the rest of the node"));

    stage.kill(200);
    assert!(assert_nothing_is_hidden(&stage.0, "shop"));
    assert!(!assert_nothing_is_hidden(&stage.0, "bank"));
    assert_eq!(codes_for(&stage, "bank"), [Code::Orphan, Code::DeadExecutor]);
}

#[test]
fn a_rival_for_the_slot_is_reported_even_if_its_allocation_is_gone() {
    let mut stage = two_jobs();
    let rival = &mut stage.0.allocations.as_mut().unwrap()[1];
    (rival.name, rival.job) = ("shop.front[0]".into(), "shop".into());
    assert!(!assert_nothing_is_hidden(&stage.0, ALLOC));
    assert_eq!(codes_for(&stage, ALLOC), [Code::Duplicate, Code::OverCount]);

    stage.kill(200);
    stage.0.allocations.as_mut().unwrap().pop();
    stage.0.unlisted.insert(OTHER.into(), Unlisted::Gone);
    let slot = [
        ("NOMAD_NAMESPACE", "default"),
        ("NOMAD_JOB_ID", "shop"),
        ("NOMAD_ALLOC_NAME", "shop.front[0]"),
    ];
    stage.holdings(201).task_variables = slot.map(|(name, it)| (name.into(), it.into())).into();
    for query in [ALLOC, OTHER, "shop.front[0]"] {
        assert!(!assert_nothing_is_hidden(&stage.0, query));
        assert!(codes_for(&stage, query).starts_with(&[Code::Duplicate, Code::Orphan]));
    }
}

#[test]
fn a_task_that_waits_for_a_lock_needs_the_whole_node_and_shares_the_holders_incident() {
    let mut stage = two_jobs();
    stage.holdings(101).locks =
        vec![Lock { path: "/run/lock".into(), state: LockState::Waiting, file: None }];
    assert!(!assert_nothing_is_hidden(&stage.0, "shop"));

    stage.kill(200);
    stage.run(210);
    [210, 211].into_iter().for_each(|pid| move_to_other(&mut stage, pid));
    stage.holdings(201).locks =
        vec![Lock { path: "/run/lock".into(), state: LockState::Exclusive, file: None }];
    for query in ["shop", "bank"] {
        let codes = codes_for(&stage, query);
        assert!(codes.contains(&Code::LockHeld) && codes.contains(&Code::Orphan), "{codes:?}");
    }
}

#[test]
fn nothing_is_lost_of_the_recorded_incidents() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/snapshots");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "json")) {
        let full = stored::load(&file).unwrap().latest;
        assert_nothing_is_lost(&full);
        for allocation in full.listed() {
            assert_nothing_is_hidden(&full, allocation.id.as_str());
        }
    }
}

#[test]
fn another_services_leader_is_described_only_where_it_may_be_a_containers() {
    for (kind, is_described) in [(AgentKind::Nomad, true), (AgentKind::Embedded, false)] {
        let mut stage = Stage::new();
        stage.0.agent.as_mut().unwrap().kind = kind;
        stage.process(50, 1, 50).cgroups = vec!["/system.slice/server.service".into()];
        let mut lean = Stage(of_candidates(&stage.0, None));
        assert_eq!(lean.get(50).cgroups.len(), usize::from(is_described));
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
        let observation = of_candidates(&stage.0, None);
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
            stage.holdings(pid).task_files =
                vec![format!("{data}/alloc/{ALLOC}/alloc/logs/web.stdout.0")];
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

    #[test]
    fn nothing_is_hidden_in_any_table(
        rows in prop::collection::vec((0..8usize, 0..12usize, 0..14u8, 0..14u8, 0..4u8), 0..4),
    ) {
        let mut stage = two_jobs();
        let pids = [1, 10, 100, 200, 201, 300, 301, 302, 999];
        for (pid, (parent, session, one, another, whose)) in (300..).zip(rows) {
            // It joins another's session, has lost its leader, or leads a new one.
            let session = pids.get(session).map_or(pid, |&other| {
                let mut all = stage.0.processes.iter();
                all.find(|it| it.pid() == Pid(other)).map_or(999, |it| it.session.0)
            });
            let process = stage.process(pid, pids[parent], session);
            (process.name, process.command) = (format!("p{pid}"), vec!["plain".into()]);
            // No agent puts a logmon into a task's cgroup or session.
            let is_logmon = one == 3 || another == 3;
            if is_logmon && parent < 2 {
                process.session = Pid(10);
            }
            for how in if is_logmon { [3, 3] } else { [one, another] } {
                tie(&mut stage, pid, how, "00000000");
            }
            if whose > 0 {
                move_to_other(&mut stage, pid);
            }
        }
        assert_nothing_is_hidden(&stage.0, "shop");
    }
}
