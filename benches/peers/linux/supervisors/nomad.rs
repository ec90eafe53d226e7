//! Nomad: a server and a client in one agent, with `raw_exec`.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Pid;
use serde_json::{Value, json};

use super::{Supervisor, job};
use crate::linux::http;
use crate::linux::rows::Peer;
use crate::linux::sandbox::{Sandbox, eventually, spawn, wait_until};

/// In the trial's own network namespace.
const ADDRESS: &str = "127.0.0.1:4646";

pub struct Nomad;

impl Nomad {
    pub fn url() -> String {
        format!("http://{ADDRESS}")
    }

    /// Starts Nomad, and `sandbox.size` containers that each publish a port.
    pub fn run_containers(sandbox: &Sandbox) {
        let settings = "client {\n options = { \"driver.allowlist\" = \"docker\" }\n}\n";
        let mut command = Self.prepare(sandbox, sandbox.size);
        spawn(command.arg("-config").arg(sandbox.write("docker.hcl", settings)));
        wait_until("Nomad's Docker driver", || {
            call("nodes", None)
                .is_some_and(|nodes| nodes[0]["Drivers"]["docker"]["Healthy"] == true)
        });
        let mut job = job(sandbox, sandbox.size);
        let group = &mut job["Job"]["TaskGroups"][0];
        group["Networks"] = json!([{ "DynamicPorts": [{ "Label": "http", "To": 80 }] }]);
        group["Tasks"][0]["Driver"] = json!("docker");
        group["Tasks"][0]["Resources"]["MemoryMB"] = json!(32);
        group["Tasks"][0]["Config"] = json!({
            "image": "localhost/busybox:lab", "ports": ["http"], "args": ["httpd", "-f", "-p", "80"],
        });
        eventually("Nomad to take the job", || call("jobs", Some(&job)));
        wait_until("the containers", || Self.reports_running(sandbox, sandbox.size));
    }

    pub fn allocations() -> Option<Vec<Value>> {
        serde_json::from_value(call("allocations", None)?).ok()
    }
}

impl Supervisor for Nomad {
    fn prepare(&self, sandbox: &Sandbox, _: usize) -> Command {
        let config = sandbox.write("nomad.hcl", include_str!("nomad.hcl"));
        let mut command = sandbox.command(Peer::Nomad.program().unwrap());
        command.args(["agent", "-config"]).arg(config);
        command.arg("-data-dir").arg(sandbox.folder.join("data"));
        command
    }

    fn launch(&self, sandbox: &Sandbox, command: &mut Command, count: usize) -> Pid {
        let agent = spawn(command);
        wait_until("Nomad's node", || {
            call("nodes", None).is_some_and(|nodes| nodes[0]["Status"] == "ready")
        });
        // A new server refuses to place anything until it has made its keys.
        wait_until("Nomad's keys", || {
            call("operator/keyring/keys", None).is_some_and(|keys| keys[0]["KeyID"].is_string())
        });
        eventually("Nomad to take the job", || call("jobs", Some(&job(sandbox, count))));
        agent
    }

    fn reports_running(&self, _: &Sandbox, count: usize) -> bool {
        let runs = |allocation: &&Value| allocation["ClientStatus"] == "running";
        Self::allocations().is_some_and(|all| all.iter().filter(runs).count() == count)
    }

    /// Each task has an executor and a logmon, and each of those a socket that the agent connects to.
    fn holds(&self, _: &Sandbox, _: Pid, count: usize) -> bool {
        let sockets = fs::read_to_string("/proc/net/unix").unwrap();
        let is_connected = |line: &&str| line.contains(" 0001 03 ") && line.contains("/plugin");
        sockets.lines().filter(is_connected).count() >= 2 * count
    }
}

/// The same Nomad, with opsctl in place of its `raw_exec`.
pub struct NomadWithDriver;

impl Supervisor for NomadWithDriver {
    fn prepare(&self, sandbox: &Sandbox, count: usize) -> Command {
        let (plugins, data) = (sandbox.folder.join("plugins"), sandbox.folder.join("driver"));
        fs::create_dir(&plugins).unwrap();
        std::os::unix::fs::symlink(&sandbox.opsctl, plugins.join("raw_exec")).unwrap();
        let settings = format!(
            "plugin_dir = {plugins:?}\nplugin \"raw_exec\" {{\n config {{\n enabled = true\n \
             data_dir = {data:?}\n }}\n}}\n"
        );
        let mut command = Nomad.prepare(sandbox, count);
        command.arg("-config").arg(sandbox.write("driver.hcl", &settings));
        command
    }

    fn launch(&self, sandbox: &Sandbox, command: &mut Command, count: usize) -> Pid {
        let agent = Nomad.launch(sandbox, command, count);
        assert!(sandbox.folder.join("driver").exists(), "Nomad has not loaded the driver");
        agent
    }

    fn reports_running(&self, sandbox: &Sandbox, count: usize) -> bool {
        Nomad.reports_running(sandbox, count)
    }
}

fn call(path: &str, body: Option<&Value>) -> Option<Value> {
    Some(http::call(TcpStream::connect(ADDRESS).ok()?, path, body)?.body)
}
