//! Tasks and clients that use up, delete or damage what the agent needs.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;

use opsctl::model::{Identity, Signal};
use serde_json::{Value, json};

use super::crashes::{arm, with_crash_points};
use super::harness::{
    Agent, FAMILY, SECOND, alive, batch, family, files_in, kill, mount_disk, service, wait_gone,
    with,
};
use crate::support::{Lab, eventually, identity_of, isolated, isolated_as_root, wait_until};

/// Starts the agent again, after the shell has run `setup`.
pub fn restart_after(agent: &mut Agent, setup: &str) {
    agent.end(Signal::Term);
    agent.setup = setup.to_owned();
    agent.revive();
}

#[test]
fn a_task_that_keeps_the_disk_full_can_be_signalled_stopped_and_drained() {
    isolated_as_root(|lab| {
        mount_disk(lab, "size=2m,nr_inodes=200");
        let mut agent = Agent::start(&lab.with("OPSCTL_AUDIT_LOG", "data/audit.jsonl"));
        let hearing = r#"trap ': >"$HOME/heard"' HUP; while :; do sleep 0.02; done"#;
        agent.run(&service("web", hearing));
        agent.run(&family("adopt"));
        let first = agent.family(0);
        agent.wait_supervised(2);
        let greedy = r#"until [ -e "$HOME/go" ]; do sleep 0.02; done
            while :; do cat /dev/zero >>data; touch $(seq 200); : >"$HOME/full"; sleep 0.01; done"#;
        agent.run(&service("greedy", &format!("exec 2>/dev/null; {greedy}")));
        agent.wait_supervised(3);
        lab.write("go", "");
        wait_until("a full disk", || lab.dir().join("full").exists());
        let (node, large) = (agent.lab.clone(), service("large", &"#".repeat(5000)));
        lab.write("large.json", json!({ "Job": large }).to_string());
        node.opsctl(&["job", "run", "large.json"]).says("free some space");

        restart_after(&mut agent, "");
        // Enough of them to fill the last block of the run's record.
        let web = agent.allocations("web")[0]["ID"].as_str().unwrap().to_owned();
        let signal = json!({ "Signal": "SIGWINCH" });
        (0..200).for_each(|_| {
            _ = agent.call("PUT", &format!("client/allocation/{web}/signal"), signal.clone())
        });
        node.opsctl(&["alloc", "signal", "web", "-s", "HUP", "--yes"]).exits(0);
        wait_until("the signal", || lab.dir().join("heard").exists());
        node.opsctl(&["job", "stop", "web", "--yes"]).exits(0);
        agent.restart();
        assert_eq!(agent.get("job/web")["Stop"], true);
        node.opsctl(&["drain", "--force", "--yes"]).exits(0).says("not on record");
        assert_eq!(alive(&first), 0);

        node.opsctl(&["job", "stop", "greedy", "--purge", "--yes"]).exits(0);
        wait_until("the agent to recover", || {
            agent.try_call("GET", "agent/health", &Value::Null).unwrap().0 == 200
        });
        node.opsctl(&["drain", "--undo", "--yes"]).exits(0);
        agent.family(1);
        assert!(lab.read("overlaps").is_empty() && !agent.log().contains("cannot be trusted"));
    });
}

#[test]
fn a_task_is_stopped_even_if_nothing_can_be_written() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let (first, _) = (agent.family(0), agent.only_run());
        let no_files = ["--fsize=0", &format!("--pid={}", agent.process.pid)].map(String::from);
        assert!(lab.command("prlimit").args(no_files).status().unwrap().success());
        let (status, why) = agent.try_call("DELETE", "job/family", &Value::Null).unwrap();
        assert!(status == 503 && why.contains("carrying this out"), "{status} {why}");
        assert_eq!((agent.wait_finished("family"), alive(&first)), (vec!["complete".into()], 0));
    });
}

#[test]
fn a_purge_leaves_a_mounted_folder_alone_and_removes_the_rest() {
    isolated_as_root(|lab| {
        lab.write("host/sub/precious", "precious");
        let agent = Agent::start(lab);
        let script = r#"mkdir local/host && mount --bind "$HOME/host" local/host &&
            touch local/file && mount --bind "$HOME/host/sub/precious" local/file &&
            ln -s "$HOME/host" local/link && touch local/own tmp/own"#;
        agent.run(&batch("mounts", script));
        assert_eq!(agent.wait_finished("mounts"), ["complete"]);
        agent.call("DELETE", "job/mounts?purge=true", Value::Null);
        wait_until("the warning", || agent.log().contains("cannot remove"));
        assert_eq!(lab.read("host/sub/precious"), "precious");
        let mut left: Vec<_> = files_in(&agent.data.join("alloc"));
        left.retain(|path| !path.ends_with("local/file") && !path.ends_with("host/sub/precious"));
        assert_eq!(left, [] as [&Path; 0]);
    });
}

#[test]
fn a_purge_removes_folders_that_the_task_has_closed_to_its_own_user() {
    isolated(|lab| {
        let agent = Agent::start(&lab.unprivileged());
        agent.run(&batch("closed", "mkdir -p a/b; mkfifo a/b/pipe; chmod 500 a/b; chmod 0 a ."));
        assert_eq!(agent.wait_finished("closed"), ["complete"]);
        agent.call("DELETE", "job/closed?purge=true", Value::Null);
        wait_until("the folder to go", || {
            fs::read_dir(agent.data.join("alloc")).unwrap().count() == 0
        });
    });
}

/// Each `${NOMAD_META_a}` becomes 500 KB.
pub fn expanding(references: usize) -> Value {
    let job =
        service("large", &format!("exec sleep 1000 #{}", "${NOMAD_META_a}".repeat(references)));
    with(job, "Meta", json!({ "a": "x".repeat(500_000) }))
}

#[test]
fn a_job_that_expands_beyond_the_limit_is_refused_or_fails_alone() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        restart_after(&mut agent, "ulimit -d 1000000");
        let (status, why) =
            agent.try_call("PUT", "jobs", &json!({ "Job": expanding(20_000) })).unwrap();
        assert!(status == 400 && why.contains("limit of 8 MiB"), "{status} {why}");

        // Only the node knows how long its folder's path is.
        let job = service("late", &"${NOMAD_TASK_DIR}".repeat(200_000));
        agent.run(&with(job, "RestartPolicy/Attempts", 0));
        assert_eq!(agent.wait_finished("late"), ["failed"]);
        assert!(agent.events("late").contains("limit of 8 MiB"));
    });
}

#[test]
fn without_a_free_pid_the_agent_answers_stops_tasks_and_recovers() {
    isolated_as_root(|lab| {
        let cgroup = Path::new("/sys/fs/cgroup/pids/shared");
        fs::create_dir(cgroup).unwrap();
        let allow = |pids: &str| fs::write(cgroup.join("pids.max"), pids).unwrap();
        let mut agent = Agent::start(lab);
        restart_after(&mut agent, &format!("echo $$ >{}/cgroup.procs", cgroup.display()));
        agent.run(&family("adopt"));
        let (first, run) = (agent.family(0), agent.only_run());

        allow("0");
        kill(&[run.executor.unwrap()]);
        agent.run(&service("new", "echo up; exec sleep 1000"));
        wait_until("the reason", || agent.waiting("new").contains("temporarily unavailable"));
        agent.restart();
        assert_eq!(agent.lab.opsctl(&["alloc", "logs", "family"]).exits(0).stdout, "");
        agent.stop("family");
        assert_eq!(alive(&first), 0);

        allow("max");
        let run = agent.only_run();
        wait_until("the new job", || agent.stdout(run.alloc_id.as_str()) == "up\n");
        assert!(!agent.events("new").contains("Restarting") && !agent.log().contains("panicked"));
    });
}

#[test]
fn idle_clients_keep_neither_a_task_from_restarting_nor_an_operator_out() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        restart_after(&mut agent, "ulimit -n 256");
        agent.run(&family("adopt"));
        let first = agent.family(0);
        let _idle: Vec<_> =
            (0..300).map(|_| UnixStream::connect(agent.data.join("agent.sock")).unwrap()).collect();
        kill(&first[..1]);
        agent.family(1);
        agent.stop("family");
    });
}

#[test]
fn a_log_that_nobody_reads_does_not_block_the_agent() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        // The agent's own copy of the pipe keeps it open, and it is full from the start.
        let stuck = "mkfifo log; exec 2<>log; dd if=/dev/zero of=log oflag=nonblock 2>/dev/null";
        restart_after(&mut agent, stuck);
        agent.run(&batch("work", "true"));
        assert_eq!(agent.wait_finished("work"), ["complete"]);
        agent.end(Signal::Term);
    });
}

/// An agent or an executor may put a file back meanwhile.
fn delete(folder: &Path) {
    wait_until("the folder to go", || fs::remove_dir_all(folder).is_ok());
}

fn damage_causes_no_second_copy(lab: &Lab, flags: &[&str]) {
    let cut = |data: &Path| {
        for path in files_in(data) {
            let file = fs::File::options().write(true).open(path).unwrap();
            file.set_len(file.metadata().unwrap().len() / 2).unwrap();
        }
    };
    let mut agent = Agent::start_with(lab, flags);
    agent.run(&family("adopt"));
    type Damage = fn(&Path);
    let damages: [(Damage, bool); 4] = [(cut, false), (cut, true), (delete, false), (delete, true)];
    for (number, (damage, loses_executor)) in damages.into_iter().enumerate() {
        let (before, run) = (agent.family(number), agent.only_run());
        kill(&[agent.process]);
        kill(run.executor.filter(|_| loses_executor).as_slice());
        damage(&agent.data);
        agent.revive();
        let found = agent.only_run();
        assert_eq!((found.id, found.main, found.containment), (run.id, run.main, run.containment));
        assert_eq!(agent.statuses("family"), ["running"]);

        agent.run(&family("adopt"));
        agent.family(number + 1);
        assert_eq!((alive(&before), &*lab.read("overlaps")), (0, ""));
    }
}

#[test]
fn a_damaged_or_deleted_data_folder_causes_no_second_copy_with_cgroups() {
    isolated_as_root(|lab| damage_causes_no_second_copy(lab, &[]));
}

#[test]
fn a_damaged_or_deleted_data_folder_causes_no_second_copy_for_an_ordinary_user() {
    isolated(|lab| damage_causes_no_second_copy(&lab.unprivileged(), &["--no-cgroups"]));
}

fn a_lone_daemon_is_found_after_damage(lab: &Lab, flags: &[&str]) {
    let mut agent = Agent::start_with(lab, flags);
    agent.run(&family("adopt"));
    let (first, run) = (agent.family(0), agent.only_run());
    kill(&[agent.process, run.executor.unwrap(), first[0], first[1]]);
    files_in(&agent.data).iter().for_each(|path| fs::write(path, "").unwrap());
    agent.revive();
    assert_eq!(agent.only_run().main, Some(first[2]));
}

#[test]
fn a_lone_daemon_is_found_after_damage_by_its_cgroup() {
    isolated_as_root(|lab| a_lone_daemon_is_found_after_damage(lab, &[]));
}

#[test]
fn a_lone_daemon_is_found_after_damage_by_its_tag() {
    isolated(|lab| a_lone_daemon_is_found_after_damage(&lab.unprivileged(), &["--no-cgroups"]));
}

#[test]
fn the_folder_of_a_run_that_has_ended_neither_discredits_the_state_nor_runs_again() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let script = r#"echo >>"$HOME/work"; until [ -e "$HOME/go" ]; do sleep 0.02; done"#;
        agent.run(&batch("work", script));
        let folder = agent.run_folder(&agent.only_run());
        let origin = fs::read(folder.join("origin.json")).unwrap();
        lab.write("go", "");
        agent.wait_finished("work");
        for loses_state in [false, true] {
            agent.end(Signal::Term);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("origin.json"), &origin).unwrap();
            if loses_state {
                fs::remove_file(agent.data.join("state.jsonl")).unwrap();
            }
            agent.revive();
            agent.run(&batch("work", script));
            assert_eq!(agent.wait_finished("work"), ["complete"]);
            assert!(!agent.data.join("state.damaged-1").exists() && lab.read("work") == "\n");
        }
    });
}

#[test]
fn finished_work_is_not_repeated_when_its_record_is_cut_before_the_agent_has_read_it() {
    isolated(|lab| {
        let mut agent = Agent::start(&with_crash_points(lab));
        arm(lab, "agent-spawned");
        let job = json!({ "Job": batch("work", r#"echo >>"$HOME/work""#) });
        let _ = agent.try_call("PUT", "jobs", &job);
        wait_gone(&[agent.process]);
        wait_until("the work", || lab.read("work") == "\n" && agent.executors().is_empty());
        let record = files_in(&agent.data).into_iter().find(|it| it.ends_with("record"));
        let record = fs::File::options().write(true).open(record.unwrap()).unwrap();
        record.set_len(record.metadata().unwrap().len() / 2).unwrap();
        agent.revive();
        assert_eq!(
            (agent.wait_finished("work"), &*lab.read("work")),
            (vec!["failed".into()], "\n")
        );
    });
}

#[test]
fn a_pipe_or_folder_in_place_of_a_runs_file_blocks_neither_the_agent_nor_an_adoption() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&service("web", "while :; do echo; sleep 0.02; done"));
        for maker in ["mkfifo", "mkdir"] {
            let run = agent.only_run();
            kill(&[agent.process, run.executor.unwrap()]);
            for name in
                ["spec.json", "origin.json", "record", "stdout.cursor", "../../../../state.jsonl"]
            {
                let path = agent.run_folder(&run).join(name);
                let _ = fs::remove_file(&path);
                assert!(lab.command(maker).arg(path).status().unwrap().success());
            }
            let logged = agent.stdout(run.alloc_id.as_str()).len();
            agent.revive();
            assert_eq!(agent.only_run().main, run.main);
            wait_until("more output", || agent.stdout(run.alloc_id.as_str()).len() > logged);
        }
    });
}

#[test]
fn an_agent_refuses_a_copy_of_a_data_folder_whose_tasks_still_run() {
    isolated(|lab| {
        let original = Agent::start(lab);
        original.run(&service("web", "exec env -i /bin/sleep 1000"));
        original.only_run();
        assert!(lab.command("cp").args(["-a", "data", "copy"]).status().unwrap().success());
        for _damaged in [false, true] {
            let refused = lab.opsctl(&["agent", "--data-dir", "copy"]);
            assert!(refused.stderr.contains("is a copy of"), "{}", refused.stderr);
            files_in(&lab.dir().join("copy")).iter().for_each(|it| fs::write(it, "").unwrap());
        }
    });
}

#[test]
fn work_that_deletes_its_own_record_or_folder_runs_once() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let folder = r#""$HOME/data/runs/$NOMAD_ALLOC_ID/t/$OPSCTL_RUN_ID""#;
        for (job, target) in [("record", "record"), ("folder", "")] {
            let script =
                format!(r#"echo $NOMAD_ALLOC_NAME >>"$HOME/work"; exec rm -r {folder}/{target}"#);
            let once = with(batch(job, &script), "RestartPolicy/Attempts", 0);
            agent.run(&with(once, "Count", 20));
            agent.wait_finished(job);
        }
        assert_eq!(lab.read("work").lines().count(), 40);
    });
}

#[test]
fn a_stop_ends_a_run_whose_record_is_cut_or_unreadable() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let deaf = r#"trap ': >"$HOME/asked"' INT; while :; do echo busy; sleep 0.02; done"#;
        agent.run(&with(service("cut", deaf), "Tasks/0/KillTimeout", SECOND / 2));
        let record = agent.run_folder(&agent.only_run()).join("record");
        wait_until("the trap", || !agent.stdout(agent.only_run().alloc_id.as_str()).is_empty());
        agent.call("DELETE", "job/cut", Value::Null);
        wait_until("the signal", || lab.dir().join("asked").exists() || !record.exists());
        let _ = fs::File::options().write(true).truncate(true).open(&record);
        agent.wait_finished("cut");

        agent.run(&family("adopt"));
        let (first, record) = (agent.family(0), agent.run_folder(&agent.only_run()).join("record"));
        fs::remove_file(&record).and_then(|()| fs::create_dir(&record)).unwrap();
        agent.restart();
        agent.stop("family");
        assert_eq!(alive(&first), 0);
    });
}

#[test]
fn a_template_replaces_no_file_in_a_mounted_folder() {
    isolated_as_root(|lab| {
        lab.write("host/conf", "precious");
        let agent = Agent::start(lab);
        let job = batch("mounts", r#"mount --bind "$HOME/host" local; exit 1"#);
        let templates = json!([{ "EmbeddedTmpl": "new", "DestPath": "local/conf" }]);
        agent.run(&with(with(job, "Tasks/0/Templates", templates), "RestartPolicy/Attempts", 1));
        assert_eq!(agent.wait_finished("mounts"), ["failed"]);
        assert!(agent.events("mounts").contains("is mounted"));
        assert_eq!(lab.read("host/conf"), "precious");
    });
}

#[test]
fn a_run_that_cannot_be_identified_blocks_every_task_of_its_name() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let job = service("web", r#"echo >>"$HOME/starts"; exec env -i /bin/sleep 1000"#);
        agent.run(&job);
        let run = agent.only_run();
        let variables = || fs::read(format!("/proc/{}/environ", run.main.unwrap().pid)).unwrap();
        wait_until("the task to drop its variables", || variables().is_empty());
        kill(&[agent.process]);
        delete(&agent.data);
        agent.revive();

        agent.run(&job);
        let stand_in = format!("opsctl-unidentified-{}", run.alloc_id.short());
        assert!(agent.waiting("web").contains(&stand_in), "{}", agent.waiting("web"));
        agent.stop(&stand_in);
        wait_gone(&[run.main.unwrap()]);
        wait_until("the second start", || lab.read("starts") == "\n\n");
    });
}

#[test]
fn a_second_agent_is_refused_and_the_first_goes_on_whatever_is_deleted() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let run = agent.only_run();
        delete(&agent.data);
        lab.opsctl(&["agent", "--data-dir", "data"]).exits(4).says("another agent is using");
        wait_until("the state to be back", || agent.data.join("state.jsonl").exists());
        agent.restart();
        assert_eq!(agent.only_run(), run);
        assert!(!agent.log().contains("cannot be trusted"));
    });
}

#[test]
fn a_child_that_is_moved_to_another_cgroup_ends_with_its_adopted_run() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        let other =
            mounts.iter().find(|it| it.join("cgroup.procs").exists()).unwrap().join("login");
        fs::create_dir(&other).unwrap();
        // Each is left with one tie to its run: its tag, its session, or having been a descendant.
        let moved = format!("echo 0 >{}/cgroup.procs", other.display());
        let script = format!(
            r#"note='echo $$ >>"$0"; exec /bin/sleep 1000'; pids="$HOME/$OPSCTL_RUN_ID"
            ({moved}; ulimit -x unlimited; exec setsid env -i /bin/sh -c "$note" "$pids") &
            until [ -e "$HOME/go" ]; do sleep 0.02; done
            ({moved}; setsid env -i /bin/sh -c "$note" "$pids" &)
            ({moved}; ulimit -x unlimited; sh -c "$note" "$pids" &)
            {FAMILY}"#
        );
        agent.run(&with(service("family", &script), "Tasks/0/Config/command", "/bin/bash"));
        let run = agent.only_run();
        let children = |count| -> Vec<Identity> {
            let pids = eventually("the children", || {
                Some(lab.read(run.id.as_str())).filter(|pids| pids.lines().count() == count)
            });
            pids.lines().map(|pid| identity_of(pid.parse().unwrap())).collect()
        };
        children(1);
        kill(&[run.executor.unwrap()]);
        agent.only_run();
        lab.write("go", "");
        let children = children(3);
        kill(&agent.family(0)[..1]);
        agent.family(1);
        assert_eq!(alive(&children), 0);
    });
}
