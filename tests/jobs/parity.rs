//! The same job files on real Nomad and on the embedded agent: what the tasks see, and their events.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::artifacts::{serve, shell, zip};
use super::files::fixture;
use super::opsctl;
use crate::agent::harness::Agent;
use crate::support::{Lab, Nomad, NomadOptions, eventually, free_port, with_nomad_from};

/// The embedded agent has no event for making a task's folder.
const NOMADS_OWN_EVENT: &str = "Task Setup";

/// Runs each job of the fixtures. Gives a line for each task's events, and each line of its output.
fn story(lab: &Lab, variables: &str, allocations: impl Fn(&str) -> Value) -> Vec<String> {
    let mut lines = Vec::new();
    for (job, exit) in [("offer", 0), ("sees", 0), ("fails", 7)] {
        let file = fixture(&format!("parity/{job}.nomad.hcl"));
        let run = format!("job run {} --wait --var-file {variables}", file.display());
        opsctl(lab, &run).exits(exit);
        let has_settled = |it: &Value| {
            job == "offer" || it["ClientStatus"] == "complete" || it["ClientStatus"] == "failed"
        };
        let all = eventually("the job to settle", || {
            allocations(job).as_array().cloned().filter(|all| all.iter().all(has_settled))
        });
        let tasks = all.iter().flat_map(|it| {
            let tasks = it["TaskStates"].as_object().unwrap().iter();
            tasks.map(|(task, state)| (task, (it["ID"].as_str().unwrap(), state)))
        });
        for (task, (id, state)) in tasks.collect::<BTreeMap<_, _>>() {
            let events = state["Events"].as_array().unwrap().iter();
            let events = events.map(|it| it["Type"].as_str().unwrap());
            let events: Vec<_> = events.filter(|it| *it != NOMADS_OWN_EVENT).collect();
            lines.push(format!("{task}: {} (failed: {})", events.join(", "), state["Failed"]));
            if job == "sees" {
                let read = || opsctl(lab, &format!("alloc logs {id} --task {task}")).stdout;
                let log = eventually("the log", || Some(read()).filter(|it| it.ends_with("end\n")));
                lines.extend(log.replace(id, "ID").lines().map(|line| format!("{task}> {line}")));
            }
        }
    }
    lines
}

#[test]
fn tasks_see_what_they_see_on_nomad_and_have_the_same_events() {
    with_nomad_from((1, 11), |lab| {
        lab.write("plain", "plain\n");
        zip(lab, "a.zip", "in/zip");
        shell(lab, "mkdir bin; echo 'echo packed' >bin/x; chmod 755 bin/x; tar czf a.tar.gz bin");
        fs::copy(fixture("parity/functions.tpl"), lab.dir().join("functions.tpl")).unwrap();
        let (url, sum) = (serve(lab), hex::encode(Sha256::digest("plain\n")));
        lab.write("v.hcl", format!("url = {url:?}\nsum = {sum:?}\nport = {}\n", free_port()));

        // Nomad turns `executeTemplate` off by default.
        let client = "client {\n template {\n function_denylist = [\"plugin\"]\n }\n}";
        let options = NomadOptions { client, ..NomadOptions::default() };
        let (nomad, agent) = (Nomad::start_with(lab, options), Agent::start(lab));
        let path = |job: &str| format!("job/{job}/allocations");
        let ours = story(&agent.lab, "v.hcl", |job| agent.get(&path(job)));
        let theirs = story(&nomad.client.lab, "v.hcl", |job| nomad.server.api(&path(job)));
        let missing = |from: &[String], all: &[String]| -> Vec<_> {
            all.iter().filter(|it| !from.contains(it)).cloned().collect()
        };
        assert!(
            ours == theirs,
            "only ours: {:#?}\nonly Nomad's: {:#?}",
            missing(&theirs, &ours),
            missing(&ours, &theirs)
        );
        assert!(ours.contains(&"render> add: 5 3.5".to_owned()), "{ours:#?}");
    });
}
