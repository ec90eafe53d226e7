//! `job plan`, `history`, `revert`, `restart` and `periodic force`, and `alloc exec`, on both agents.

use std::fs::File;

use serde_json::json;

use super::{CHATTY, job_file, json, opsctl, wait_for_log};
use crate::agent::harness::Agent;
use crate::support::{Finished, Lab, Nomad, isolated, with_nomad};

fn a_service_is_planned_reverted_and_restarted(lab: &Lab) {
    lab.write("web.hcl", job_file("web", "service", CHATTY, "", ""));
    opsctl(lab, "job plan web.hcl").exits(0).says("is new").says("1 new");
    assert_eq!(json(lab, "job status", 0)["jobs"], json!([]));
    opsctl(lab, "job run web.hcl --detach").exits(0);
    wait_for_log(lab, "web", "start hello\n");
    opsctl(lab, "job plan web.hcl").exits(0).says("is unchanged");
    opsctl(lab, "job plan web.hcl --var greeting=hi").exits(0).says("GREETING").says("1 replaced");

    opsctl(lab, "job run web.hcl --var greeting=hi --detach").exits(0);
    wait_for_log(lab, "web", "start hi\n");
    opsctl(lab, "job history web").exits(0).says("version 1, current").says(r#""hi""#);
    opsctl(lab, "job revert web 7").exits(64).says("has no version 7");
    assert_eq!(json(lab, "job revert web 0", 0)["job"]["version"], 2);
    wait_for_log(lab, "web", "start hello\n");

    opsctl(lab, "job restart web").exits(4);
    opsctl(lab, "job restart web --yes").exits(0);
    wait_for_log(lab, "web", "start hello\nstart hello\n");
}

fn a_command_runs_inside_a_task(lab: &Lab) {
    let exec = |flag, script| {
        lab.opsctl_command(&["alloc", "exec", flag, "web", "--", "sh", "-c", script])
    };
    let mut plain = exec("-T", "cat; echo $GREETING; echo oops >&2; exit 9");
    let plain = Finished::of(plain.stdin(File::open(lab.write("input", "typed\n")).unwrap()));
    let plain = plain.exits(9);
    assert_eq!((&*plain.stdout, &*plain.stderr), ("typed\nhello\n", "oops\n"));
    Finished::of(&mut exec("-t", "test -t 0 && test -t 1")).exits(0);
    Finished::of(exec("-T", "true").arg("").env("OPSCTL_READ_ONLY", "1")).exits(4);
}

fn batch_work_is_awaited_and_runs_again_only_when_asked_to(lab: &Lab) {
    let script = format!("echo $GREETING >>{}/work; test $GREETING = hello", lab.dir().display());
    lab.write("work.hcl", job_file("work", "batch", &script, "reschedule { attempts = 0 }", ""));
    assert_eq!(json(lab, "job run work.hcl --wait", 0)["outcome"], "complete");
    opsctl(lab, "job run work.hcl --wait").exits(0).says("opsctl job restart work");
    assert_eq!(lab.read("work"), "hello\n");
    opsctl(lab, "job restart work --wait").exits(0);
    assert_eq!(lab.read("work"), "hello\nhello\n");

    let file = job_file("nightly", "batch", &script, "reschedule { attempts = 0 }", "");
    lab.write(
        "nightly.hcl",
        file.replace("group ", "periodic { cron = \"0 0 1 1 ? 2099\" }\ngroup "),
    );
    opsctl(lab, "job run nightly.hcl --var greeting=bad").exits(0);
    opsctl(lab, "job periodic force nightly --wait").exits(7).says("Terminated");
    opsctl(lab, "job status nightly").exits(0).says("nightly/periodic-");
    assert_eq!(lab.diagnosed(&["batch-failed"]).finding("batch-failed")["severity"], "warning");
    opsctl(lab, "job periodic force work").exits(4);
}

fn every_story(lab: &Lab) {
    a_service_is_planned_reverted_and_restarted(lab);
    a_command_runs_inside_a_task(lab);
    batch_work_is_awaited_and_runs_again_only_when_asked_to(lab);
}

#[test]
fn on_the_embedded_agent_jobs_are_planned_reverted_restarted_and_entered() {
    isolated(|lab| every_story(&Agent::start(lab).lab));
}

#[test]
fn on_nomad_jobs_are_planned_reverted_restarted_and_entered() {
    with_nomad(|lab| every_story(&Nomad::start(lab).client.lab));
}
