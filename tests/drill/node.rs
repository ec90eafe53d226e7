//! The node of a round: a Nomad client with its server, or the embedded agent.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::disk;
use super::http::Endpoint;
use super::jobs::Job;
use super::judge::{Pid, Process};
use crate::support::{Engine, Lab, Nomad, eventually, wait_until};

const SERVER_HTTP: u16 = 4646;
const SERVER_RPC: u16 = 4647;
const CLIENT_HTTP: u16 = 4656;

/// A quick election, and a node that is down 12 s after its last heartbeat.
const QUICK_SERVER: &str = r#"
server {
  raft_multiplier   = 1
  min_heartbeat_ttl = "1s"
  num_schedulers    = 1
}
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Nomad,
    /// Nomad, with most of its tasks in containers.
    Docker,
    Embedded,
}

impl Agent {
    pub fn is_nomad(self) -> bool {
        self != Self::Embedded
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Daemon {
    Agent,
    Server,
    Engine,
}

pub struct Node {
    pub kind: Agent,
    /// Its opsctl commands reach the agent.
    pub lab: Lab,
    /// The agent's data folder, which is a file system of its own.
    pub data: PathBuf,
    pub api: Endpoint,
    pub agent: Pid,
    pub server: Option<Pid>,
    pub engine: Option<Pid>,
    /// Every job that has been submitted, once for each version.
    pub jobs: Vec<Job>,
    /// Whether the embedded agent may use cgroups, or a restarted Docker keeps its containers.
    has_option: bool,
}

impl Node {
    pub fn start(kind: Agent, lab: &Lab, has_option: bool) -> Self {
        let data = lab.dir().join("data");
        disk::mount(&data);
        fs::create_dir(lab.dir().join("orders")).unwrap();
        let api = match kind {
            Agent::Nomad | Agent::Docker => Endpoint::Loopback(CLIENT_HTTP),
            Agent::Embedded => Endpoint::Socket(data.join("agent.sock")),
        };
        let lab = lab.with("OPSCTL_ADDR", api.address()).with("OPSCTL_REQUEST_TIMEOUT", "3s");
        let engine = Engine::of(&lab).map(|engine| engine.process().pid.0);
        let mut node =
            Self { kind, lab, data, api, agent: 0, server: None, engine, jobs: vec![], has_option };
        if kind.is_nomad() {
            node.start_server();
        }
        node.spawn(Daemon::Agent);
        wait_until("the node to be ready", || {
            node.api.get("nodes").is_ok_and(|nodes| nodes[0]["Status"] == "ready")
        });
        node
    }

    fn start_server(&mut self) {
        let ports = |http, rpc| format!("ports {{\n http = {http}\n rpc = {rpc}\n}}\n");
        let (server, client) = Nomad::loopback_settings(SERVER_RPC);
        self.lab.write("server.d/agent.hcl", server + &ports(SERVER_HTTP, SERVER_RPC));
        self.lab.write("server.d/quick.hcl", QUICK_SERVER);
        self.lab.write("client.d/agent.hcl", client + &ports(CLIENT_HTTP, 4657));
        if let Some(engine) = Engine::of(&self.lab) {
            self.lab.write("client.d/docker.hcl", engine.nomad_options("").client);
        }
        disk::mount(&self.lab.dir().join("server"));
        self.spawn(Daemon::Server);
        // A client that registers before the server has its keyring waits 15 s to try again.
        let variable = json!({ "Items": { "key": "value" } });
        eventually("the server's keyring", || self.request("PUT", "var/ready", &variable).ok());
    }

    fn spawn(&mut self, daemon: Daemon) {
        let (mut command, data) = match (self.kind, daemon) {
            (_, Daemon::Engine) => {
                let engine = Engine::of(&self.lab).unwrap();
                engine.start(if self.has_option { &["--live-restore"] } else { &[] });
                return self.engine = Some(engine.process().pid.0);
            }
            (Agent::Embedded, _) => (self.lab.opsctl_command(&["agent"]), self.data.clone()),
            (_, Daemon::Agent) => (self.nomad("client.d"), self.data.clone()),
            (_, Daemon::Server) => (self.nomad("server.d"), self.lab.dir().join("server")),
        };
        command.arg("--data-dir").arg(data);
        if self.kind == Agent::Embedded && !self.has_option {
            command.arg("--no-cgroups");
        }
        let pid = self.lab.spawn(&mut command, &format!("{daemon:?}.log")).pid.0;
        if daemon == Daemon::Agent { self.agent = pid } else { self.server = Some(pid) }
    }

    fn nomad(&self, settings: &str) -> std::process::Command {
        let mut command = self.lab.command(Nomad::program());
        command.args(["agent", "-config", settings]);
        command
    }

    pub fn pid_of(&self, daemon: Daemon) -> Pid {
        match daemon {
            Daemon::Agent => self.agent,
            Daemon::Server => self.server.unwrap(),
            Daemon::Engine => self.engine.unwrap(),
        }
    }

    /// Starts the daemon if it has ended. On a broken node it may end again at once.
    pub fn revive(&mut self, daemon: Daemon) {
        if Process::read(self.pid_of(daemon)).is_some() {
            return;
        }
        self.spawn(daemon);
        let (pid, api) = match daemon {
            Daemon::Agent => (self.agent, self.api.clone()),
            Daemon::Server => (self.pid_of(daemon), self.scheduler()),
            Daemon::Engine => return,
        };
        within(30, || Process::read(pid).is_none() || api.get("agent/self").is_ok());
    }

    /// Where jobs are submitted.
    fn scheduler(&self) -> Endpoint {
        self.server.map_or(self.api.clone(), |_| Endpoint::Loopback(SERVER_HTTP))
    }

    pub fn request(&self, method: &str, path: &str, body: &Value) -> io::Result<Value> {
        self.scheduler().call(method, path, body)
    }

    /// A job that is there already is replaced by a new version.
    pub fn submit(&mut self, job: &Job) -> io::Result<()> {
        self.jobs.push(job.clone());
        let body = json!({ "Job": job.to_json(self.jobs.len(), &self.lab.dir().join("orders")) });
        self.request("PUT", "jobs", &body).map(drop)
    }

    pub fn id(&self) -> io::Result<String> {
        let id = self.api.get("agent/self")?["stats"]["client"]["node_id"].take();
        Ok(serde_json::from_value(id)?)
    }

    /// The agent's own socket, and those through which Nomad reaches its executors and logmons.
    pub fn sockets(&self) -> Vec<PathBuf> {
        use std::os::unix::fs::FileTypeExt;
        let entries = [self.lab.dir(), &self.data].map(|folder| fs::read_dir(folder).unwrap());
        let entries = entries.into_iter().flatten().flatten();
        let sockets = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_socket()));
        sockets.map(|entry| entry.path()).collect()
    }
}

/// A round has a PID namespace of its own, and too few processes for a PID to be used twice.
pub fn signal(pid: Pid, signal: Signal) -> io::Result<()> {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
    Ok(rustix::process::kill_process(pid, signal)?)
}

/// Waits for something that a fault may rightly prevent. Returns whether it came true.
pub fn within(seconds: u64, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed().as_secs() >= seconds {
            return false;
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(400)));
    }
    true
}
