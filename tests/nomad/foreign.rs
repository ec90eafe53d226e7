//! Processes that only seem to belong to this agent. None may be reported or ended.

use std::fs;
use std::path::Path;

use opsctl::model::{Identity, Signal};

use crate::agent::harness::Agent;
use crate::support::{
    Lab, Nomad, NomadOptions, Task, eventually, identity_of, is_alive, isolated, isolated_as_root,
    signal, wait_until, with_nomad, with_nomad_as_root, with_nomad_from,
};

const UUID: &str = "7c1f0e52-3b1d-4c6a-9e2f-5a8d4b7c9e01";

/// Starts a detached process with no environment in this cgroup, in every hierarchy.
fn daemon_in(lab: &Lab, cgroup: &str) -> Identity {
    let daemon =
        lab.spawn(lab.command("setsid").args(["env", "-i", "sleep", "1000"]), "daemon.log");
    let root = Path::new("/sys/fs/cgroup");
    let hierarchies = ["", "freezer", "pids", "unified"].map(|name| root.join(name));
    for hierarchy in hierarchies.iter().filter(|it| it.join("cgroup.procs").exists()) {
        fs::create_dir_all(hierarchy.join(cgroup)).unwrap();
        fs::write(hierarchy.join(cgroup).join("cgroup.procs"), daemon.pid.to_string()).unwrap();
    }
    wait_until("the daemon to detach", || {
        opsctl::os::process(daemon.pid).unwrap().unwrap().name == "sleep"
    });
    daemon
}

/// Asserts that the node is healthy, and that the actions which end strays find none.
#[track_caller]
fn assert_silent(node: &Lab, strangers: &[Identity]) {
    node.assert_healthy();
    let reaped = node.opsctl(&["reap", "--all", "--yes", "--force", "--json"]).exits(0).json();
    assert_eq!(reaped["changed"], false);
    for stranger in strangers {
        node.opsctl(&["reap", "--pid", &stranger.pid.to_string(), "--yes"]).exits(4);
    }
    assert!(strangers.iter().all(is_alive));
}

#[test]
fn a_cgroup_that_is_only_named_like_a_tasks_makes_no_orphan() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let task = Task::secretive(lab, "web.scope");
        nomad.submit(&task.hcl());
        let run = task.run(1);
        let alloc = nomad.client.wait_until_running(1)[0]["ID"].as_str().unwrap().to_owned();
        let strangers = [
            format!("system.slice/{UUID}.service"),
            format!("machine.slice/{UUID}.scope"),
            format!("{UUID}.slice/postgresql.service"),
            format!("system.slice/{UUID}.web.scope"),
            format!("system.slice/{alloc}.other.scope"),
            format!("docker/abc/nomad/{UUID}"),
        ]
        .map(|cgroup| daemon_in(lab, &cgroup));

        assert_silent(node, &strangers);
        node.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(run.is_gone() && strangers.iter().all(is_alive));
    });
}

#[test]
fn orphans_under_a_custom_cgroup_parent_are_found() {
    with_nomad_as_root(|lab| {
        let client = "client {\n cgroup_parent = \"custom.slice\"\n}";
        let nomad = Nomad::start_with(lab, NomadOptions { client, ..NomadOptions::default() });
        let (node, task) = (&nomad.client.lab, Task::secretive(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let new = task.run(2);
        assert_eq!(node.doctor().pids("orphan"), old.pids());
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_gone() && new.is_whole());
    });
}

#[test]
fn orphans_in_an_overridden_cgroup_are_found_and_their_neighbours_are_not() {
    with_nomad_from((1, 8), |lab| {
        if !lab.is_root() {
            return;
        }
        let neighbour = daemon_in(lab, "shared");
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        let setting = match Path::new("/sys/fs/cgroup/cgroup.procs").exists() {
            true => r#"cgroup_v2_override = "shared""#,
            false => r#"cgroup_v1_override = { pids = "shared", freezer = "shared" }"#,
        };
        nomad.submit(&task.hcl().replace("config {", &format!("config {{\n{setting}")));
        let old = task.run(1);
        let cgroups = fs::read_to_string(format!("/proc/{}/cgroup", old.main())).unwrap();
        assert!(cgroups.contains(":/shared\n"), "{cgroups}");
        old.kill_executor();
        let new = task.run(2);
        assert_eq!(node.doctor().pids("orphan"), old.pids());
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_gone() && new.is_whole() && is_alive(&neighbour));
    });
}

/// Mount, PID and network namespaces of its own, in which the lab's folder is another folder of
/// the same file system. It shares the host's cgroups.
struct Container {
    lab: Lab,
    init: Identity,
}

impl Container {
    fn start(lab: &Lab) -> Self {
        let inside = lab.dir().join("container");
        fs::create_dir(&inside).unwrap();
        let script = r#"ip link set lo up; mount --bind "$0" "$1"; cd "$1"; touch ready
            while :; do sleep 1000; done"#;
        let mut command = lab.command("unshare");
        command.args(["--mount", "--pid", "--net", "--fork", "--mount-proc", "bash", "-c", script]);
        let unshare = lab.spawn(command.arg(&inside).arg(lab.dir()), "container.log").pid;
        wait_until("the container", || inside.join("ready").exists());
        let child = fs::read_to_string(format!("/proc/{unshare}/task/{unshare}/children")).unwrap();
        Self { lab: lab.clone(), init: identity_of(child.trim().parse().unwrap()) }
    }

    /// Copies files from the lab's folder to the same paths inside.
    fn install(&self, names: &[&str]) {
        let mut copy = self.lab.command("cp");
        assert!(copy.arg("-r").args(names).arg("container").status().unwrap().success());
    }

    fn command(&self, script: &str) -> std::process::Command {
        let mut command = self.lab.command("nsenter");
        command.args(["--mount", "--pid", "--net", "--wd", "-t", &self.init.pid.to_string()]);
        command.args(["bash", "-c", script]).env("OPSCTL", self.lab.program());
        command
    }

    fn start_daemon(&self, script: &str) {
        assert!(self.succeeds(&format!("({script} >>agent.log 2>&1 &)")));
    }

    fn succeeds(&self, script: &str) -> bool {
        let output = self.command(script).output().unwrap();
        println!("{script}: {output:?}");
        output.status.success()
    }

    /// Those of its processes that are named `sleep`, by the host's PIDs, once there are so many.
    fn tasks(&self, number: usize) -> Vec<Identity> {
        let namespace = |pid| opsctl::os::namespaces(pid).ok().map(|it| it.pid);
        eventually("the container's tasks", || {
            let mut table = opsctl::os::process_table().unwrap();
            table.retain(|it| namespace(it.pid()) == namespace(self.init.pid));
            table.iter_mut().for_each(|it| opsctl::os::describe(it).unwrap());
            table.retain(|it| it.command == ["sleep", "100000"]);
            (table.len() == number).then(|| table.iter().map(|it| it.identity).collect())
        })
    }

    /// Kills the executor of the run that this main process belongs to.
    fn orphan(&self, main: &Identity) {
        let session = opsctl::os::process(main.pid).unwrap().unwrap().session;
        signal(&identity_of(session), Signal::Kill);
    }
}

#[test]
fn a_nomad_in_a_container_with_the_same_paths_is_left_alone() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let (task, inner) = (Task::secretive(lab, "web"), Task::secretive(lab, "inner"));
        lab.write("inner.hcl", inner.hcl());
        let container = Container::start(node);
        container.install(&["server.d", "client.d", "inner.sh", "inner.hcl"]);
        let program = Nomad::program().display().to_string();
        for name in ["server", "client"] {
            let agent = format!("{program} agent -config {name}.d -data-dir \"$PWD/{name}\"");
            container.start_daemon(&agent);
            let address = format!("-address=http://127.0.0.1:{}", nomad.server.port);
            wait_until("the inner server", || {
                container.succeeds(&format!("{program} operator raft list-peers {address}"))
            });
        }
        wait_until("the inner job", || {
            container.succeeds(&format!("{program} job run -detach inner.hcl"))
        });
        let healthy = container.tasks(3);
        nomad.submit(&task.hcl());
        let own = task.run(1);
        assert_silent(node, &healthy);
        assert!(container.succeeds("$OPSCTL doctor"));

        // Its orphans are its own business too.
        wait_until("the start to be reported", || {
            lab.read("container/agent.log").contains(" task=inner type=Started ")
        });
        container.orphan(&healthy[0]);
        let all = container.tasks(6);
        assert_silent(node, &all);
        own.kill_executor();
        task.run(2);
        node.record("container", &[]);
        assert_eq!(node.doctor().pids("orphan"), own.pids());
        node.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(own.is_gone() && all.iter().all(is_alive));
        assert!(container.succeeds("$OPSCTL reap --all --yes"));
        assert!(!healthy.iter().any(is_alive));
    });
}

#[test]
fn an_embedded_agent_in_a_container_with_the_same_paths_is_left_alone() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        let node = &agent.lab;
        let [task, inner] = ["web", "inner"].map(|name| {
            let task = Task::family(lab, name).in_task(r#"meta { on_executor_loss = "restart" }"#);
            lab.write(&format!("{name}.hcl"), task.hcl());
            task
        });
        let container = Container::start(node);
        container.install(&[&format!("{}.sh", inner.name), "inner.hcl"]);
        container.start_daemon("$OPSCTL agent --data-dir \"$PWD/data\"");
        wait_until("the inner job", || container.succeeds("$OPSCTL job run inner.hcl"));
        let healthy = container.tasks(3);
        node.opsctl(&["job", "run", "web.hcl"]).exits(0);
        let own = task.run(1);
        assert_silent(node, &healthy);
        assert!(container.succeeds("$OPSCTL doctor"));

        container.orphan(&healthy[0]);
        let all = container.tasks(6);
        assert_silent(node, &all);
        own.kill_executor();
        task.run(2);
        node.record("container-embedded", &[]);
        assert_eq!(node.doctor().pids("orphan"), own.pids());
        node.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(own.is_gone() && all.iter().all(is_alive));
    });
}

#[test]
fn a_renamed_data_folder_loses_no_run() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let task = Task::family(lab, "web");
        agent
            .lab
            .opsctl(&["job", "run", lab.write("web.hcl", task.hcl()).to_str().unwrap()])
            .exits(0);
        let run = task.run(1);

        let renamed = lab.dir().join("renamed");
        fs::rename(&agent.data, &renamed).unwrap();
        let moved = lab.with("OPSCTL_ADDR", format!("unix://{}/agent.sock", renamed.display()));
        moved.opsctl(&["doctor"]).exits(3).says("moved or deleted").says("0 incidents in 1 run");
        agent.end(Signal::Kill);
        let agent = Agent::start_in(lab, renamed, &[]);
        agent.lab.assert_healthy();
        let status = agent.lab.opsctl(&["alloc", "status", "web", "--json"]).exits(0).json();
        assert_eq!(status["allocations"][0]["tasks"][0]["pid"], run.main().0);
        agent.lab.opsctl(&["job", "stop", "web", "--yes"]).exits(0);
        assert!(run.is_gone());
    });
}

#[test]
fn two_system_jobs_of_one_name_have_a_slot_each() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let [frozen, _] = ["a", "b"].map(|id| {
            let task = Task::plain(lab, id).system().in_job(r#"name = "same""#);
            nomad.submit(&task.hcl().replace(&format!("task \"{id}\""), "task \"t\""));
            task.run(1)
        });
        let names: Vec<_> = nomad.client.wait_until_running(2).into_iter().collect();
        assert_eq!(names[0]["Name"], names[1]["Name"]);
        node.opsctl(&["doctor", "--save=before.json"]).exits(0);

        signal(&frozen.executor, Signal::Stop);
        node.diagnosed(&["dead-executor"]);
        node.opsctl(&["reap", "--all", "--yes"]).exits(0).says("only copy");
        assert!(frozen.is_whole());
        signal(&frozen.executor, Signal::Cont);

        // The other job's allocation is no replacement.
        node.opsctl(&["job", "stop", "a", "--yes"]).exits(0);
        let after = node.doctor_with(&["--baseline=before.json"]).document;
        let tasks = after["baseline"]["tasks"].as_array().unwrap();
        let fates: Vec<_> = tasks.iter().map(|it| [&it["job"], &it["fate"]]).collect();
        assert_eq!(fates, [["a", "finished"], ["b", "same-process"]]);
    });
}

#[test]
fn a_port_in_another_network_namespace_is_another_port() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let (node, port) = (&nomad.client.lab, crate::support::free_port());
        let container = Container::start(node);
        container.start_daemon(&format!(
            "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => {port}, Listen => 1) \
             or die; open($f, \">listens\"); sleep'"
        ));
        wait_until("the listener", || lab.dir().join("container/listens").exists());
        let network = format!("network {{\n port \"db\" {{ static = {port} }}\n}}");
        nomad.submit(&Task::of(lab, "db", "exit 1").in_group(&network).hcl());
        node.diagnosed(&["restart-loop"]);
        node.opsctl(&["explain", "--port", &port.to_string()]).says("its own network namespace");
    });
}

#[test]
fn a_run_in_a_data_folder_that_was_moved_aside_is_unchecked_and_no_victim() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::secretive(lab, "web"));
        nomad.submit(&task.hcl());
        let run = task.run(1);
        nomad.client.wait_until_running(1);
        nomad.client.stop(Signal::Kill);
        let mut copy = lab.command("sh");
        assert!(copy.args(["-c", "mv client old && cp -a old client"]).status().unwrap().success());
        nomad.client.resume();

        let doctor = node.doctor();
        assert_eq!((doctor.exit, doctor.codes()), (3, vec![]), "{:#}", doctor.document);
        node.opsctl(&["reap", "--all", "--yes"]).exits(3).says("nothing proves");
        assert!(run.is_whole());
    });
}
