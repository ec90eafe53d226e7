//! What a task is given, and how it is started, restarted and stopped.

use std::fs;

use opsctl::model::{Signal, UserId};
use opsctl::os;
use serde_json::{Value, json};

use super::crashes::{arm, with_crash_points};
use super::harness::{Agent, SECOND, alive, batch, job_of, kill, service, task, with};
use crate::support::{
    eventually, identity_of, isolated, isolated_as_root, signal, skip, wait_until,
};

/// Runs batch work to its end, and returns its output.
fn output_of(agent: &Agent, job: &Value) -> String {
    let id = job["ID"].as_str().unwrap();
    agent.run(job);
    assert_eq!(agent.wait_finished(id), ["complete"], "{}", agent.events(id));
    agent.stdout(agent.allocations(id)[0]["ID"].as_str().unwrap())
}

#[test]
fn a_task_gets_its_variables_ports_and_templates() {
    isolated(|lab| {
        let agent = Agent::start_with(lab, &["--meta", "rack=r7"]);
        let script = "#!/bin/sh\necho \"$1\"; pwd; env";
        let mut job = batch("show", "");
        job["Meta"] = json!({ "my-key": "in ${NOMAD_DC}" });
        let job = with(
            job,
            "Tasks/0/Config",
            json!({ "command": "local/show", "args": ["${meta.rack} ${OWN} ${x}"] }),
        );
        let job =
            with(job, "Tasks/0/Env", json!({ "OWN": "${attr.kernel.name}:${NOMAD_PORT_fixed}" }));
        let ports = json!({ "DynamicPorts": [{ "Label": "http" }], "ReservedPorts": [{ "Label": "fixed", "Value": 81 }] });
        let templates = json!([
            { "EmbeddedTmpl": script, "DestPath": "local/show", "Perms": "755" },
            { "EmbeddedTmpl": "SECRET='a b'", "DestPath": "${NOMAD_SECRETS_DIR}/env", "Envvars": true },
        ]);
        let output = output_of(
            &agent,
            &with(with(job, "Networks", json!([ports])), "Tasks/0/Templates", templates),
        );

        let id = agent.allocations("show")[0]["ID"].as_str().unwrap().to_owned();
        let ports =
            &agent.get(&format!("allocation/{id}"))["AllocatedResources"]["Shared"]["Ports"];
        let folder = agent.data.join("alloc").join(&id);
        for line in [
            "r7 linux:81 ${x}".to_owned(),
            format!("{}/t", folder.display()),
            format!("NOMAD_ALLOC_DIR={}/alloc", folder.display()),
            format!("NOMAD_ALLOC_ID={id}"),
            "NOMAD_ALLOC_NAME=show.g[0]".to_owned(),
            format!("NOMAD_ADDR_http=127.0.0.1:{}", ports[1]["Value"]),
            "NOMAD_META_MY_KEY=in dc1".to_owned(),
            "SECRET=a b".to_owned(),
        ] {
            assert!(output.lines().any(|found| found == line), "no {line} in\n{output}");
        }
        assert_eq!(fs::read_to_string(folder.join("t/secrets/env")).unwrap(), "SECRET='a b'");
    });
}

#[test]
fn a_task_inherits_no_secret_descriptor_or_signal_setting() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.end(Signal::Term);
        let tainted = r#"trap '' HUP USR1 CHLD; ulimit -Sn 500; echo 100 >/proc/self/oom_score_adj
            NOMAD_TOKEN=secret exec "$0" agent --data-dir data 7</dev/zero"#;
        agent.process =
            lab.spawn(lab.command("bash").args(["-c", tainted]).arg(lab.program()), "agent.log");
        agent.revive();
        let job = with(
            service("web", ""),
            "Tasks/0/Config",
            json!({ "command": "sleep", "args": ["1000"] }),
        );
        agent.run(&job);
        let run = agent.only_run();
        let (main, executor) = (run.main.unwrap().pid, run.executor.unwrap().pid);
        let read = |file: &str| fs::read_to_string(format!("/proc/{main}/{file}")).unwrap();

        wait_until("only three descriptors, and a reader of each output", || {
            let open = fs::read_dir(format!("/proc/{main}/fd")).unwrap();
            open.map(|it| it.unwrap().file_name()).eq(["0", "1", "2", "60", "61"])
        });
        assert!(!read("environ").contains("NOMAD_TOKEN"));
        assert!(read("status").contains("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000"));
        assert_eq!(read("oom_score_adj"), "0\n");
        assert!(read("limits").contains("Max open files            500 "));
        let process = os::process(main).unwrap().unwrap();
        assert_eq!((process.parent, process.session, process.group), (executor, executor, main));
        let stdout = fs::read_link(format!("/proc/{main}/fd/1")).unwrap();
        assert_eq!(stdout, agent.run_folder(&run).join("stdout"));
    });
}

#[test]
fn a_task_of_another_user_can_use_its_own_folders_and_not_the_agents() {
    isolated_as_root(|lab| {
        let agent = Agent::start(lab);
        let script = r#"id -un >/dev/stdout; touch x "$NOMAD_TASK_DIR/x" "$NOMAD_SECRETS_DIR/x" "$NOMAD_ALLOC_DIR/data/x" &&
            ! mv "$NOMAD_ALLOC_DIR/logs" "$NOMAD_ALLOC_DIR/moved" && ! ls ../../../runs && ! cat ../../../state.jsonl"#;
        let job = with(batch("guest", script), "Tasks/0/User", "nobody");
        assert_eq!(output_of(&agent, &with(job, "RestartPolicy/Attempts", 0)), "nobody\n");
    });
}

#[test]
fn a_task_that_cannot_start_says_why_and_a_missing_command_is_not_tried_again() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        for (id, path, value, why) in [
            ("command", "Tasks/0/Config/command", "/no/such", "cannot run /no/such: No such file"),
            ("folder", "Tasks/0/Config/work_dir", "/no/such", "cannot work in /no/such"),
            ("user", "Tasks/0/User", "no-such-user", "cannot run as no-such-user"),
        ] {
            agent.run(&with(with(service(id, "true"), path, value), "RestartPolicy/Attempts", 1));
            assert_eq!(agent.wait_finished(id), ["failed"]);
            let events = agent.events(id);
            let tries = if id == "command" { 1 } else { 2 };
            assert!(
                events.matches(why).count() == tries && !events.contains("Started"),
                "{events}"
            );
        }
    });
}

#[test]
fn a_new_way_to_stop_restarts_nothing_and_applies_to_the_run_that_is_alive() {
    isolated(|lab| {
        let mut agent = Agent::start(&with_crash_points(lab));
        let script = r#"trap 'echo HUP >"$HOME/told"; exit' HUP; trap '' INT; echo >"$HOME/ready"
            while :; do sleep 0.05; done"#;
        let job = with(service("web", script), "Tasks/0/KillTimeout", 0);
        agent.run(&job);
        let run = agent.only_run();
        wait_until("its traps", || !lab.read("ready").is_empty());
        let job = with(job, "Tasks/0/KillTimeout", 3600 * SECOND);
        let mut job = with(with(job, "Tasks/0/KillSignal", "SIGHUP"), "RestartPolicy/Attempts", 7);
        job["Name"] = "another".into();
        agent.run(&job);
        agent.restart();
        assert_eq!((agent.only_run().main, agent.statuses("web").len()), (run.main, 1));
        // It dies once it has saved the stop, so the next agent carries it out.
        arm(lab, "agent-acting");
        _ = agent.try_call("DELETE", "job/web", &Value::Null);
        wait_until("the new signal", || {
            agent.revive();
            lab.read("told") == "HUP\n"
        });
    });
}

#[test]
fn hooks_run_in_their_order_and_the_leader_ends_the_rest() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let say = |word: &str| format!(r#"echo {word} >>"$HOME/story""#);
        let hook = |name: &str, script: &str, hook: &str, sidecar: bool| {
            let mut task = task(name, script);
            task["Lifecycle"] = json!({ "Hook": hook, "Sidecar": sidecar });
            task
        };
        let lasting = |name| {
            format!(
                r#"trap '{}; exit' INT; touch "$HOME/{name}"; while sleep 0.02; do :; done"#,
                say(name)
            )
        };
        let wait = r#"cd; until [ -e proxy -a -e follower -a -e announced ]; do sleep 0.02; done"#;
        let mut leader = task("t", &format!("{wait}; {}", say("leader")));
        leader["Leader"] = true.into();
        let tasks = vec![
            hook("clean", &say("clean"), "poststop", false),
            hook(
                "announce",
                r#"grep -q init "$HOME/story" && touch "$HOME/announced""#,
                "poststart",
                false,
            ),
            leader,
            task("follower", &format!(r#"{}; {}"#, say("main"), lasting("follower"))),
            hook("proxy", &lasting("proxy"), "prestart", true),
            hook("init", &format!("sleep 0.2; {}", say("init")), "prestart", false),
        ];
        output_of(&agent, &job_of("play", "batch", tasks));
        assert_eq!(lab.read("story"), "init\nmain\nleader\nfollower\nproxy\nclean\n");
    });
}

#[test]
fn a_failing_task_is_restarted_then_rescheduled_then_given_up() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let job =
            with(batch("flaky", r#"echo >>"$HOME/tries"; exit 3"#), "RestartPolicy/Attempts", 2);
        let policy = json!({ "Attempts": 1, "Interval": 3600 * SECOND, "Delay": SECOND / 10, "DelayFunction": "constant", "Unlimited": false });
        agent.run(&with(job, "ReschedulePolicy", policy));
        wait_until("the job to die", || agent.get("job/flaky")["Status"] == "dead");
        assert_eq!(
            (agent.statuses("flaky"), lab.read("tries").len()),
            (vec!["failed".into(); 2], 6)
        );
        assert!(agent.events("flaky").contains("exit code 3"));
    });
}

#[test]
fn a_stop_waits_its_delay_sends_the_kill_signal_and_escalates_for_a_stubborn_child() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = r#"trap 'echo got it; exit' USR1
            sh -c 'trap "" USR1 TERM; echo $$ >"$HOME/child"; exec sleep 1000' & wait"#;
        let job = with(service("web", script), "Tasks/0/KillSignal", "SIGUSR1");
        let job = with(job, "Tasks/0/KillTimeout", 2 * SECOND);
        agent.run(&with(job, "Tasks/0/ShutdownDelay", SECOND));
        let child = identity_of(eventually("the child", || lab.read("child").trim().parse().ok()));
        let run = agent.only_run();

        agent.call("DELETE", "job/web", Value::Null);
        agent.wait_finished("web");
        let events = agent.events("web");
        assert!(
            events.find("Waiting for shutdown delay").unwrap() < events.find("Killing").unwrap()
        );
        assert_eq!((alive(&[child]), &*agent.stdout(run.alloc_id.as_str())), (0, "got it\n"));
    });
}

#[test]
fn signals_and_restarts_work_after_both_supervisors_were_lost() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&service("web", "trap 'echo hup' HUP; echo up; while sleep 0.02; do :; done"));
        let first = agent.only_run();
        let id = first.alloc_id.as_str();
        wait_until("the trap", || agent.stdout(id) == "up\n");
        kill(&[agent.process, first.executor.unwrap()]);
        agent.revive();
        agent.only_run();

        agent.call("PUT", &format!("client/allocation/{id}/signal"), json!({ "Signal": "SIGHUP" }));
        wait_until("the signal", || agent.stdout(id) == "up\nhup\n");
        signal(&first.main.unwrap(), Signal::Stop);
        agent.call("PUT", &format!("client/allocation/{id}/restart"), json!({}));
        wait_until("the restart", || agent.stdout(id) == "up\nhup\nup\n");
        assert_eq!(alive(&[first.main.unwrap()]), 0);
    });
}

#[test]
fn an_allocation_that_does_not_fit_waits_and_an_update_that_does_not_fit_stops_nothing() {
    isolated(|lab| {
        let agent = Agent::start_with(lab, &["--memory", "50"]);
        let sleeper = |id| service(id, "exec sleep 1000");
        agent.run(&sleeper("first"));
        agent.run(&sleeper("second"));
        assert_eq!(agent.waiting("second"), "it needs 32 MB of memory, and 18 of 50 are free");
        agent.stop("first");
        let run = agent.only_run();

        let windows =
            json!([{ "LTarget": "${attr.kernel.name}", "Operand": "=", "RTarget": "windows" }]);
        agent.run(&with(sleeper("second"), "Constraints", windows));
        let why = agent.get("job/second")["StatusDescription"].to_string();
        assert!(why.contains("version 1 does not fit: the constraint"), "{why}");
        assert_eq!(agent.runs(), [run]);
    });
}

#[test]
fn a_task_that_outgrows_its_memory_is_killed_and_the_kernel_is_quoted() {
    // Root's tests run in a sealed subtree, which cannot pass the controller on.
    let delegated = os::ContainmentSource::find(true).can_limit_memory();
    if !delegated || os::current_user() == UserId::ROOT {
        let why = "it needs an ordinary user to whom the memory controller is delegated";
        return skip("agent::tasks (memory limits)", why);
    }
    isolated(|lab| {
        let agent = Agent::start(lab);
        let job = batch("greedy", r#"exec perl -e '$x = "x" x $ARGV[0]' 64000000"#);
        agent.run(&with(job, "RestartPolicy/Attempts", 0));
        assert_eq!(agent.wait_finished("greedy"), ["failed"]);
        assert!(agent.events("greedy").contains("lack of memory"));
    });
}
