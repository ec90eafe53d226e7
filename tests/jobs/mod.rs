//! Job files, the commands on jobs and allocations, and the embedded agent's side of Nomad's API.

mod api;
mod artifacts;
mod audit;
mod checks;
mod commands;
mod discovery;
mod files;
mod fuzz;
mod metrics;
mod nomad_cli;
mod parity;
mod schedules;
mod templates;
mod versions;

use serde_json::Value;

use crate::agent::harness::Agent;
use crate::support::{Finished, Lab, free_port, wait_until};

/// Prints a line on each stream, and then a line for each SIGHUP.
const CHATTY: &str =
    r#"trap 'echo hup' HUP; echo "start $GREETING"; echo oops >&2; while :; do sleep 0.1; done"#;

fn opsctl(lab: &Lab, line: &str) -> Finished {
    let limit = line.contains("--wait").then_some("--timeout=2m");
    lab.opsctl(&line.split(' ').chain(limit).collect::<Vec<_>>())
}

fn json(lab: &Lab, line: &str, code: i32) -> Value {
    opsctl(lab, &format!("{line} --json")).exits(code).json()
}

fn wait_for_log(lab: &Lab, allocation: &str, expected: &str) {
    wait_until(expected, || opsctl(lab, &format!("alloc logs {allocation}")).stdout == expected);
}

/// A job of one task `t` that fails at its first exit. `group` and `task` are more settings.
fn job_file(id: &str, kind: &str, script: &str, group: &str, task: &str) -> String {
    let update = if kind == "batch" { "" } else { r#"update { min_healthy_time = "1s" }"# };
    format!(
        r#"variable "greeting" {{ default = "hello" }}
job "{id}" {{
  type = "{kind}"
  {update}
  group "g" {{
    restart {{ attempts = 0 }}
    {group}
    task "t" {{
      driver = "raw_exec"
      env {{ GREETING = var.greeting }}
      config {{
        command = "/bin/sh"
        args    = ["-c", {script:?}]
      }}
      {task}
    }}
  }}
}}
"#
    )
}

/// An agent that also listens on loopback, and a lab whose commands reach it there with its token.
fn agent_on_tcp(lab: &Lab, scheme: &str, flags: &[&str]) -> (Agent, Lab) {
    let address = format!("127.0.0.1:{}", free_port());
    let agent = Agent::start_with(lab, &[&["--listen", &address], flags].concat());
    let lab = lab.with("NOMAD_ADDR", format!("{scheme}://{address}"));
    (agent, lab.with("NOMAD_TOKEN", lab.read("data/agent.token").trim()))
}
