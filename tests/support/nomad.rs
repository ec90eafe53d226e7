//! A real Nomad server and client, on loopback alone.

use std::cell::Cell;
use std::env;
use std::io::{self, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use opsctl::model::{Identity, Signal};
use serde_json::Value;

use super::nomad_programs::{NEWER_PROGRAM, PROGRAM, version_of};
use super::{Finished, Lab, eventually, free_port, is_alive, signal, wait_until};

/// A default agent probes cloud metadata addresses, Consul, Vault, Docker and an update service.
/// These settings, with those of `CLIENT`, turn each of them off.
const COMMON: &str = r#"
bind_addr            = "127.0.0.1"
disable_update_check = true
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}
"#;

const SERVER: &str = "
server {
  enabled          = true
  bootstrap_expect = 1
}
";

const CLIENT: &str = r#"
client {
  enabled           = true
  network_interface = "lo"
  cpu_total_compute = 100000
  memory_total_mb   = 100000
  servers           = ["127.0.0.1:RPC_PORT"]
  # A developer's full disk must not collect what a test is about to read.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"#;

#[derive(Clone, Default)]
pub struct NomadOptions {
    pub acls: bool,
    /// Mutual TLS, with the certificates that `nomad tls` writes.
    pub tls: bool,
    /// More configuration for the client.
    pub client: &'static str,
    /// The agents lack `NOMAD_ADDR` and `NOMAD_TOKEN`, which they and their tasks otherwise inherit.
    pub hides_address: bool,
}

/// One agent process, a server or a client.
pub struct NomadAgent {
    /// Its commands have `NOMAD_ADDR`, and whatever else they need to reach this agent.
    pub lab: Lab,
    pub port: u16,
    name: String,
    process: Cell<Identity>,
    hides_address: bool,
}

/// A server, and the one client that most tests need.
pub struct Nomad {
    pub server: NomadAgent,
    pub client: NomadAgent,
    rpc_port: u16,
    options: NomadOptions,
}

impl Nomad {
    pub fn program() -> PathBuf {
        env::var_os(PROGRAM).expect("use with_nomad").into()
    }

    pub fn newer_program() -> PathBuf {
        env::var_os(NEWER_PROGRAM).expect("use with_two_nomads").into()
    }

    /// Whether the Nomad under test is this release or a later one.
    pub fn is_at_least(lab: &Lab, major: u32, minor: u32) -> bool {
        version_of(lab.command(Self::program())) >= (major, minor)
    }

    /// The settings of a server and of its client, for a test that starts them itself.
    pub fn loopback_settings(rpc_port: u16) -> (String, String) {
        let client = CLIENT.replace("RPC_PORT", &rpc_port.to_string());
        (format!("{COMMON}{SERVER}"), format!("{COMMON}{client}"))
    }

    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, NomadOptions::default())
    }

    /// The server starts first: a new agent that is both can race its own keyring for 30 s.
    pub fn start_with(lab: &Lab, options: NomadOptions) -> Self {
        let lab = if options.tls { with_certificates(lab) } else { lab.clone() };
        let rpc_port = free_port();
        let mut server = NomadAgent::launch(&lab, "server", SERVER, rpc_port, &options);
        wait_until("a leader", || server.try_api("status/leader").is_some_and(|it| it != ""));
        if options.acls {
            let bootstrap =
                || Some(server.cli(&["acl", "bootstrap", "-json"])).filter(|it| it.code == Some(0));
            let token = eventually("the ACL bootstrap", bootstrap).json();
            server.lab = server.lab.with("NOMAD_TOKEN", token["SecretID"].as_str().unwrap());
        }
        let client = NomadAgent::client(&server.lab, "client", rpc_port, &options);
        Self { server, client, rpc_port, options }
    }

    pub fn add_client(&self, name: &str) -> NomadAgent {
        NomadAgent::client(&self.server.lab, name, self.rpc_port, &self.options)
    }

    /// Submits a job file, and does not wait for it.
    pub fn submit(&self, job: &str) {
        let file = self.server.lab.write("submitted.nomad.hcl", job);
        self.server.cli(&["job", "run", "-detach", file.to_str().unwrap()]).exits(0);
    }

    /// Returns once the client has deleted the job's folders, and the servers its allocations.
    pub fn purge_and_collect(&self, job: &str) {
        let listed = || self.server.api(&format!("job/{job}/allocations?all=true"));
        let ids = listed()
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["ID"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>();
        // An allocation that is purged while its task restarts can leave its folder for ever.
        self.server.cli(&["job", "stop", "-detach", job]).exits(0);
        let has_ended = |id: &String| {
            let status =
                |it: Value| it["ClientStatus"] != "pending" && it["ClientStatus"] != "running";
            self.server.try_api(&format!("allocation/{id}")).is_none_or(status)
        };
        wait_until("the job's allocations to end", || ids.iter().all(has_ended));
        self.server.cli(&["job", "stop", "-purge", "-detach", job]).exits(0);
        wait_until("the job to be collected", || {
            self.server.cli(&["system", "gc"]);
            self.client.cli(&["operator", "api", "/v1/client/gc"]);
            let is_left = |id: &String| {
                self.client.data_dir().join("alloc").join(id).exists()
                    || self.server.try_api(&format!("allocation/{id}")).is_some()
            };
            !ids.iter().any(is_left)
        });
    }

    /// Runs opsctl against the client.
    pub fn opsctl(&self, arguments: &[&str]) -> Finished {
        self.client.lab.opsctl(arguments)
    }
}

fn with_certificates(lab: &Lab) -> Lab {
    for words in ["ca create", "cert create -server", "cert create -client", "cert create -cli"] {
        Finished::of(lab.command(Nomad::program()).arg("tls").args(words.split(' '))).exits(0);
    }
    let file = |name| lab.dir().join(name).display().to_string();
    lab.with("NOMAD_CACERT", file("nomad-agent-ca.pem"))
        .with("NOMAD_CLIENT_CERT", file("global-cli-nomad.pem"))
        .with("NOMAD_CLIENT_KEY", file("global-cli-nomad-key.pem"))
}

impl NomadAgent {
    fn client(lab: &Lab, name: &str, rpc_port: u16, options: &NomadOptions) -> Self {
        let role = CLIENT.replace("RPC_PORT", &rpc_port.to_string());
        lab.write(&format!("{name}.d/more.hcl"), options.client);
        let client = Self::launch(lab, name, &role, free_port(), options);
        client.wait_until_ready();
        client
    }

    fn launch(lab: &Lab, name: &str, role: &str, rpc: u16, options: &NomadOptions) -> Self {
        let (port, serf) = (free_port(), free_port());
        let mut config = format!("{COMMON}{role}name = \"{name}\"\n");
        config += &format!("ports {{\n http = {port}\n rpc = {rpc}\n serf = {serf}\n}}\n");
        config += &format!("acl {{\n enabled = {}\n}}\n", options.acls);
        if options.tls {
            let kind = if role == SERVER { "server" } else { "client" };
            config += &format!(
                "tls {{\n http = true\n rpc = true\n verify_https_client = true\n \
                 ca_file = \"nomad-agent-ca.pem\"\n cert_file = \"global-{kind}-nomad.pem\"\n \
                 key_file = \"global-{kind}-nomad-key.pem\"\n}}\n"
            );
        }
        lab.write(&format!("{name}.d/agent.hcl"), config);
        let hides_address = options.hides_address;
        let scheme = if options.tls { "https" } else { "http" };
        let lab = lab.with("NOMAD_ADDR", format!("{scheme}://127.0.0.1:{port}"));
        let agent =
            Self { lab, port, name: name.to_owned(), process: Cell::default(), hides_address };
        agent.spawn(&Nomad::program());
        agent
    }

    fn spawn(&self, program: &Path) {
        let mut command = self.lab.command(program);
        if self.hides_address {
            command.env_remove("NOMAD_ADDR").env_remove("NOMAD_TOKEN");
        }
        command.args(["agent", "-config", &format!("{}.d", self.name), "-data-dir"]);
        self.process
            .set(self.lab.spawn(command.arg(self.data_dir()), &format!("{}.log", self.name)));
    }

    pub fn process(&self) -> Identity {
        self.process.get()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.lab.dir().join(&self.name)
    }

    pub fn node_id(&self) -> String {
        self.api("agent/self")["stats"]["client"]["node_id"].as_str().unwrap().to_owned()
    }

    pub fn stop(&self, how: Signal) {
        signal(&self.process(), how);
        wait_until("the agent to end", || !is_alive(&self.process()));
    }

    /// Starts a stopped agent again.
    pub fn resume(&self) {
        self.resume_as(&Nomad::program());
    }

    pub fn resume_as(&self, program: &Path) {
        self.spawn(program);
        if self.name == "server" {
            wait_until("a leader", || self.try_api("status/leader").is_some_and(|it| it != ""));
        } else {
            self.wait_until_ready();
        }
    }

    fn wait_until_ready(&self) {
        let node = format!("node/{}", self.node_id());
        wait_until("the node to be ready", || {
            let node = self.api(&node);
            node["Status"] == "ready" && node["Drivers"]["raw_exec"]["Healthy"] == true
        });
    }

    /// Waits until the servers have heard that this many of the node's allocations run.
    pub fn wait_until_running(&self, number: usize) -> Vec<Value> {
        let path = format!("node/{}/allocations", self.node_id());
        eventually("running allocations", || {
            let mut running = self.api(&path).as_array()?.clone();
            running.retain(|it| it["ClientStatus"] == "running" && it["DesiredStatus"] == "run");
            (running.len() == number).then_some(running)
        })
    }

    /// Runs Nomad's own command line against this agent.
    pub fn cli(&self, arguments: &[&str]) -> Finished {
        Finished::of(self.lab.command(Nomad::program()).args(arguments))
    }

    /// Gets `/v1/PATH`, as soon as that works.
    #[track_caller]
    pub fn api(&self, path: &str) -> Value {
        eventually(path, || self.try_api(path))
    }

    pub fn try_api(&self, path: &str) -> Option<Value> {
        let log = || self.lab.read(&format!("{}.log", self.name));
        assert!(is_alive(&self.process()), "{} has ended:\n{}", self.name, log());
        let body = match self.lab.variable("NOMAD_CACERT") {
            Some(_) => self.cli(&["operator", "api", &format!("/v1/{path}")]).stdout,
            None => self.call_plainly("GET", path, "").ok()?,
        };
        serde_json::from_str(&body).ok()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        let reply = self.call_plainly("PUT", path, &body.to_string()).unwrap();
        serde_json::from_str(&reply).unwrap_or_else(|_| panic!("PUT {path}: {reply}"))
    }

    pub fn delete(&self, path: &str) {
        self.call_plainly("DELETE", path, "").unwrap();
    }

    /// Tests poll a lot, and each start of Nomad's own client costs a tenth of a second of CPU time.
    pub fn call_plainly(&self, method: &str, path: &str, body: &str) -> io::Result<String> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port))?;
        let token = self.lab.variable("NOMAD_TOKEN").unwrap_or_default();
        let headers = format!("X-Nomad-Token: {token}\r\nContent-Length: {}", body.len());
        socket.write_all(
            format!("{method} /v1/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes(),
        )?;
        let reply = io::read_to_string(socket)?;
        Ok(reply.split_once("\r\n\r\n").map_or("", |(_, body)| body).to_owned())
    }
}
