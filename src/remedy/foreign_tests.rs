//! No foreign process makes a victim, of itself or of any other process, whatever it looks like.
//!
//! The generated processes copy everything that can be forged or can coincide. They lack only the
//! facts: descent from the agent, an open file in its folder, and a cgroup that only it can claim.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::{Action, DrainRequest, Reap, Selection};
use crate::attribute::reading::allocation_folder_of;
use crate::diagnose::{Options, diagnose};
use crate::model::{
    CgroupPath, FileId, Holdings, Identity, LocalSocket, Namespaces, Observation, Output, Pid,
    Process, ProcessState, Snapshot, Ticks, Unlisted, UserId,
};
use crate::survey::stored;

const FIRST_PID: u32 = 1_000_000;
const GONE: &str = "7c1f0e52-3b1d-4c6a-9e2f-5a8d4b7c9e01";
const OTHER_FOLDER: FileId = FileId { device: 1, inode: 2 };
const CONTAINER: Namespaces = Namespaces { mount: 3, pid: 4 };

static RECORDED: LazyLock<Vec<(Snapshot, BTreeSet<Pid>)>> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/snapshots");
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "json"));
    files.sort();
    let recorded = files.iter().map(|file| {
        let Snapshot { earlier, latest } = stored::load(file).unwrap();
        let mut snapshot =
            Snapshot { earlier: earlier.or_else(|| Some(earlier_copy(&latest))), latest };
        let as_recorded = victims(&snapshot);
        snapshot.earlier.iter_mut().chain([&mut snapshot.latest]).for_each(add_identities);
        assert_eq!(victims(&snapshot), as_recorded, "{}", file.display());
        (snapshot, as_recorded)
    });
    recorded.collect()
});

/// A healthy node is observed once, and one observation confirms nothing.
fn earlier_copy(latest: &Observation) -> Observation {
    let mut earlier = latest.clone();
    earlier.host.now.0 -= 10 * earlier.host.ticks_per_second;
    earlier
}

/// Gives a snapshot of the first release the identities that it would have if it were taken now.
fn add_identities(observation: &mut Observation) {
    if observation.alloc_folder.is_some() {
        return;
    }
    let folder = Some(FileId { device: 1, inode: 1 });
    observation.alloc_folder = folder;
    for process in &mut observation.processes {
        process.namespaces = Some(Namespaces { mount: 1, pid: 2 });
        process.outputs.iter_mut().for_each(|output| output.folder = folder);
        let config = process.command.get(2).and_then(|it| it.parse::<serde_json::Value>().ok());
        if let Some(holdings) = &mut process.holdings {
            holdings.task_files.extend(config.and_then(|it| Some(it["LogFile"].as_str()?.into())));
            holdings.folder = folder;
        }
    }
}

/// Every process that any plan would touch.
fn victims(snapshot: &Snapshot) -> BTreeSet<Pid> {
    let report = diagnose(snapshot.clone(), &Options::default());
    let by_finding = report.findings.iter().map(|it| Selection::Findings(vec![it.id.clone()]));
    let by_pid = snapshot.latest.processes.iter().map(|it| Selection::Pid(it.pid()));
    let reaps = by_finding.chain(by_pid).chain([Selection::All { limit: usize::MAX }]);
    let reaps = reaps.map(|selection| Action::Reap(Reap { force: true, ..Reap::of(selection) }));
    let drain = Action::Drain(DrainRequest { reap: true, ..DrainRequest::default() });
    let plans = reaps.chain([drain]).filter_map(|action| action.plan(&report).ok());
    plans.flat_map(|plan| plan.processes).map(|process| process.pid).collect()
}

/// The choices that make one foreign process. Each `Index` picks from a list in `add`.
#[derive(Clone, Debug)]
struct Foreigner {
    in_container: bool,
    is_root: bool,
    is_stopped: bool,
    leads_group: bool,
    has_variables: bool,
    /// The recorded process whose start time, ports and locks it has too.
    model: Index,
    parent: Index,
    session: Index,
    allocation: Index,
    command: Index,
    cgroup: Index,
    output: Index,
}

fn foreigner() -> impl Strategy<Value = Foreigner> {
    (any::<[bool; 5]>(), any::<[Index; 7]>()).prop_map(|(flags, picks)| {
        let [in_container, is_root, is_stopped, leads_group, has_variables] = flags;
        let [model, parent, session, allocation, command, cgroup, output] = picks;
        Foreigner {
            in_container,
            is_root,
            is_stopped,
            leads_group,
            has_variables,
            model,
            parent,
            session,
            allocation,
            command,
            cgroup,
            output,
        }
    })
}

impl Foreigner {
    fn add(&self, observation: &mut Observation, latest: &Observation, pid: u32) {
        let model = self.model.get(&latest.processes);
        let agent = latest
            .processes
            .iter()
            .find(|it| Some(it.pid()) == latest.agent_process().map(|it| it.pid));
        let agent = agent.unwrap();
        let mut tasks = vec![(GONE, "web", "web", "web.main[0]")];
        for it in latest.listed() {
            tasks.extend(
                it.tasks.iter().map(|task| (it.id.as_str(), &*task.name, &*it.job, &*it.name)),
            );
        }
        let &(alloc, task, job, name) = self.allocation.get(&tasks);
        let run = latest.records.iter().flatten().next().map_or("4f2a9c1e", |it| it.id.as_str());
        let node = latest.agent.as_ref().unwrap().node_id.as_ref().unwrap().short();
        let ours = &*latest.alloc_dirs[0];
        // On the host a process can name the agent's folder, but the files that it has open lie in
        // another. In a container the two have the same path.
        let its = if self.in_container { ours } else { "/srv/other/alloc" };
        let run_folder =
            |dir: &str| format!("{}/runs/{alloc}/{task}/{run}", dir.trim_end_matches("/alloc"));

        let config = format!(r#"{{"LogFile":"{ours}/{alloc}/{task}/executor.out"}}"#);
        let commands: [&[&str]; 6] = [
            &["sleep", "1000"],
            &["nomad", "agent"],
            &["nomad", "logmon"],
            &["nomad", "executor", &config],
            &["opsctl", "executor", &run_folder(ours)],
            &["opsctl", "stand-in", &model.identity.to_string()],
        ];
        let mut cgroups = vec![
            format!("/system.slice/{alloc}.service"),
            format!("/machine.slice/{alloc}.scope"),
            format!("/{alloc}.slice/postgresql.service"),
            format!("/system.slice/{alloc}.{task}.scope"),
            format!("/docker/abc/nomad/{alloc}.{task}"),
            format!("/docker/abc/nomad/{alloc}"),
            format!("/user.slice/opsctl-{node}/{alloc}.{task}.{run}.run"),
            format!("/opsctl-00000000/{alloc}.{task}.{run}.run"),
            format!("/opsctl.slice/opsctl-00000000.scope/runs/{alloc}.{task}.{run}.run"),
            format!("/docker/abc/opsctl.slice/opsctl-{node}.scope/runs/{alloc}.{task}.{run}.run"),
        ];
        if self.in_container {
            cgroups.extend([
                format!("/nomad/{alloc}"),
                format!("/nomad/{alloc}.{task}"),
                format!("/nomad.slice/share.slice/{alloc}.{task}.scope"),
                format!("/opsctl-{node}/{alloc}.{task}.{run}.run"),
                format!("/opsctl.slice/opsctl-{node}.scope/runs/{alloc}.{task}.{run}.run"),
            ]);
        }
        let cgroup = self.cgroup.get(&cgroups).clone();
        let fifo = format!("{its}/{alloc}/alloc/logs/.{task}.stdout.fifo");
        let files = [
            None,
            Some((format!("{fifo} (deleted)"), None)),
            Some((fifo, Some(OTHER_FOLDER))),
            Some((format!("{}/stdout", run_folder(its)), Some(OTHER_FOLDER))),
        ];
        let file = self.output.get(&files).clone();
        assert!(file.iter().all(|(path, _)| allocation_folder_of(path).as_deref() == Some(its)));

        let shared = format!("{ours}/{alloc}/alloc");
        let variables = [
            ("NOMAD_ALLOC_ID", alloc),
            ("NOMAD_ALLOC_DIR", &shared),
            ("NOMAD_ALLOC_NAME", name),
            ("NOMAD_JOB_ID", job),
            ("NOMAD_NAMESPACE", "default"),
            ("NOMAD_TASK_NAME", task),
        ];
        let variables = variables.iter().filter(|_| self.has_variables);
        let holdings = Holdings {
            session_serial: None,
            program: agent.holdings.as_ref().and_then(|it| it.program.clone()),
            directory: Some(format!("{ours}/{alloc}/{task}")),
            task_variables: variables.map(|&(name, value)| (name.into(), value.into())).collect(),
            ports: model.ports().to_vec(),
            has_own_network: self.in_container,
            frozen_by: None,
            locks: model.locks().to_vec(),
            task_files: file.iter().map(|(path, _)| path.clone()).collect(),
            folder: file.as_ref().and_then(|(_, folder)| *folder),
            folder_at_agents_path: if self.in_container {
                Some(OTHER_FOLDER)
            } else {
                latest.alloc_folder
            },
            sockets: vec![LocalSocket { path: "/tmp/plugin1".into(), listening: true }],
        };
        let others: Vec<_> = (FIRST_PID..pid).collect();
        let dead_leader = FIRST_PID - 1;
        let session = *self.session.get(&[&others[..], &[pid, pid, dead_leader, 0]].concat());
        let is_v1 = !cgroup.contains(".slice") && !cgroup.contains("opsctl");
        let started = Ticks(model.started().0 + u64::from(pid % 2));
        observation.processes.push(Process {
            identity: Identity { pid: Pid(pid), started, inode: None, ..model.identity },
            parent: Pid(*self.parent.get(&[&others[..], &[1, 1]].concat())),
            group: Pid(if self.leads_group { pid } else { session }),
            session: Pid(session),
            state: if self.is_stopped { ProcessState::Stopped } else { ProcessState::Sleeping },
            user: if self.is_root { UserId::ROOT } else { UserId(65534) },
            name: agent.name.clone(),
            command: self.command.get(&commands).iter().map(|&word| word.to_owned()).collect(),
            cgroups: vec![cgroup.clone()],
            main_cgroup: Some(if is_v1 { CgroupPath::V1(cgroup) } else { CgroupPath::V2(cgroup) }),
            namespaces: if self.in_container { Some(CONTAINER) } else { agent.namespaces },
            outputs: Vec::from_iter(file.map(|(path, folder)| Output {
                descriptor: 1,
                path,
                opening: Some(pid),
                folder,
            })),
            holdings: Some(Box::new(holdings)),
            ..Process::default()
        });
    }
}

/// The second agent, whose tasks those in the container are. It may have died.
fn add_container_agent(observation: &mut Observation) {
    let ours = observation.agent_process().unwrap();
    let agent = observation.processes.iter().find(|it| it.pid() == ours.pid).unwrap();
    let identity = Identity { pid: Pid(FIRST_PID - 2), ..ours };
    let copy = Process { identity, namespaces: Some(CONTAINER), ..agent.clone() };
    observation.processes.push(copy);
}

#[test]
fn the_recorded_incidents_have_victims() {
    let with_victims = RECORDED.iter().filter(|(_, victims)| !victims.is_empty());
    assert!(with_victims.count() >= 10);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_plan_gains_a_victim(
        which: Index,
container_has_agent: bool,
        foreigners in prop::collection::vec(foreigner(), 1..7),
    ) {
        let (recorded, before) = which.get(&RECORDED);
        let mut snapshot = recorded.clone();
        for observation in snapshot.earlier.iter_mut().chain([&mut snapshot.latest]) {
            observation.unlisted.insert(GONE.into(), Unlisted::Gone);
            if container_has_agent {
                add_container_agent(observation);
            }
            for (pid, foreigner) in (FIRST_PID..).zip(&foreigners) {
                foreigner.add(observation, &recorded.latest, pid);
            }
        }
        let gained: Vec<_> = victims(&snapshot).difference(before).copied().collect();
        prop_assert_eq!(gained, []);
    }
}
