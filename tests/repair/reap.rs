use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};

use opsctl::model::{ProcessState, Signal};
use opsctl::os::{self, Pinned};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use super::{Node, on_loss};
use crate::support::{
    Lab, Postgres, Task, eventually, is_alive, isolated, isolated_as_root, signal, wait_until,
    with_nomad,
};

/// Runs opsctl on a terminal. `meanwhile` runs while it waits for its answer.
pub fn answered(
    lab: &Lab,
    arguments: &[&str],
    meanwhile: impl FnOnce(),
    answer: &str,
) -> (u32, String) {
    let terminal = native_pty_system().openpty(PtySize::default()).unwrap();
    let mut command = CommandBuilder::new(lab.program());
    command.env_clear();
    command.args(arguments);
    lab.opsctl_command(&[]).get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
    let mut child = terminal.slave.spawn_command(command).unwrap();
    drop(terminal.slave);
    let mut screen = BufReader::new(terminal.master.try_clone_reader().unwrap());
    let mut shown = Vec::new();
    while !shown.ends_with(b"[y/N]") {
        assert!(
            screen.read_until(b']', &mut shown).unwrap() > 0,
            "{}",
            String::from_utf8_lossy(&shown)
        );
    }
    meanwhile();
    let mut keyboard = terminal.master.take_writer().unwrap();
    writeln!(keyboard, "{answer}").unwrap();
    let _ = screen.read_until(0, &mut shown);
    (child.wait().unwrap().exit_code(), String::from_utf8_lossy(&shown).into_owned())
}

/// Every process inherits the lock, so it is free only when all are gone. Each run locks anew.
const FORKING: &str = r#"exec 9>"$1.$$"; flock 9; trap '' INT TERM; echo $$ >>"$1"
while [ ! -e "$1.go" ] || [ "$(head -n 1 "$1")" != $$ ]; do sleep 0.1; done
for _ in 1 2 3; do (while :; do (setsid sleep 2 &); sleep 0.05; done) & done
touch "$1.forking"; wait"#;

fn a_tree_that_keeps_forking_and_a_stopped_one_both_end(node: &Node) {
    let lab = &node.lab;
    let forking = on_loss(Task::of(lab, "forking", FORKING), "restart");
    let stopped = on_loss(Task::family(lab, "stopped"), "restart");
    let old = [node.run(&forking), node.run(&stopped)];
    old.iter().for_each(|run| run.kill_executor());
    let new = [forking.run(2), stopped.run(2)];
    old[1].members.iter().for_each(|member| signal(member, Signal::Stop));
    lab.write("forking.pids.go", "");
    wait_until("the forks", || lab.dir().join("forking.pids.forking").exists());

    lab.opsctl(&["reap", "--all", "--max-victims=1", "--yes"]).exits(4).says("--max-victims 2");
    // Two at once take turns, and the second finds nothing left.
    let reaps = [0, 1].map(|_| {
        lab.opsctl_command(&["reap", "--all", "--yes"])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    assert_eq!(reaps.map(|mut reap| reap.wait().unwrap().code()), [Some(0); 2]);
    File::open(lab.dir().join(format!("forking.pids.{}", old[0].main())))
        .unwrap()
        .try_lock()
        .expect("a survivor");
    assert!(old[1].is_gone() && new.iter().all(|run| run.is_whole()));
    lab.diagnosed(&[]);
}

#[test]
fn a_forking_tree_and_a_stopped_one_end_on_nomad() {
    with_nomad(|lab| a_tree_that_keeps_forking_and_a_stopped_one_both_end(&Node::nomad(lab)));
}

#[test]
fn a_forking_tree_and_a_stopped_one_end_on_the_embedded_agent() {
    isolated(|lab| a_tree_that_keeps_forking_and_a_stopped_one_both_end(&Node::embedded(lab)));
}

#[test]
fn a_held_run_goes_only_by_name_and_with_its_hidden_daemon() {
    isolated(|lab| {
        let node = Node::embedded(&lab.unprivileged());
        let (lab, task) = (&node.lab, on_loss(Task::secretive(&node.lab, "db"), "hold"));
        let old = node.run(&task);
        old.kill_executor();
        let doctor = lab.diagnosed(&["orphan", "dead-executor"]);
        assert_eq!(doctor.pids("orphan"), old.pids());
        lab.opsctl(&["reap", "--all", "--yes", "--force"]).exits(0).says("it is held");
        lab.opsctl(&["reap", "db", "--yes", "--force"]).exits(0).says("it is held");
        assert!(old.is_whole());

        lab.opsctl(&doctor.next("orphan")).exits(0);
        assert!(old.is_gone() && task.run(2).is_whole());
        lab.diagnosed(&[]);
    });
}

#[test]
fn a_task_gets_its_own_kill_signal_first_and_force_skips_it() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let script =
            r#"trap 'echo $$ >>"$1.farewells"; exit' USR1; echo $$ >>"$1"; sleep 100000 & wait"#;
        let task = on_loss(Task::of(lab, "web", script), "restart")
            .in_task("kill_signal = \"SIGUSR1\"\nkill_timeout = \"1h\"");
        let first = node.run(&task);
        for (number, flags) in [(1, &[][..]), (2, &["--force"])] {
            let run = task.run(number);
            run.kill_executor();
            task.run(number + 1);
            node.lab.opsctl(&[&["reap", "--all", "--yes"], flags].concat()).exits(0);
            assert!(run.is_gone());
        }
        assert_eq!(lab.read("web.pids.farewells"), format!("{}\n", first.main()));
    });
}

#[test]
fn the_question_defaults_to_no_and_its_answer_is_checked_against_the_present() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let old = node.run(&on_loss(Task::plain(lab, "db"), "hold"));
        old.kill_executor();
        let doctor = node.lab.diagnosed(&["orphan", "dead-executor"]);
        let reap = ["reap", doctor.id("orphan")];
        assert_eq!(answered(&node.lab, &reap, || {}, "").0, 4);

        let adopt = || drop(node.lab.opsctl(&doctor.next("dead-executor")).exits(0));
        let (exit, shown) = answered(&node.lab, &reap, adopt, "y");
        assert!(exit == 0 && shown.contains("it is supervised again") && old.is_whole(), "{shown}");
    });
}

#[test]
fn a_pid_reused_between_plan_and_act_survives() {
    isolated_as_root(|lab| {
        let node = Node::embedded(lab);
        let task = on_loss(Task::family(lab, "web"), "restart");
        let old = node.run(&task);
        old.kill_executor();
        task.run(2);
        let (daemon, mut heir) = (old.members[2], None);
        let reuse = || {
            signal(&daemon, Signal::Kill);
            heir = Some(eventually("the PID to be reused", || {
                fs::write("/proc/sys/kernel/ns_last_pid", (daemon.pid.0 - 1).to_string()).unwrap();
                Some(lab.spawn(lab.command("sleep").arg("1000"), "heir.log"))
                    .filter(|it| it.pid == daemon.pid)
            }));
        };
        let (exit, shown) = answered(&node.lab, &["reap", "--all", "--force"], reuse, "y");
        assert!(exit == 0 && shown.contains(&daemon.pid.to_string()), "{shown}");
        assert!(old.is_gone() && is_alive(&heir.unwrap()));
    });
}

#[test]
fn nothing_is_ended_that_cannot_be_put_on_record() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let task = on_loss(Task::plain(lab, "web"), "restart");
        let old = node.run(&task);
        old.kill_executor();
        task.run(2);
        let precious = lab.write("precious", "");
        std::fs::remove_file(lab.dir().join("audit.jsonl")).unwrap();
        std::os::unix::fs::symlink(precious, lab.dir().join("audit.jsonl")).unwrap();
        let document = node
            .lab
            .opsctl(&["reap", "--all", "--yes", "--json"])
            .exits(7)
            .says("audit log")
            .json();
        assert!(old.is_whole() && document["changed"] == false && lab.read("precious").is_empty());
        node.lab
            .with("OPSCTL_READ_ONLY", "1")
            .opsctl(&["reap", "--all", "--yes", "--audit-log=other"])
            .exits(4);
        node.lab.opsctl(&["reap", "--all", "--yes", "--audit-log=other"]).exits(0);
        assert!(old.is_gone());
    });
}

fn postgres_behind_a_script_shuts_down_and_only_a_stubborn_task_is_killed(node: &Node) {
    let (lab, server) = (&node.lab, Postgres::create(&node.lab, "db"));
    let tasks = [server.task(), Task::stubborn(lab, "deaf")].map(|it| on_loss(it, "restart"));
    let old = tasks.each_ref().map(|task| node.run(task));
    server.wait_until_ready();
    old.iter().for_each(|run| run.kill_executor());
    tasks.iter().for_each(|task| drop(task.run(2)));

    let document = lab.opsctl(&["reap", "--all", "--yes", "--json"]).exits(0).json();
    assert_eq!(server.state(), "shut down");
    let first = format!("SIGINT to {}, then to the others", old[0].main());
    assert!(document["plan"]["steps"].to_string().contains(&first), "{document}");
    let audit = lab.read("audit.jsonl");
    let record: serde_json::Value = serde_json::from_str(audit.lines().last().unwrap()).unwrap();
    for outcome in [&document["outcome"], &record["outcome"]] {
        let killed: Vec<_> =
            outcome["killed"].as_array().unwrap().iter().map(|it| &it["pid"]).collect();
        assert_eq!(killed, [old[1].main().0], "{outcome}");
        assert!(
            outcome["notes"].to_string().contains(&format!("{} had to be killed", old[1].main()))
        );
    }
}

#[test]
fn postgres_is_reaped_in_good_order_on_nomad() {
    if Postgres::is_available() {
        with_nomad(|lab| {
            postgres_behind_a_script_shuts_down_and_only_a_stubborn_task_is_killed(&Node::nomad(
                lab,
            ))
        });
    }
}

#[test]
fn postgres_is_reaped_in_good_order_on_the_embedded_agent() {
    if Postgres::is_available() {
        isolated(|lab| {
            postgres_behind_a_script_shuts_down_and_only_a_stubborn_task_is_killed(&Node::embedded(
                lab,
            ))
        });
    }
}

#[test]
fn a_reap_that_is_interrupted_or_hangs_leaves_nothing_frozen() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let task = on_loss(Task::stubborn(lab, "web"), "restart");
        node.run(&task);
        let faults = [Signal::Int, Signal::Term, Signal::Hup, Signal::Kill, Signal::Stop];
        for (fault, number) in faults.into_iter().zip(1..) {
            let run = task.run(number);
            run.kill_executor();
            task.run(number + 1);
            let mut command = node.lab.opsctl_command(&["reap", "--all", "--yes", "--force"]);
            let reap = lab.spawn(&mut command, "reap.log");
            // The process is frozen only for the length of one scan, so this does not sleep.
            let is_running = || {
                let process = os::process(run.main()).unwrap();
                process.is_some_and(|it| it.is_alive() && it.state != ProcessState::Stopped)
            };
            while is_running() && is_alive(&reap) {}
            Pinned::open(&reap).unwrap().inspect(|reap| reap.signal(fault).unwrap());
            wait_until(&format!("the frozen process to be killed after {fault}"), || run.is_gone());
        }
    });
}
