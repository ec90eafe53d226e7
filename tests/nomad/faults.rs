//! The other ways in which real Nomad and the kernel part, each with the repair that it names.

use std::fs;

use opsctl::model::Signal;
use opsctl::os::Pinned;

use crate::agent::harness::{Agent, service};
use crate::support::{
    Nomad, NomadOptions, Task, eventually, free_port, is_alive, signal, wait_until, with_nomad,
    with_nomad_as_root,
};

#[test]
fn a_frozen_executor_blocks_a_replacement_until_it_is_reaped() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        signal(&old.executor, Signal::Stop);
        let doctor = node.diagnosed(&["dead-executor"]);
        assert_eq!(
            doctor.pids("dead-executor"),
            [vec![old.executor.pid.0.into()], old.pids()].concat()
        );
        node.opsctl(&["alloc", "status", "web"])
            .says(&format!("executor pid {} is stopped", old.executor.pid));
        node.opsctl(&["reap", "--all", "--yes"]).exits(0).says("only copy");
        assert!(old.is_whole());

        node.opsctl(&["alloc", "stop", "web", "--yes", "--detach"]).exits(0);
        let doctor =
            node.diagnosed_with(&["--pending-after=0s"], &["dead-executor", "stuck-pending"]);
        node.record("frozen-executor", &["--pending-after=0s"]);
        assert_eq!(doctor.finding("stuck-pending")["run"], doctor.finding("dead-executor")["run"]);
        node.opsctl(&doctor.next("stuck-pending")).exits(0);
        assert!(old.is_gone() && !is_alive(&old.executor));
        assert!(task.run(2).is_whole());
        node.diagnosed(&[]);
    });
}

#[test]
fn a_frozen_executor_that_a_restarted_agent_gives_up_on_makes_a_duplicate() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        signal(&old.executor, Signal::Stop);
        nomad.client.stop(Signal::Kill);
        nomad.client.resume();
        let new = task.run(2);

        // Some releases kill the frozen executor, and some leave it.
        assert_eq!(node.doctor().pids("duplicate"), [old.pids(), new.pids()].concat());
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_gone() && !is_alive(&old.executor) && new.is_whole());
        node.diagnosed(&[]);
    });
}

#[test]
fn runs_that_an_agent_has_forgotten_are_unmanaged_and_then_missing() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let node = &nomad.client.lab;
        let [kept, dying] = ["kept", "dying"].map(|name| Task::plain(lab, name));
        nomad.submit(&kept.hcl());
        nomad.submit(&dying.hcl());
        let runs = [kept.run(1), dying.run(1)];
        nomad.client.wait_until_running(2);
        nomad.client.stop(Signal::Kill);
        fs::remove_file(nomad.client.data_dir().join("client/state.db")).unwrap();
        nomad.client.resume();

        let doctor = node.diagnosed(&["unmanaged"]);
        let mut expected: Vec<u64> =
            runs.iter().flat_map(|run| [run.executor.pid.0.into(), run.main().0.into()]).collect();
        expected.sort_unstable();
        assert_eq!(doctor.pids("unmanaged"), expected);
        node.opsctl(&["reap", "--all", "--yes", "--force"]).exits(0).says("unmanaged");
        assert!(runs.iter().all(|run| run.is_whole()));

        signal(&runs[1].members[0], Signal::Kill);
        let doctor = node.diagnosed(&["unmanaged", "missing-process", "leaked-helper"]);
        node.record("lost-state", &[]);
        assert_eq!(doctor.finding("missing-process")["job"], "dying");
        assert_eq!(doctor.pids("leaked-helper").len(), 2, "its executor and its logmon");
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(!is_alive(&runs[1].executor) && runs[0].is_whole());
        node.opsctl(&doctor.next("missing-process")).exits(0);
        assert!(dying.run(2).is_whole());

        // Nomad calls the allocation stopped, and its processes run on beside the new ones.
        node.opsctl(&["alloc", "stop", "kept", "--yes"]).exits(5);
        let new = kept.run(2);
        let doctor = node.diagnosed(&["unmanaged", "duplicate"]);
        node.opsctl(&doctor.next("duplicate")).exits(0);
        assert!(runs[0].is_gone() && !is_alive(&runs[0].executor) && new.is_whole());
        node.diagnosed(&[]);
    });
}

#[test]
fn what_runs_for_a_clients_former_identity_is_found() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::plain(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        nomad.client.wait_until_running(1);
        nomad.client.stop(Signal::Kill);
        fs::remove_dir_all(nomad.client.data_dir().join("client")).unwrap();
        nomad.client.resume();

        let doctor = node.doctor();
        assert_eq!(doctor.pids("unmanaged"), [old.executor.pid.0.into(), u64::from(old.main().0)]);
        assert_eq!((doctor.exit, &doctor.finding("unmanaged")["job"]), (2, &"web".into()));
    });
}

#[test]
fn daemons_that_outlive_restarts_are_orphans_and_the_current_one_is_not() {
    with_nomad(|lab| {
        // Without cgroups every release leaves them; with cgroups, those from 1.7 do.
        let lab = if Nomad::is_at_least(lab, 1, 7) { lab.clone() } else { lab.unprivileged() };
        let nomad = Nomad::start(&lab);
        let (node, task) = (&nomad.client.lab, Task::family(&lab, "web"));
        nomad.submit(&task.hcl());
        let mut left = Vec::new();
        for number in 1..=2 {
            let run = task.run(number);
            signal(&run.members[0], Signal::Kill);
            left.extend(run.members);
        }
        let current = task.run(3);
        let doctor = node.diagnosed(&["orphan"]);
        node.record("left-over-daemons", &[]);
        left.retain(is_alive);
        assert_eq!(
            doctor.pids("orphan"),
            left.iter().map(|it| u64::from(it.pid.0)).collect::<Vec<_>>()
        );
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(!left.iter().any(is_alive) && current.is_whole());
    });
}

#[test]
fn an_orphan_is_still_found_after_its_job_is_purged_and_collected() {
    with_nomad(|lab| {
        // With no cgroup to empty, no release ends it when the job stops.
        let lab = lab.unprivileged();
        let nomad = Nomad::start(&lab);
        let (node, task) = (&nomad.client.lab, Task::family(&lab, "web").without_restarts());
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        nomad.purge_and_collect("web");

        let doctor = node.diagnosed(&["orphan", "dead-executor"]);
        assert_eq!(
            (doctor.pids("orphan"), &doctor.finding("orphan")["job"]),
            (old.pids(), &"web".into())
        );
        node.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.is_gone());
        node.assert_healthy();
    });
}

#[test]
fn a_lock_a_strangers_port_and_a_zombie_are_each_traced() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, port) = (&nomad.client.lab, free_port());
        let _stranger = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
        let network = format!("network {{\n port \"db\" {{ static = {port} }}\n}}");
        nomad.submit(&Task::listener(lab, "db", port).in_group(&network).hcl());
        let locker = Task::of(
            lab,
            "locker",
            r#"exec 9>>"$1.lock"; flock 9; echo $$ >>"$1"; exec sleep 100000"#,
        );
        let careless =
            Task::of(lab, "careless", r#"sleep 100000 & echo $$ $! >>"$1"; exec sleep 100000"#);
        nomad.submit(&locker.hcl());
        nomad.submit(&careless.hcl());
        let (holder, parent) = (locker.run(1), careless.run(1));
        holder.kill_executor();
        wait_until("the shell to be gone", || {
            opsctl::os::process(parent.main()).unwrap().unwrap().name == "sleep"
        });
        signal(&parent.members[1], Signal::Kill);

        let codes =
            ["lock-held", "duplicate", "orphan", "dead-executor", "port-held", "restart-loop"];
        let doctor = node.diagnosed(&codes);
        assert_eq!(doctor.pids("lock-held"), holder.pids());
        assert_eq!(doctor.pids("port-held"), [u64::from(std::process::id())]);
        assert_eq!(doctor.pids("zombie"), [u64::from(parent.main().0)]);
        let logs = doctor.next("restart-loop");
        node.opsctl(logs.strip_suffix(&["--yes"]).unwrap()).exits(0).says("cannot listen");
        for hands_off in ["port-held", "zombie"] {
            assert_eq!(doctor.next(hands_off)[0], "explain");
            node.opsctl(&["reap", doctor.id(hands_off), "--yes", "--force"]).exits(4);
        }
        node.opsctl(&["explain", "--port", &port.to_string()]).says("is not this agent's");
        node.opsctl(&["explain", "--pid", &parent.members[1].pid.to_string()])
            .exits(0)
            .says("waits for its parent");
        node.opsctl(&["explain", "--file", "locker.pids.lock"])
            .exits(2)
            .says("holds the lock")
            .says("waits for the lock");

        node.opsctl(&doctor.next("lock-held")).exits(0).says("the lock on");
        assert!(holder.is_gone() && locker.run(2).is_whole());
    });
}

#[test]
fn tasks_that_outlive_a_draining_shutdown_are_told_from_those_of_a_restart() {
    with_nomad_as_root(|lab| {
        let client =
            "leave_on_terminate = true\nclient {\n drain_on_shutdown {\n deadline = \"1s\"\n}\n}";
        let nomad = Nomad::start_with(lab, NomadOptions { client, ..NomadOptions::default() });
        let (node, task) =
            (&nomad.client.lab, Task::stubborn(lab, "web").in_task("kill_timeout = \"30s\""));
        nomad.submit(&task.hcl());
        let run = task.run(1);
        nomad.client.wait_until_running(1);
        let (id, server) =
            (nomad.client.node_id(), format!("--server=127.0.0.1:{}", nomad.server.port));

        // The servers know nothing of this one's tasks, which does not make them unwanted.
        let other = Agent::start(lab);
        other.run(&service("other", "exec sleep 1000"));
        other.only_run();
        nomad.client.stop(Signal::Kill);
        let doctor = node.doctor_with(&[&server]);
        assert_eq!((doctor.exit, doctor.codes()), (3, vec![]));
        node.opsctl(&["alloc", "status", "web", &server]).exits(0).says("UNCHECKED the agent");

        nomad.client.resume();
        signal(&nomad.client.process(), Signal::Term);
        eventually("the drain", || {
            (nomad.server.api(&format!("node/{id}"))["LastDrain"]["Status"] == "complete")
                .then_some(())
        });
        // The agent may have left by now, or may wait for the task until systemd does this.
        if let Some(agent) = Pinned::open(&nomad.client.process()).unwrap() {
            agent.signal(Signal::Kill).unwrap();
        }
        wait_until("the agent to end", || !is_alive(&nomad.client.process()));
        let doctor = node.diagnosed_with(&[&server], &["drain-incomplete"]);
        assert_eq!((doctor.exit, doctor.pids("drain-incomplete")), (2, run.pids()));
    });
}
