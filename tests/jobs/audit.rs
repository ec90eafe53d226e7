//! The audit records of everyday actions.

use serde_json::Value;

use super::{CHATTY, job_file};
use crate::support::{Nomad, Task, isolated, with_nomad};

#[test]
fn everyday_actions_are_recorded_without_the_jobs_variables() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let run = |words: &str| nomad.opsctl(&words.split(' ').collect::<Vec<_>>());
        let never = "reschedule {\n attempts = 0\n unlimited = false\n}";
        lab.write("web.hcl", job_file("web", "service", CHATTY, "", ""));
        lab.write(
            "bad.hcl",
            job_file("bad", "batch", "echo $GREETING >&2; sleep 1; exit 3", never, ""),
        );
        run("job run web.hcl --var greeting=hunter2").exits(0);
        run("job run bad.hcl --var greeting=hunter2 --detach").exits(0);
        crate::support::wait_until("the failure", || {
            nomad.server.api("job/bad")["Status"] == "dead"
        });
        run("job run bad.hcl --var greeting=hunter2").exits(7).says("stderr: hunter2");
        run("alloc signal web -s HUP --yes").exits(0).says("(web.g[0]), on Nomad");
        let agent = run("job status web --json").exits(0).json()["agent"].take();
        assert!(agent["kind"] == "nomad" && agent.get("local").is_none(), "{agent}");
        run("job stop web --dry-run").exits(0).says("have the agent stop job web");
        run("job stop web --yes").exits(0);
        run("fleet doctor --class none --yes").exits(64);
        run("fleet doctor --program /absent --yes").exits(3);

        let log = lab.read("audit.jsonl");
        assert!(!log.contains("hunter2"), "{log}");
        let records: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
        assert!(records.iter().all(|it| it["agent"].get("local").is_none()), "{log}");
        let actions: Vec<_> = (records.chunks(2))
            .map(|it| {
                format!("{} {}", it[0]["plan"]["command"][2], it[1]["outcome"]["ending"])
                    .replace('"', "")
            })
            .collect();
        assert_eq!(
            actions,
            ["run done", "run done", "run failed", "signal done", "stop done", "doctor done"]
        );
    });
}

#[test]
fn the_processes_of_a_stopped_job_are_recorded_without_their_arguments() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let script = "echo $$ >>\"$1\"; while :; do sleep 1; done";
        let task = Task::of(lab, "web", script).argument("hunter2");
        nomad.submit(&task.hcl());
        task.run(1).kill_executor();
        task.run(2);
        // The orphan is in the plan if Nomad would kill it, and otherwise it survives.
        nomad.opsctl(&["job", "stop", "web", "--yes", "--json"]).says("hunter2");
        let log = lab.read("audit.jsonl");
        assert!(log.contains(r#""command":"sh""#) && !log.contains("hunter2"), "{log}");
    });
}

#[test]
fn bare_opsctl_shows_the_help_without_internal_commands() {
    isolated(|lab| {
        let help = lab.opsctl(&[]).exits(64).says("Usage: opsctl").says("Check a node").stderr;
        assert!(!help.contains("stand-in") && !help.contains("demo-"), "{help}");
        let document = lab.opsctl(&["--json"]).exits(64).json();
        assert_eq!(document["error"]["message"], "a command is required");
    });
}
