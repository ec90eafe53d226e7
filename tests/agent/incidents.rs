//! The five incidents that the agent is built to rule out, and reused PIDs.

use std::fs;
use std::io::Read;
use std::net::TcpStream;

use opsctl::model::{Identity, Pid, Signal};
use serde_json::{Value, json};

use super::harness::{Agent, SECOND, alive, family, kill, service, wait_gone, with};
use crate::support::{
    Lab, eventually, free_port, identity_of, isolated, isolated_as_root, signal, wait_until,
};

/// Starts a process that has nothing to do with the agent, under a PID that has just been freed.
fn bystander(lab: &Lab, pid: Pid) -> Identity {
    eventually("the PID to be reused", || {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid.0 - 1).to_string()).unwrap();
        let process = lab.spawn(lab.command("sleep").arg("1000"), "bystanders.log");
        (process.pid == pid).then_some(process).or_else(|| {
            kill(&[process]);
            None
        })
    })
}

/// Gives every process that starts from now on another boot id.
fn pretend_to_reboot(lab: &Lab) {
    let id = lab.write("boot_id", "0b007b00-0000-4000-8000-000000000002\n");
    let mount =
        lab.command("mount").arg("--bind").arg(id).arg("/proc/sys/kernel/random/boot_id").status();
    assert!(mount.unwrap().success());
}

#[test]
fn a_listener_whose_executor_dies_keeps_serving_and_logging_as_the_only_copy() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let port = free_port();
        let server = r#"exec perl -MIO::Socket::INET -e '$| = 1;
            $s = IO::Socket::INET->new(LocalAddr => $ENV{NOMAD_ADDR_http}, Listen => 5) or die;
            while ($c = $s->accept) { print "served\n"; print $c $$; close $c }'"#;
        let network = json!([{ "ReservedPorts": [{ "Label": "http", "Value": port }] }]);
        agent.run(&with(service("web", server), "Networks", network));
        let ask = || {
            let mut pid = String::new();
            TcpStream::connect(("127.0.0.1", port)).ok()?.read_to_string(&mut pid).ok()?;
            pid.parse::<Pid>().ok()
        };
        let pid = eventually("the server", ask);
        for _ in 0..5 {
            kill(&[agent.only_run().executor.unwrap()]);
            assert_eq!(ask(), Some(pid));
        }
        let run = agent.only_run();
        wait_until("the log", || agent.stdout(run.alloc_id.as_str()) == "served\n".repeat(6));
        assert_eq!(agent.allocations("web")[0]["TaskStates"]["t"]["Restarts"], 0);
    });
}

#[test]
fn a_deep_tree_in_which_a_child_has_its_own_ancestors_pid_is_ended_whole() {
    isolated_as_root(|lab| {
        let agent = Agent::start_with(lab, &["--no-cgroups"]);
        // Only a walk finds the chain: it sheds the run tag that the rest of the run has.
        lab.write(
            "tree",
            r#"exec 9>>~/lock; flock 9
            chain() { if (($1)); then chain $(($1 - 1)) & wait; else touch ~/deep; exec sleep 1000; fi; }
            (ulimit -Sx unlimited; trap '' TERM; chain 200) &
            (ancestor=$BASHPID; (
                until ((${!:-0} == ancestor)); do
                    sleep 0.01; echo $((ancestor - 1)) >/proc/sys/kernel/ns_last_pid; sleep 1000 &
                done; touch ~/looped; wait) &)
            exec sleep 1000"#,
        );
        agent.run(&with(service("tree", "exec bash ~/tree"), "Tasks/0/KillTimeout", SECOND / 5));
        wait_until("the tree", || {
            ["deep", "looped"].iter().all(|file| lab.dir().join(file).exists())
        });
        agent.stop("tree");
        fs::File::open(lab.dir().join("lock")).unwrap().try_lock().expect("a process survived");
        assert!(!agent.log().contains("Executor Lost"));
    });
}

#[test]
fn after_a_restart_a_replacement_waits_for_its_predecessors_processes_and_nothing_else() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let job = service("web", "trap '' INT; echo up; exec sleep 1000");
        agent.run(&with(job, "Tasks/0/KillTimeout", 3600 * SECOND));
        let old = agent.only_run();
        wait_until("the trap", || agent.stdout(old.alloc_id.as_str()) == "up\n");
        agent.call("PUT", &format!("allocation/{}/stop", old.alloc_id), Value::Null);
        agent.restart();
        assert_eq!(agent.statuses("web"), ["running", "pending"]);
        assert!(agent.waiting("web").contains(old.alloc_id.short()));

        agent.end(Signal::Kill);
        kill(&[old.main.unwrap()]);
        agent.revive();
        wait_until("the replacement", || agent.statuses("web") == ["complete", "running"]);
    });
}

#[test]
fn a_shutdown_keeps_every_task_or_waits_until_none_is_left() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let slow = r#"trap 'sleep 6; touch "$HOME/clean"; exit' INT; echo up; while sleep 0.05; do :; done"#;
        agent.run(&with(service("web", slow), "Tasks/0/KillTimeout", 3600 * SECOND));
        let run = agent.only_run();
        let processes = [run.main.unwrap(), run.executor.unwrap()];
        wait_until("the trap", || agent.stdout(run.alloc_id.as_str()) == "up\n");
        agent.end(Signal::Term);
        assert_eq!(alive(&processes), 2);
        assert!(agent.log().contains("its tasks keep running"));

        let mut agent = Agent::start_with(lab, &["--drain-on-shutdown", "1s"]);
        agent.end(Signal::Term);
        assert_eq!((alive(&processes), lab.dir().join("clean").exists()), (0, true));
        assert!(agent.log().contains("the drain is waiting"));

        agent.revive();
        wait_until("the job to return", || agent.statuses("web") == ["complete", "running"]);
    });
}

#[test]
fn a_reboot_brings_back_count_instances_and_no_failed_allocation() {
    isolated_as_root(|lab| {
        let mut agent = Agent::start(lab);
        let job = with(service("web", r#"echo >>"$HOME/starts"; exec sleep 1000"#), "Count", 4);
        let policy =
            json!({ "Unlimited": true, "Delay": SECOND / 100, "DelayFunction": "constant" });
        agent.run(&with(with(job, "ReschedulePolicy", policy), "RestartPolicy/Attempts", 0));
        let mains = |agent: &Agent, starts| {
            wait_until("the starts", || lab.read("starts").len() == starts);
            agent.wait_supervised(4).iter().filter_map(|run| run.main).collect::<Vec<_>>()
        };
        kill(&mains(&agent, 4));
        kill(&mains(&agent, 8));
        let before = mains(&agent, 12);

        // The tasks stay alive, to play unrelated processes with the same PIDs and start times.
        kill(&[agent.process]);
        kill(&agent.executors());
        pretend_to_reboot(lab);
        agent.revive();
        wait_until("the tasks to return", || lab.read("starts").len() == 16);
        wait_until("the agent to say so", || agent.statuses("web")[8..] == ["running"; 4]);
        assert_eq!(agent.statuses("web")[..8], ["failed"; 8]);
        agent.stop("web");
        assert_eq!((lab.read("starts").len(), alive(&before)), (16, 4));
    });
}

#[test]
fn a_stranger_with_a_saved_pid_is_never_signalled() {
    isolated_as_root(|lab| {
        for policy in ["adopt", "reap", "hold"] {
            let mut agent = Agent::start_in(lab, lab.dir().join(policy), &["--no-cgroups"]);
            let number = agent.families().len();
            agent.run(&family(policy));
            let [main, child, _] = agent.family(number);
            let executor = agent.only_run().executor.unwrap();
            signal(&agent.process, Signal::Kill);
            wait_gone(&[agent.process]);
            kill(&[executor, main, child]);
            // Highest first, because whatever starts next takes the PID above.
            let strangers = [child, main, executor].map(|process| bystander(lab, process.pid));

            agent.revive();
            agent.stop("family");
            assert_eq!((alive(&strangers), identity_of(main.pid)), (3, strangers[1]));
            fs::File::open(lab.dir().join("lock")).unwrap().try_lock().expect("a process survived");
            agent.end(Signal::Term);
        }
    });
}
