//! Job files, the commands on jobs and allocations, and the embedded agent's side of Nomad's API.

mod api;
mod audit;
mod commands;
mod discovery;
mod files;
mod metrics;
mod nomad_cli;

use crate::agent::harness::Agent;
use crate::support::{Lab, free_port};

/// Prints a line on each stream, and then a line for each SIGHUP.
const CHATTY: &str =
    r#"trap 'echo hup' HUP; echo "start $GREETING"; echo oops >&2; while :; do sleep 0.1; done"#;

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
