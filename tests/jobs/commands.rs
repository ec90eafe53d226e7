//! `opsctl job` and the actions of `opsctl alloc`. Each story runs on both agents.

use serde_json::json;

use super::{CHATTY, job_file, json, opsctl, wait_for_log};
use crate::agent::harness::Agent;
use crate::support::{
    Finished, Lab, Nomad, NomadOptions, Task, is_alive, isolated, wait_until, with_nomad,
};

fn a_service_is_run_changed_handled_and_stopped(lab: &Lab) {
    lab.write("web.hcl", job_file("web", "service", CHATTY, "", ""));
    opsctl(lab, "job validate web.hcl").exits(0).says("job web is valid");
    assert_eq!(json(lab, "job status", 0)["jobs"], json!([]));

    let first = json(lab, "job run web.hcl", 0);
    assert_eq!((&first["changed"], &first["outcome"]), (&json!(true), &json!("running")));
    let again = json(lab, "job run web.hcl", 0);
    assert_eq!((&again["changed"], &again["allocations"]), (&json!(false), &first["allocations"]));
    wait_for_log(lab, "web", "start hello\n");

    let second = json(lab, "job run web.hcl --var greeting=${x}é", 0);
    assert_eq!(second["job"]["version"], 1);
    let id = second["allocations"][0]["id"].as_str().unwrap();
    assert_ne!(id, first["allocations"][0]["id"]);
    wait_for_log(lab, &id[..7], "start ${x}é\n");
    wait_until("stderr", || json(lab, "alloc logs web --stderr", 0)["text"] == "oops\n");
    let both = opsctl(lab, "alloc logs web --both").exits(0).stdout;
    assert_eq!(both, "stdout | start ${x}é\nstderr | oops\n");
    assert_eq!(json(lab, "alloc logs web --both", 0)["logs"][1]["text"], "oops\n");
    opsctl(lab, "job status web").exits(0).says(&id[..8]).says("run/running");
    wait_until("the list", || json(lab, "job status", 0)["jobs"][0]["running"] == 1);

    let follow = &mut lab.opsctl_command(&["alloc", "logs", "-f", "-n", "1", id]);
    lab.spawn(follow, "followed");
    wait_until("the follower", || lab.read("followed") == "start ${x}é\n");
    for unconfirmed in
        ["alloc signal -s hup web", "alloc restart web", "alloc stop web", "job stop web"]
    {
        opsctl(lab, unconfirmed).exits(4);
        opsctl(lab, &format!("{unconfirmed} --yes --read-only")).exits(4);
    }
    assert_eq!(json(lab, "alloc signal -s hup web.g[0] -y", 0)["tasks"], json!(["t"]));
    wait_until("the signal", || lab.read("followed").ends_with("hup\n"));
    assert_eq!(opsctl(lab, "alloc logs web -n 1").stdout, "hup\n");
    opsctl(lab, "alloc restart web --task none -y").exits(64).says("one of: t");
    opsctl(lab, "alloc restart web -y").exits(0);
    wait_until("a new run", || lab.read("followed") == "start ${x}é\nhup\nstart ${x}é\n");

    assert_eq!(json(lab, "alloc stop web -y", 0)["changed"], true);
    assert_eq!(
        json(lab, &format!("alloc status {id}"), 0)["allocations"][0]["client_status"],
        "complete"
    );
    assert_eq!(json(lab, &format!("alloc stop {id} -y"), 0)["changed"], false);
    opsctl(lab, &format!("alloc restart {id} -y")).exits(4);
    assert_ne!(json(lab, "job run web.hcl -var=greeting=${x}é", 0)["allocations"][0]["id"], id);

    opsctl(lab, "job stop we -y").exits(64).says("did you mean web?");
    assert_eq!(json(lab, "job stop web -y", 0)["changed"], true);
    let left = json(lab, "job status web", 0);
    assert!(
        left["allocations"].as_array().unwrap().iter().all(|it| it["client_status"] == "complete")
    );
    assert_eq!(json(lab, "job stop web -y", 0)["changed"], false);
    opsctl(lab, "job stop web --purge -y").exits(0);
    opsctl(lab, "job status web").exits(64);
}

fn a_job_that_does_not_run_says_why(lab: &Lab) {
    // Behind a hook the main task is never seen running, however slow the machine is.
    let hook = |script: &str| {
        let config = format!("config {{\n command = \"sh\"\n args = [\"-c\", {script:?}]\n}}");
        format!(
            "task \"p\" {{\n driver = \"raw_exec\"\n lifecycle {{ hook = \"prestart\" }}\n{config}\n}}"
        )
    };
    lab.write(
        "crash.hcl",
        job_file("crash", "service", "true", &hook("echo no config >&2; exit 3"), ""),
    );
    opsctl(lab, "job run crash.hcl").exits(7).says("task p: Terminated").says(" 3;");
    wait_until("its last words", || {
        opsctl(lab, "job run crash.hcl").stderr.contains("stderr: no config")
    });

    let constraint = "constraint {\n attribute = attr.kernel.name\n value = \"plan9\"\n}";
    lab.write("unfit.hcl", job_file("unfit", "service", "true", constraint, ""));
    let unfit = json(lab, "job run unfit.hcl", 6);
    assert_eq!((&unfit["changed"], &unfit["outcome"]), (&json!(true), &json!("unplaced")));
    assert!(unfit["error"]["message"].as_str().unwrap().contains("plan9"), "{unfit}");

    lab.write("slow.hcl", job_file("slow", "service", "true", &hook("exec sleep 1000"), ""));
    opsctl(lab, "job run slow.hcl --timeout 1s").exits(6).says("0 of 1 running");

    lab.write("typo.hcl", job_file("typo", "service", "true", "cuont = 2", ""));
    let typo = json(lab, "job run typo.hcl", 64);
    assert_eq!((&typo["changed"], &typo["diagnostics"][0]["line"]), (&json!(false), &json!(7)));
    lab.write("twins.hcl", job_file("twins", "system", "true", "count = 2", ""));
    opsctl(lab, "job run twins.hcl").exits(64).says("twins.hcl");
    assert_eq!(json(lab, "job status", 0)["jobs"].as_array().unwrap().len(), 3);
}

fn local_files_reach_the_task_and_its_escapes_stay_text(lab: &Lab) {
    lab.write("motd", "\u{1b}[2J ${kept}\n");
    let template = "template {\n data = file(\"motd\")\n destination = \"local/motd\"\n}";
    lab.write("cat.hcl", job_file("cat", "batch", "cat local/motd", "", template));
    let mut from_stdin = lab.opsctl_command(&["job", "run", "-"]);
    from_stdin.stdin(std::fs::File::open(lab.dir().join("cat.hcl")).unwrap());
    Finished::of(&mut from_stdin).exits(0);
    wait_for_log(lab, "cat", "\\u{1b}[2J ${kept}\n");
    assert_eq!(opsctl(lab, "alloc logs cat --raw").stdout, lab.read("motd"));
}

#[test]
fn on_the_embedded_agent_a_service_is_run_changed_handled_and_stopped() {
    isolated(|lab| a_service_is_run_changed_handled_and_stopped(&Agent::start(lab).lab));
}

#[test]
fn on_nomad_a_service_is_run_changed_handled_and_stopped() {
    with_nomad(|lab| a_service_is_run_changed_handled_and_stopped(&Nomad::start(lab).client.lab));
}

#[test]
fn on_the_embedded_agent_jobs_fail_with_their_reasons_and_read_local_files() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        a_job_that_does_not_run_says_why(&agent.lab);
        local_files_reach_the_task_and_its_escapes_stay_text(&agent.lab);
    });
}

#[test]
fn on_nomad_jobs_fail_with_their_reasons_and_read_local_files() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        a_job_that_does_not_run_says_why(&nomad.client.lab);
        local_files_reach_the_task_and_its_escapes_stay_text(&nomad.client.lab);
    });
}

#[test]
fn nothing_is_dropped_silently_on_the_way_to_nomad() {
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { acls: true, ..NomadOptions::default() });
        lab.write("deploy.hcl", "namespace \"default\" { policy = \"write\" }");
        nomad.server.cli(&["acl", "policy", "apply", "deploy", "deploy.hcl"]).exits(0);
        let token = nomad.server.cli(&["acl", "token", "create", "-policy=deploy", "-json"]).json();
        let lab = &nomad.client.lab.with("NOMAD_TOKEN", token["SecretID"].as_str().unwrap());

        // The embedded agent has none of this, nor the function.
        let group = "ephemeral_disk { sticky = true }\nspread { attribute = formatdate(\"YYYY\", \"2030-01-31T23:00:00Z\") }";
        lab.write("rich.hcl", job_file("rich", "batch", "true", group, ""));
        opsctl(lab, "job validate --offline rich.hcl").exits(64).says("rich.hcl:8: formatdate");
        opsctl(lab, "job run rich.hcl --detach").exits(0);
        let stored = &nomad.server.api("job/rich")["TaskGroups"][0];
        assert_eq!(stored["EphemeralDisk"]["Sticky"], true);
        assert_eq!(stored["Spreads"][0]["Attribute"], "2030");

        let mut inspected = nomad.server.cli(&["job", "inspect", "rich"]).json();
        lab.write("rich.json", inspected.to_string());
        assert_eq!(json(lab, "job run rich.json --detach", 0)["diagnostics"], json!([]));
        inspected["Job"]["TaskGroups"][0]["Cuont"] = 2.into();
        lab.write("rich.json", inspected.to_string());
        opsctl(lab, "job run rich.json --detach")
            .exits(0)
            .says("does not know /TaskGroups/0/Cuont");

        opsctl(&lab.with("NOMAD_TOKEN", ""), "job run rich.hcl").exits(4).says("NOMAD_TOKEN");
    });
}

#[test]
fn what_nomad_prints_of_a_job_is_the_same_job_to_the_embedded_agent() {
    with_nomad(|lab| {
        let (nomad, agent) = (Nomad::start(lab), Agent::start(lab));
        for kind in ["service", "batch", "system"] {
            let file = job_file(kind, kind, "sleep 1000", "network {\n port \"p\" {}\n}", "");
            nomad.submit(&file);
            lab.write("job.hcl", file);
            lab.write("job.json", nomad.server.cli(&["job", "inspect", kind]).exits(0).stdout);
            assert_eq!(json(&agent.lab, "job run --detach job.hcl", 0)["changed"], true);
            let again = json(&agent.lab, "job run --detach job.json", 0);
            assert_eq!(
                (&again["changed"], &again["diagnostics"]),
                (&json!(false), &json!([])),
                "{kind}"
            );
        }
    });
}

#[test]
fn a_bad_job_or_one_that_does_not_fit_leaves_the_running_one_alone() {
    isolated(|lab| {
        let agent = Agent::start_with(lab, &["--memory", "1000"]);
        let lab = &agent.lab.with("NOMAD_NAMESPACE", "shop");
        let run = |task: &str| {
            lab.write("web.hcl", job_file("web", "service", "sleep 1000", "", task));
            opsctl(lab, "job run web.hcl")
        };
        run("service { name = \"web\" }").exits(0).says("warning: web.hcl:15:");
        let main = agent.only_run().main.unwrap();
        run("vault {}").exits(64).says("web.hcl:15:");
        run("resources { memory = 2000 }").exits(6).says("needs 2000 MB");
        assert!(is_alive(&main));
        opsctl(&agent.lab, "job stop web -y").exits(64).says("--namespace shop web");
        opsctl(lab, "job stop web -y").exits(0);
        assert!(!is_alive(&main));
    });
}

#[test]
fn a_stop_that_leaves_an_orphan_behind_does_not_pass_for_done() {
    with_nomad(|lab| {
        // Without cgroups no release of Nomad ends an orphan when its job stops.
        let lab = &lab.unprivileged();
        let (nomad, task) = (Nomad::start(lab), Task::plain(lab, "web"));
        let node = &nomad.client.lab;
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let new = task.run(2);

        let stopped = json(node, "job stop web -y", 5);
        assert_eq!(
            (&stopped["changed"], &stopped["findings"][0]["pids"]),
            (&json!(true), &json!(old.pids()))
        );
        assert!(old.is_whole() && !new.is_whole());
        let finding = stopped["findings"][0]["id"].as_str().unwrap();
        opsctl(node, "alloc stop web -y").exits(5).says(&format!("opsctl reap {finding}"));
        opsctl(node, &format!("reap {finding} -y")).exits(0);
        assert_eq!(json(node, "job stop web -y", 0)["complete"], true);
    });
}
