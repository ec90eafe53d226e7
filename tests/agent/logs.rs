//! A task's output, whatever the task does and whoever dies.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use opsctl::model::{RunRecord, Signal};
use serde_json::{Value, json};

use super::harness::{Agent, batch, kill, mount_disk, service, wait_gone, with};
use crate::support::{is_alive, isolated, isolated_as_root, wait_until};

fn limited(job: Value) -> Value {
    with(job, "Tasks/0/LogConfig", json!({ "MaxFiles": 2, "MaxFileSizeMB": 1 }))
}

fn held(job: Value) -> Value {
    with(job, "Meta", json!({ "on_executor_loss": "hold" }))
}

fn folder(agent: &Agent, run: &RunRecord) -> PathBuf {
    agent.data.join(format!("alloc/{}/alloc/logs", run.alloc_id))
}

fn newest(agent: &Agent, run: &RunRecord) -> u64 {
    let names = fs::read_dir(folder(agent, run)).into_iter().flatten().flatten();
    let index = |it: fs::DirEntry| it.file_name().to_str()?.strip_prefix("t.stdout.")?.parse().ok();
    names.filter_map(index).max().unwrap_or(0)
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[test]
fn logs_rotate_between_lines() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&limited(service("loud", "seq 1000000 1500000; exec sleep 1000")));
        let logs = folder(&agent, &agent.only_run());
        let read = |index| fs::read_to_string(logs.join(format!("t.stdout.{index}"))).ok();
        wait_until("the last line", || read(3).is_some_and(|log| log.ends_with("1500000\n")));

        assert_eq!((read(0), read(1), read(2).unwrap().len()), (None, None, 1 << 20));
        let kept = read(2).unwrap() + &read(3).unwrap();
        assert!(kept.lines().eq((1_262_144..=1_500_000).map(|number| number.to_string())));
    });
}

#[test]
fn a_flood_stays_within_its_limit_with_and_without_an_executor() {
    isolated_as_root(|lab| {
        // With the state's reserve, a backlog of 2 MB would fill it.
        mount_disk(lab, "size=4m");
        let mut agent = Agent::start(lab);
        agent.run(&held(limited(service("flood", "exec yes"))));
        let run = agent.only_run();
        let flows = |agent: &Agent| {
            let before = newest(agent, &run);
            wait_until("20 MB more", || newest(agent, &run) > before + 20);
            fs::write(agent.data.join("room"), vec![1; 1 << 20]).unwrap();
        };
        flows(&agent);
        kill(&[run.executor.unwrap()]);
        flows(&agent);
        agent.restart();
        flows(&agent);
        assert_eq!((agent.runs()[0].main, agent.executors()), (run.main, vec![]));
        agent.stop("flood");
    });
}

#[test]
fn reopening_an_output_loses_nothing() {
    isolated(|lab| {
        let agent = Agent::start(&lab.unprivileged());
        for (id, line, stderr) in [
            ("merged", "{ echo $n >&2; } 2>/dev/stdout", ""),
            ("reopened", "echo $n >/dev/stdout", ""),
            ("both", "echo $n >/dev/stderr; echo $n", &*numbers(300)),
            ("tee", "echo $n | tee /dev/stderr", &*numbers(300)),
        ] {
            agent.run(&batch(id, &format!("for n in $(seq 300); do {line}; done")));
            assert_eq!(agent.wait_finished(id), ["complete"]);
            let alloc = agent.allocations(id)[0]["ID"].as_str().unwrap().to_owned();
            let errors = agent.data.join(format!("alloc/{alloc}/alloc/logs/t.stderr.0"));
            assert_eq!(agent.stdout(&alloc), numbers(300), "{id}");
            assert_eq!(fs::read_to_string(errors).unwrap(), stderr, "{id}");
        }
    });
}

/// Some versions of `tail -f`, and Python's asyncio, take a readable output to be broken.
#[test]
fn an_output_that_holds_data_does_not_look_readable() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = r#"exec perl -e '$| = 1; vec($out, 1, 1) = 1;
            for (1..1000) { print "line\n"; exit 1 if select($ready = $out, undef, undef, 0) }'"#;
        agent.run(&with(batch("work", script), "RestartPolicy/Attempts", 0));
        assert_eq!(agent.wait_finished("work"), ["complete"]);
    });
}

#[test]
fn logging_resumes_whatever_is_deleted() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&service("web", r#"cd /; while :; do cat "$HOME/say"; done"#));
        lab.command("mkfifo").arg("say").status().unwrap();
        let run = agent.only_run();
        let logs = folder(&agent, &run);
        let is_logged = |text: &str| {
            lab.write("say", text);
            wait_until(text, || agent.stdout(run.alloc_id.as_str()) == text);
        };
        is_logged("first\n");
        fs::remove_file(logs.join("t.stdout.0")).unwrap();
        is_logged("after the file\n");
        fs::write(logs.join("t.stdout.0"), "").unwrap();
        is_logged("after it was emptied\n");
        for gone in logs.ancestors().take(3) {
            fs::rename(gone, lab.dir().join("gone")).unwrap();
            fs::remove_dir_all(lab.dir().join("gone")).unwrap();
            is_logged("after a folder\n");
        }

        // A quiet task gets a new log too, or `doctor` would report the deleted one.
        fs::remove_file(logs.join("t.stdout.0")).unwrap();
        wait_until("a new log", || logs.join("t.stdout.0").exists());
        agent.lab.assert_healthy();

        fs::remove_dir_all(agent.data.join("runs")).unwrap();
        kill(&[run.executor.unwrap()]);
        assert_eq!(agent.only_run().main, run.main);
        is_logged("after the pipe\n");
    });
}

#[test]
fn with_no_agent_and_no_executor_a_task_waits_and_loses_nothing() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        let script =
            r#"until [ -e "$HOME/go" ]; do sleep 0.02; done; exec seq 100000 >/dev/stdout"#;
        agent.run(&batch("work", script));
        let run = agent.only_run();
        kill(&[agent.process, run.executor.unwrap()]);
        lab.write("go", "");
        let waits_in = || fs::read_to_string(format!("/proc/{}/wchan", run.main.unwrap().pid));
        wait_until("a full pipe", || waits_in().unwrap().contains("pipe_write"));
        agent.revive();
        agent.wait_finished("work");
        assert!(agent.stdout(run.alloc_id.as_str()) == numbers(100_000));
    });
}

#[test]
fn the_last_output_of_a_task_that_ends_without_an_executor_is_kept() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = r#"until [ -e "$HOME/go" ]; do sleep 0.02; done; seq 100"#;
        agent.run(&batch("work", script));
        let run = agent.only_run();
        crate::support::signal(&agent.process, Signal::Stop);
        kill(&[run.executor.unwrap()]);
        lab.write("go", "");
        wait_gone(&[run.main.unwrap()]);
        crate::support::signal(&agent.process, Signal::Cont);
        agent.wait_finished("work");
        assert_eq!(agent.stdout(run.alloc_id.as_str()), numbers(100));
    });
}

#[test]
fn with_the_agent_down_logs_are_read_from_its_folder_and_no_link_is_followed() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = r#"echo "up $NOMAD_ALLOC_INDEX"; until [ -e "$HOME/go" ]; do sleep 0.02; done
            printf late; exec sleep 1000"#;
        agent.run(&with(service("web", script), "Count", 2));
        let logs = |words: &[&str]| agent.lab.opsctl(&[&["alloc", "logs"], words].concat());
        wait_until("both logs", || logs(&["web"]).stdout.matches(" | up ").count() == 2);
        let (merged, runs) = (logs(&["web"]).stdout, agent.runs());
        kill(&[agent.process]);
        wait_gone(&[agent.process]);

        assert_eq!(logs(&["web"]).exits(0).says("does not answer").stdout, merged);
        logs(&["absent"]).exits(64);
        lab.spawn(&mut agent.lab.opsctl_command(&["alloc", "logs", "-f", "web"]), "followed");
        lab.write("go", "");
        wait_until("the follower", || lab.read("followed").matches(" | late").count() == 2);
        let id = runs[0].alloc_id.as_str();
        assert_eq!(logs(&[id, "-n", "1"]).exits(0).stdout, "late");

        fs::create_dir(lab.dir().join("outside")).unwrap();
        let secret = lab.write("outside/t.stdout.0", "secret\n");
        let (folder, moved) = (folder(&agent, &runs[0]), lab.dir().join("moved"));
        let is_refused = || {
            assert_eq!(logs(&[id]).exits(3).stdout, "");
            let rest = logs(&["web"]).exits(3).says("1 of 2 logs").stdout;
            assert!(rest.contains("late") && !rest.contains("secret"), "{rest}");
        };
        // Its executor would make the log again.
        kill(&[runs[0].executor.unwrap()]);
        wait_gone(&[runs[0].executor.unwrap()]);
        for link in [fs::hard_link::<PathBuf, PathBuf>, symlink] {
            fs::remove_file(folder.join("t.stdout.0")).unwrap();
            link(secret.clone(), folder.join("t.stdout.0")).unwrap();
            is_refused();
        }
        fs::rename(&folder, moved).unwrap();
        symlink(lab.dir().join("outside"), &folder).unwrap();
        is_refused();
    });
}

#[test]
fn on_a_full_disk_a_task_goes_on_and_its_log_counts_what_was_dropped() {
    isolated_as_root(|lab| {
        mount_disk(lab, "size=4m");
        let agent = Agent::start(lab);
        let script = r#"until [ -e "$HOME/go" ]; do sleep 0.02; done
            seq 500000; : >"$HOME/written"; exec sleep 1000"#;
        agent.run(&service("web", script));
        let run = agent.only_run();
        fs::write(agent.data.join("filler"), vec![1; 4 << 20]).unwrap_err();
        lab.write("go", "");
        wait_until("the task to get rid of its output", || lab.dir().join("written").exists());
        fs::remove_file(agent.data.join("filler")).unwrap();

        let all = numbers(500_000);
        wait_until("every byte to be logged or counted", || {
            let log = agent.stdout(run.alloc_id.as_str());
            let (note, rest) = log.split_once('\n').unwrap_or_default();
            let dropped = note.split(' ').nth(1).and_then(|count| count.parse().ok());
            dropped.is_some_and(|dropped: usize| all[dropped..] == *rest)
        });
        assert!(is_alive(&run.main.unwrap()));
    });
}
