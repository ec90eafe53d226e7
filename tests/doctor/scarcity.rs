//! The commands when no thread or process can be made, and when descriptors are scarce.

use std::fs;
use std::process::Command;

use opsctl::model::{Identity, Signal};

use crate::agent::harness::{Agent, alive, family, service};
use crate::support::{Finished, Lab, free_port, isolated, isolated_as_root, signal, wait_until};
use crate::tui::terminal::Terminal;

/// opsctl in a cgroup that allows this many PIDs. The hierarchy is the sealed host's own.
fn with_pids(lab: &Lab, most: u32, words: &str) -> Command {
    let cgroup = format!("/sys/fs/cgroup/pids/at-most-{most}");
    fs::create_dir_all(&cgroup).unwrap();
    fs::write(format!("{cgroup}/pids.max"), most.to_string()).unwrap();
    let mut command = lab.command("/bin/sh");
    command.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#, &cgroup]);
    command.arg(lab.program()).args(words.split(' '));
    command
}

fn with_descriptors(lab: &Lab, most: u32, words: &str) -> Command {
    let mut command = lab.command("prlimit");
    command.arg(format!("--nofile={most}")).arg(lab.program()).args(words.split(' '));
    command
}

/// The finding's id, and the processes.
fn orphan(agent: &Agent) -> (String, [Identity; 3]) {
    agent.run(&family("hold"));
    let (processes, run) = (agent.family(0), agent.only_run());
    signal(&run.executor.unwrap(), Signal::Kill);
    (format!("orphan-{}", run.id), processes)
}

fn start_web(agent: &Agent) {
    agent.run(&service("web", "echo up; exec sleep 1000"));
    let run = agent.only_run();
    wait_until("the job to run", || {
        agent.stdout(run.alloc_id.as_str()) == "up\n" && agent.statuses("web") == ["running"]
    });
}

#[test]
fn on_one_thread_a_node_is_read_stopped_and_drained() {
    isolated_as_root(|lab| {
        let port = free_port();
        let agent = Agent::start_with(lab, &["--listen", &format!("127.0.0.1:{port}")]);
        let run = |words: &str| Finished::of(&mut with_pids(&agent.lab, 1, words));
        start_web(&agent);
        assert_eq!(run("doctor").exits(0).stdout, agent.lab.opsctl(&["doctor"]).stdout);
        run("doctor --target-version=0.1.0").says("CHECK");
        run("doctor --save=node.json").exits(0);
        run("fleet doctor --from=.").exits(0);
        run("alloc status web").exits(0).says("sleep 1000");
        run("explain --pid=1").exits(0);
        run("alloc logs web").exits(0).says("up");

        let by_name = lab.with("NOMAD_ADDR", format!("http://localhost:{port}"));
        let by_name = by_name.with("NOMAD_TOKEN", lab.read("data/agent.token").trim());
        Finished::of(&mut with_pids(&by_name, 1, "job status")).exits(0).says("web");

        let mut tui = Terminal::start(&with_pids(&agent.lab, 1, "tui"), 200, 24);
        assert_eq!(tui.shows("no thread can be started").ends(), 7);
        run("job stop web --yes").exits(0);
        run("drain --yes").exits(0);
    });
}

#[test]
fn on_one_thread_an_orphan_is_reaped_from_a_terminal() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        let (id, processes) = orphan(&agent);
        let reap = with_pids(&agent.lab, 1, &format!("reap {id} --yes --force"));
        assert_eq!(Terminal::start(&reap, 200, 50).shows("done").ends(), 0);
        assert_eq!(alive(&processes), 0);
    });
}

#[test]
fn with_few_descriptors_reap_does_not_blame_the_agent() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let (id, processes) = orphan(&agent);
        let reaps = (4..32).any(|most| {
            let words = format!("reap {id} --yes --force");
            let finished = Finished::of(&mut with_descriptors(&agent.lab, most, &words));
            let is_done = finished.code == Some(0);
            let is_plain =
                finished.stderr.contains("open files") && !finished.stderr.contains("as root");
            assert!(is_done || is_plain, "with {most}: {finished:?}");
            is_done
        });
        assert!(reaps && alive(&processes) == 0);
    });
}

#[test]
fn the_helper_that_kills_what_was_frozen_needs_no_thread() {
    isolated_as_root(|lab| {
        let victim = lab.spawn(lab.command("sleep").arg("1000"), "sleep.log");
        let input = fs::File::open(lab.write("frozen", format!("{victim}\n"))).unwrap();
        Finished::of(with_pids(lab, 1, "--kill-frozen").stdin(input)).exits(0);
        wait_until("the process to be killed", || alive(&[victim]) == 0);
    });
}

#[test]
fn with_few_descriptors_a_command_answers_or_says_that_it_lacks_them() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        start_web(&agent);
        for words in [
            "doctor",
            "alloc status",
            "explain --pid=1",
            "alloc logs web",
            "reap --all --yes",
            "drain --dry-run",
            "job stop web --dry-run",
        ] {
            // The loader needs a fourth.
            let works = (4..32).any(|most| {
                let finished = Finished::of(&mut with_descriptors(&agent.lab, most, words));
                let said = format!("{}{}", finished.stdout, finished.stderr);
                let is_plain = matches!(finished.code, Some(3 | 7)) && said.contains("open files");
                assert!(finished.code == Some(0) || is_plain, "{words} with {most}: {finished:?}");
                !said.contains("open files")
            });
            assert!(works, "{words}");
        }
    });
}
