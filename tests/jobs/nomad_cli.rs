//! Nomad's own command line, against the embedded agent.

use super::{CHATTY, agent_on_tcp, job_file};
use crate::agent::harness::Agent;
use crate::support::{Finished, Lab, Nomad, is_alive, wait_until, with_nomad, with_nomad_from};

fn try_nomad(lab: &Lab, line: &str) -> Finished {
    Finished::of(lab.command(Nomad::program()).args(line.split(' ')))
}

/// Some commands exit 0 after printing that a part of their report is missing.
#[track_caller]
fn nomad(lab: &Lab, line: &str) -> Finished {
    let finished = try_nomad(lab, line).exits(0);
    assert_eq!(finished.stderr, "", "{line}");
    assert!(!finished.stdout.contains("Couldn't"), "{line}: {}", finished.stdout);
    finished
}

fn every_listed_command_works(agent: &Agent, lab: &Lab) {
    let node = &agent.node_id()[..8];
    nomad(lab, &format!("node drain -enable -yes {node}")).says("Drain complete");
    nomad(lab, &format!("node eligibility -enable {node}"));

    lab.write("web.hcl", job_file("web", "service", CHATTY, "network {\n port \"http\" {}\n}", ""));
    nomad(lab, "job validate web.hcl").says("successful");
    nomad(lab, "job run web.hcl").says("created").says("Every allocation has been healthy");
    let first = agent.only_run();
    let id = first.alloc_id.short();
    nomad(lab, "job run web.hcl");
    assert_eq!(agent.only_run().id, first.id);

    nomad(lab, "job plan web.hcl").says("All tasks successfully allocated");
    nomad(lab, "job history -p web").says("Stable");
    nomad(lab, &format!("alloc checks {id}"));
    for terminal in ["-t=false -i=false", "-t=false"] {
        let exec = nomad(lab, &format!("alloc exec {terminal} {id} printenv GREETING"));
        assert_eq!(exec.stdout, "hello\n");
    }
    let with_terminal = format!("{} alloc exec {id} tty", Nomad::program().display());
    Finished::of(lab.command("script").args(["-qec", &with_terminal, "/dev/null"]))
        .exits(0)
        .says("/dev/pts/");

    nomad(lab, "job status").says("web");
    nomad(lab, "job status we").says(id).says("running");
    nomad(lab, "job status -verbose -evals web").says(id);
    lab.write("web.json", nomad(lab, "job inspect web").stdout);
    nomad(lab, "job run -json -detach web.json");
    assert_eq!(agent.only_run().id, first.id);
    nomad(lab, &format!("alloc status {id}")).says("Started").says("http").says("MiB/300 MiB");
    nomad(lab, &format!("alloc status -verbose -stats {id}")).says("RSS");
    nomad(lab, "node status").says(node).says("ready");
    nomad(lab, &format!("node status {node}")).says(id).says("Host Resource Utilization");
    nomad(lab, "node status -self -verbose -stats").says("kernel.name");

    wait_until("stdout", || nomad(lab, &format!("alloc logs {id}")).stdout == "start hello\n");
    wait_until("stderr", || nomad(lab, &format!("alloc logs -stderr {id}")).stdout == "oops\n");
    assert_eq!(nomad(lab, &format!("alloc logs -tail -c 6 {id}")).stdout, "hello\n");
    let mut follow = lab.command(Nomad::program());
    lab.spawn(follow.args(["alloc", "logs", "-f", "-stdout", id]), "followed");
    nomad(lab, &format!("alloc signal -s SIGHUP {id}"));
    wait_until("the signal", || lab.read("followed") == "start hello\nhup\n");
    nomad(lab, &format!("alloc restart {id}"));
    wait_until("a new run", || lab.read("followed") == "start hello\nhup\nstart hello\n");

    nomad(lab, &format!("alloc stop {id}"));
    wait_until("a replacement", || agent.statuses("web") == ["complete", "running"]);
    let main = agent.only_run().main.unwrap();
    nomad(lab, "node drain -self -enable -yes -deadline 1m").says("All allocations on node");
    assert!(!is_alive(&main));
    nomad(lab, "job status web").says("the node is ineligible");
    nomad(lab, &format!("node drain -disable -yes {node}"));
    wait_until("the job to return", || agent.statuses("web").last().unwrap() == "running");

    nomad(lab, "job stop web");
    agent.wait_finished("web");
    nomad(lab, "job status web").says("dead (stopped)");
    nomad(lab, "job stop -purge web");
    nomad(lab, "job status").says("No running jobs");

    let periodic = "periodic { cron = \"0 0 1 1 ? 2099\" }\ngroup ";
    lab.write(
        "tick.hcl",
        job_file("tick", "batch", "touch $HOME/ran", "", "").replace("group ", periodic),
    );
    nomad(lab, "job run tick.hcl").says("next launch");
    nomad(lab, "job periodic force tick");
    wait_until("the launch", || lab.dir().join("ran").exists());
    nomad(lab, "job stop -purge tick");
    nomad(lab, "job run -detach -var greeting=hi tick.hcl");
    nomad(lab, "job run -detach tick.hcl");
    nomad(lab, "job revert -detach tick 0");
    nomad(lab, "job inspect tick").says("\"hi\"");
}

#[test]
fn every_listed_command_works_over_tcp_with_the_token() {
    with_nomad(|lab| {
        let (agent, lab) = agent_on_tcp(lab, "http", &[]);
        try_nomad(&lab.with("NOMAD_TOKEN", ""), "job status").exits(1).says("Permission denied");
        every_listed_command_works(&agent, &lab);
    });
}

#[test]
fn every_listed_command_works_over_the_socket() {
    with_nomad_from((1, 7), |lab| {
        let agent = Agent::start(lab);
        let address = format!("unix://{}/agent.sock", agent.data.display());
        every_listed_command_works(&agent, &lab.with("NOMAD_ADDR", address));
    });
}

#[test]
fn job_run_fails_with_the_reason_if_the_job_is_refused_or_unfit_or_cannot_start() {
    with_nomad(|lab| {
        let (_agent, lab) = agent_on_tcp(lab, "http", &["--memory", "1000"]);
        let run = |id: &str, script: &str, task: &str| {
            lab.write("job.hcl", job_file(id, "service", script, "", task));
            try_nomad(&lab, "job run job.hcl")
        };
        run("a", "true", "artifact { source = \"x\" }").exits(1).says("downloads only from");
        run("b", "true", "resources { memory = 2000 }").exits(2).says("needs 2000 MB");
        run("c", "true", "service { name = \"c\" }\nuser = \"no-such-user\"")
            .exits(1)
            .says("not registered in Consul")
            .says("failed");
    });
}

#[test]
fn both_clients_reach_the_agent_over_tls_only_if_they_trust_it() {
    with_nomad(|lab| {
        nomad(lab, "tls ca create");
        try_nomad(lab, "tls cert create -server").exits(0);
        let flags =
            ["--tls-cert", "global-server-nomad.pem", "--tls-key", "global-server-nomad-key.pem"];
        let (agent, wary) = agent_on_tcp(lab, "https", &flags);
        try_nomad(&wary, "node status").exits(1).says("certificate");
        let lab = wary.with("NOMAD_CACERT", "nomad-agent-ca.pem");
        nomad(&lab, "node status").says(&agent.node_id()[..8]);
        lab.opsctl(&["job", "status"]).exits(0).says("the embedded agent at https://");
        lab.with("NOMAD_TOKEN", "").opsctl(&["job", "status"]).exits(3).says("403");
    });
}
