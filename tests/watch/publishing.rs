//! Verdicts in Nomad's variables, under the policies that the manual gives.

use serde_json::json;

use crate::support::{Lab, Nomad, NomadOptions, Task, eventually, with_nomad};

/// Registers the policy of this name in docs/watch.md.
fn apply_policy(nomad: &Nomad, name: &str, flags: &[&str]) {
    let manual = include_str!("../../docs/watch.md");
    let rules =
        manual.split_once(&format!("# {name}.hcl\n")).unwrap().1.split_once("```").unwrap().0;
    let file = nomad.server.lab.write(&format!("{name}.hcl"), rules);
    let apply = [&["acl", "policy", "apply"], flags, &[name, file.to_str().unwrap()]].concat();
    nomad.server.cli(&apply).exits(0);
}

/// The system job of `packaging/`, with no rights but its policy's.
fn run_watch(nomad: &Nomad, lab: &Lab) {
    apply_policy(nomad, "watch", &["-namespace=default", "-job=opsctl-watch"]);
    let job = lab.write("watch.nomad.hcl", include_str!("../../packaging/watch.nomad.hcl"));
    let history = format!("--history-dir={}", lab.dir().join("history").display());
    let variables = [
        format!("-var=program={}", lab.program().display()),
        format!("-var=flags={}", json!(["--publish", history])),
    ];
    let [program, flags] = variables.each_ref().map(String::as_str);
    nomad.server.cli(&["job", "run", "-detach", program, flags, job.to_str().unwrap()]).exits(0);
}

#[test]
fn a_published_verdict_follows_the_node_and_a_missing_or_stale_one_is_unchecked() {
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { acls: true, ..Default::default() });
        apply_policy(&nomad, "reader", &[]);
        let token = nomad.server.cli(&["acl", "token", "create", "-json", "-policy=reader"]).json();
        let reader = nomad.server.lab.with("NOMAD_TOKEN", token["SecretID"].as_str().unwrap());
        let fleet =
            |flags: &[&str]| reader.opsctl(&[&["fleet", "doctor", "--published"], flags].concat());
        let verdict = |exit| {
            eventually(&format!("exit {exit}"), || {
                Some(fleet(&[])).filter(|it| it.code == Some(exit))
            })
        };
        fleet(&[]).exits(3).says("has published nothing");
        nomad.server.lab.opsctl(&["watch"]).exits(64).says("no tasks on this host");

        let task = Task::plain(lab, "web");
        nomad.submit(&task.hcl());
        run_watch(&nomad, lab);
        verdict(0).says("1 healthy");
        fleet(&["--max-age=1ms"]).exits(3).says("its published report is");
        task.run(1).kill_executor();
        verdict(2).says("web");
        assert_eq!(nomad.server.api("jobs").as_array().unwrap().len(), 2);
        // 1.6 takes no write from a job that has been stopped.
        if Nomad::is_at_least(lab, 1, 7) {
            nomad.server.cli(&["job", "stop", "-detach", "opsctl-watch"]).exits(0);
            verdict(3).says("its watch has been stopped");
        }
    });
}
