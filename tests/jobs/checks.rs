//! Checks, and the deployments and restarts that they decide.

use serde_json::{Value, json};

use super::{job_file, json, opsctl};
use crate::agent::harness::Agent;
use crate::support::{Lab, Nomad, eventually, isolated, wait_until, with_nomad};

/// Answers with the status in its argument, or with 503 while the file `sick` exists.
const SERVER: &str = r#"use IO::Socket::INET;
my ($status, $sick) = @ARGV;
my $socket = IO::Socket::INET->new(LocalAddr => $ENV{NOMAD_ADDR_http}, Listen => 9, ReuseAddr => 1) or die;
$SIG{PIPE} = "IGNORE";
while (my $peer = $socket->accept) {
  while (<$peer>) { last if /^\r?$/ }
  printf $peer "HTTP/1.0 %d X\r\nContent-Length: 4\r\n\r\nbody", -e $sick ? 503 : $status;
}"#;

/// `check` is more settings of the one check. The greeting is the status.
fn web(lab: &Lab, check: &str, update: &str) {
    let server = lab.write("server.pl", SERVER);
    let script = format!("exec perl {} $GREETING {}/sick", server.display(), lab.dir().display());
    let group = format!(
        r#"network {{
             port "http" {{}}
           }}
           update {{
             min_healthy_time = "100ms"
             {update}
           }}
           service {{
             provider = "nomad"
             port     = "http"
             check {{
               name     = "ready"
               interval = "1s"
               timeout  = "20s"
               {check}
             }}
           }}"#
    );
    let file = job_file("web", "service", &script, &group, "");
    lab.write("web.hcl", file.replace("attempts = 0", "\nattempts = 5\ndelay = \"0s\"\n"));
}

const HTTP: &str = "type = \"http\"\npath = \"/health\"";

fn live_allocation(lab: &Lab) -> Value {
    let all = json(lab, "alloc status", 0)["allocations"].as_array().unwrap().clone();
    all.into_iter().find(|it| it["desired_status"] == "run").unwrap_or_default()
}

fn a_bad_version_is_rolled_back_and_a_sick_one_is_found(lab: &Lab) {
    web(lab, HTTP, "auto_revert = true\nhealthy_deadline = \"5s\"\nprogress_deadline = \"6s\"");
    assert_eq!(json(lab, "job run web.hcl --var greeting=200 --wait", 0)["healthy"], true);
    assert_eq!(live_allocation(lab)["checks"][0]["status"], "success");
    lab.assert_healthy();

    opsctl(lab, "job run web.hcl --var greeting=500 --wait").exits(7).says("ready").says("500");
    wait_until("the good version to be back", || {
        let status = json(lab, "job status web", 0);
        status["job"]["version"] == 2 && status["deployment"]["status"] == "successful"
    });
    let history = json(lab, "job history web", 0);
    let stable: Vec<_> =
        history["versions"].as_array().unwrap().iter().map(|it| &it["stable"]).collect();
    assert_eq!(stable, [true, false, true]);
    assert_eq!(json(lab, "job plan web.hcl --var greeting=200", 0)["changes"], json!([]));

    lab.write("sick", "");
    let doctor = lab.diagnosed(&["check-failing"]);
    assert!(doctor.finding("check-failing").to_string().contains("503"));
    assert_eq!(json(lab, "job run web.hcl --var greeting=200 --wait", 0)["healthy"], false);
    opsctl(lab, "alloc status web").exits(0).says("ready");
}

#[test]
fn on_the_embedded_agent_a_bad_version_is_rolled_back_and_a_sick_one_is_found() {
    isolated(|lab| a_bad_version_is_rolled_back_and_a_sick_one_is_found(&Agent::start(lab).lab));
}

#[test]
fn on_nomad_a_bad_version_is_rolled_back_and_a_sick_one_is_found() {
    with_nomad(|lab| {
        a_bad_version_is_rolled_back_and_a_sick_one_is_found(&Nomad::start(lab).client.lab);
    });
}

#[test]
fn a_task_is_restarted_for_a_check_that_keeps_failing() {
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        web(lab, &format!("{HTTP}\ncheck_restart {{\nlimit = 2\ngrace = \"1s\"\n}}"), "");
        opsctl(&agent.lab, "job run web.hcl --var greeting=200 --wait").exits(0);
        let first = agent.only_run().id;
        agent.restart();
        lab.write("sick", "");
        wait_until("a restart", || agent.runs().iter().any(|run| run.id != first));
        assert!(
            agent.events("web").contains(r#"check "ready" unhealthy"#),
            "{}",
            agent.events("web")
        );
    });
}

#[test]
fn a_script_check_runs_inside_the_task_and_a_plain_run_leaves_health_open() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let script = "test -e local/doomed && exec sleep 2; exec sleep 1000";
        let service = r#"service {
            check {
              type     = "script"
              command  = "/bin/sh"
              args     = ["-c", "echo $GREETING; test -e local/ready || exit 2"]
              interval = "1s"
              timeout  = "20s"
            }
          }"#;
        lab.write("web.hcl", job_file("web", "service", script, "", service));
        opsctl(&agent.lab, "job run web.hcl").exits(0).says("health");
        let check = eventually("a result", || {
            Some(live_allocation(&agent.lab)["checks"][0].clone())
                .filter(|it| it["status"] == "failure")
        });
        assert!(check.to_string().contains("hello"), "{check}");
        opsctl(&agent.lab, "alloc exec web -- touch local/ready").exits(0);
        assert_eq!(json(&agent.lab, "job run web.hcl --wait", 0)["healthy"], true);

        // Its next run fails the check and then ends.
        opsctl(&agent.lab, "alloc exec web -- mv local/ready local/doomed").exits(0);
        opsctl(&agent.lab, "job restart web --yes").exits(7);
    });
}
