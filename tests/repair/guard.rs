use std::os::unix::process::ExitStatusExt;

use opsctl::model::Signal;
use opsctl::os;

use crate::support::{
    Family, Finished, Lab, Nomad, Postgres, Task, identity_of, is_alive, isolated, signal,
    wait_until, with_nomad,
};

/// A family in which every process holds one lock, so that an overlap of two runs leaves a trace.
/// All of it ignores the polite signals.
const EXCLUSIVE: &str = r#"exec 9>>"$1.lock"; flock -n 9 || echo $$ >>"$1.overlaps"
trap '' INT TERM
sleep 100000 &
(setsid env -i /bin/sh -c 'echo $0 $1 $$ >>"$2"; exec sleep 100000' $$ $! "$1" >/dev/null 2>&1 &)
exec sleep 100000"#;

fn guarded(lab: &Lab, nomad: &Nomad) -> Task {
    let task = Task::of(lab, "web", EXCLUSIVE);
    nomad.submit(&task.hcl_under(&[
        lab.program().to_str().unwrap(),
        "guard",
        "--kill-timeout=300ms",
        "--",
    ]));
    task
}

fn guard_of(run: &Family) -> opsctl::model::Identity {
    identity_of(os::process(run.main()).unwrap().unwrap().parent)
}

/// `OPSCTL_TEST_ROUNDS=100` makes it the full trial.
#[test]
fn executor_kills_give_no_overlap_and_no_survivor() {
    with_nomad(|lab| {
        let rounds =
            std::env::var("OPSCTL_TEST_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap());
        let nomad = Nomad::start(lab);
        let task = guarded(lab, &nomad);
        for number in 1..=rounds {
            let run = task.run(number);
            run.kill_executor();
            assert!(task.run(number + 1).is_whole() && run.is_gone(), "round {number}");
        }
        assert_eq!(lab.read("web.pids.overlaps"), "");
        nomad.client.lab.diagnosed(&[]);
    });
}

#[test]
fn a_new_run_ends_the_old_one_whatever_became_of_its_guard() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let task = guarded(lab, &nomad);
        let faults: [&dyn Fn(&Family); 4] = [
            &|run| signal(&run.members[0], Signal::Kill),
            &|run| signal(&guard_of(run), Signal::Kill),
            &|run| {
                let guard = guard_of(run);
                signal(&guard, Signal::Stop);
                run.kill_executor();
                signal(&guard, Signal::Kill);
            },
            // The restarted agent gives up on a frozen executor, whose guard sees nothing amiss.
            &|run| {
                nomad.client.wait_until_running(1);
                signal(&run.executor, Signal::Stop);
                nomad.client.stop(Signal::Kill);
                nomad.client.resume();
            },
        ];
        for (fault, number) in faults.into_iter().zip(1..) {
            let run = task.run(number);
            fault(&run);
            assert!(task.run(number + 1).is_whole() && run.is_gone(), "fault {number}");
        }
        assert_eq!(lab.read("web.pids.overlaps"), "");
    });
}

#[test]
fn stdio_signals_and_the_exit_status_pass_through() {
    isolated(|lab| {
        let guard = |script: &str| lab.opsctl_command(&["guard", "--", "/bin/sh", "-c", script]);
        let input = std::fs::File::open(lab.write("input", "hello\n")).unwrap();
        let finished = Finished::of(guard("cat; echo oops >&2; exit 3").stdin(input)).exits(3);
        assert_eq!((&*finished.stdout, &*finished.stderr), ("hello\n", "oops\n"));
        assert_eq!(guard("kill -USR2 $$").status().unwrap().signal(), Some(libc::SIGUSR2));
        lab.opsctl(&["guard", "--", "/no/such/program"]).exits(127).says("/no/such/program");

        let script = "trap 'echo hup' HUP; trap 'echo int; exit' INT; (setsid sleep 100000 & echo $! >daemon); \
                      echo ready; while :; do sleep 0.05; done";
        let running = lab.spawn(&mut guard(script), "said");
        wait_until("the command", || lab.read("said") == "ready\n");
        let daemon = identity_of(lab.read("daemon").trim().parse().unwrap());
        signal(&running, Signal::Hup);
        wait_until("the first signal", || lab.read("said") == "ready\nhup\n");
        signal(&running, Signal::Int);
        wait_until("the guard to end", || !is_alive(&running));
        assert!(lab.read("said").starts_with("ready\nhup\nint\n") && !is_alive(&daemon));
    });
}

#[test]
fn two_guards_of_one_run_leave_each_other_alone() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let guard = format!("{} guard --kill-timeout=0s -- /bin/sh -c", lab.program().display());
        let script = format!(
            r#"for _ in 1 2; do {guard} 'echo $$ >>"$0"; exec sleep 100000' "$1" & done; wait"#
        );
        let task = Task::of(lab, "pair", &script);
        nomad.submit(&task.hcl());
        let pair = [task.run(1), task.run(2)];
        assert!(pair.iter().all(Family::is_whole));
    });
}

#[test]
fn nomads_stop_reaches_postgres_behind_a_script() {
    if !Postgres::is_available() {
        return;
    }
    with_nomad(|lab| {
        let (nomad, server) = (Nomad::start(lab), Postgres::create(lab, "db"));
        let task = server.task();
        nomad.submit(&task.hcl_under(&[lab.program().to_str().unwrap(), "guard", "--"]));
        server.wait_until_ready();
        let run = task.run(1);
        nomad.server.cli(&["job", "stop", "-detach", "db"]).exits(0);
        wait_until("the task to end", || run.is_gone());
        assert_eq!(server.state(), "shut down");
    });
}

#[test]
fn a_process_that_keeps_forking_and_exiting_does_not_outlive_its_guard() {
    isolated(|lab| {
        let hopper = "$end = time + 100; while (time < $end) { select undef, undef, undef, 0.001; fork and exit }";
        let script = format!("exec 9>lock; flock 9; perl -e '{hopper}'");
        for _ in 0..30 {
            let guard = lab.opsctl_command(&["guard", "--", "sh", "-c", &script]).status();
            assert!(guard.unwrap().success());
            std::fs::File::open(lab.dir().join("lock")).unwrap().try_lock().expect("a survivor");
        }
    });
}
