//! Container tasks, on real Nomad and a real engine.
//!
//! The ignored tests only take long: `cargo test --test opsctl containers:: -- --include-ignored`.

mod engine;
mod healthy;
mod helpers;
mod java;
mod podman;
mod strays;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use opsctl::model::{Identity, Pid, Signal};
use opsctl::os;
use serde_json::Value;

use crate::support::{Engine, Lab, Nomad, eventually, identity_of, is_alive, signal, wait_until};

/// Notes the signal that ends it, logs steadily, and serves its allocation's id on port 80.
const SERVER: &str = "for s in TERM INT; do trap \\\"echo $s >/alloc/ended; exit\\\" $s; done; \
    echo $NOMAD_ALLOC_ID >/tmp/index.html; httpd -p 80 -h /tmp; \
    while :; do echo line; sleep .2 & wait $!; done";

/// A cluster of one client, and its engine.
pub struct Host {
    pub nomad: Nomad,
    pub engine: Engine,
    /// Its commands reach the client.
    pub lab: Lab,
}

/// A service of one container. Each field is more of its job file.
#[derive(Clone, Default)]
struct Service {
    name: &'static str,
    group: String,
    task: &'static str,
    config: String,
}

/// A running container, as its engine and `/proc` give it.
#[derive(Clone)]
struct Running {
    id: String,
    alloc: String,
    main: Identity,
}

impl Service {
    fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    fn published_on(self, port: u16) -> Self {
        let group = format!("network {{\n port \"http\" {{\n static = {port}\n to = 80\n}}\n}}");
        Self { group, config: "ports = [\"http\"]".to_owned(), ..self }
    }

    fn bridged_on(self, port: u16) -> Self {
        let group = self.clone().published_on(port).group.replacen('{', "{\n mode = \"bridge\"", 1);
        Self { group, ..self }
    }

    fn hcl(&self, driver: &str) -> String {
        let Self { name, group, task, config } = self;
        let restart = "restart {\n attempts = 100\n delay = \"1s\"\n interval = \"1h\"\n}";
        let restart = if group.contains("restart {") { "" } else { restart };
        format!(
            r#"job "{name}" {{
  group "main" {{
    {group}
    {restart}
    reschedule {{
      delay          = "5s"
      delay_function = "constant"
      unlimited      = true
    }}
    update {{ max_parallel = 0 }}
    task "{name}" {{
      driver = "{driver}"
      config {{
        image   = "localhost/busybox:lab"
        command = "sh"
        args    = ["-c", "{SERVER}"]
        {config}
      }}
      env {{ DATABASE = "hunter2" }}
      resources {{
        cpu    = 50
        memory = 32
      }}
      {task}
    }}
  }}
}}
"#
        )
    }
}

impl Host {
    fn start(lab: &Lab) -> Self {
        Self::with_collector(lab, "")
    }

    fn with_collector(lab: &Lab, collector: &str) -> Self {
        let engine = Engine::of(lab).unwrap();
        let nomad = Nomad::start_with(lab, engine.nomad_options(collector));
        Self { lab: nomad.client.lab.clone(), nomad, engine }
    }

    /// Returns once all of them run, and the servers have heard so.
    fn run<const N: usize>(&self, services: [Service; N]) -> [Running; N] {
        services.iter().for_each(|it| self.nomad.submit(&it.hcl(&self.engine.name)));
        services.map(|it| self.running(it.name, &[]))
    }

    /// Waits for a container of this service, other than `old`, that Nomad says is running.
    #[track_caller]
    fn running(&self, name: &str, old: &[&Running]) -> Running {
        eventually(&format!("a container of {name}"), || {
            let listed = self.nomad.server.api(&format!("job/{name}/allocations"));
            let is_running = |it: &&Value| {
                it["DesiredStatus"] == "run" && it["TaskStates"][name]["State"] == "running"
            };
            listed.as_array()?.iter().filter(is_running).find_map(|allocation| {
                let alloc = allocation["ID"].as_str()?;
                self.container(&format!("{name}-{alloc}"), alloc)
                    .filter(|it| old.iter().all(|old| old.id != it.id))
            })
        })
    }

    fn container(&self, name: &str, alloc: &str) -> Option<Running> {
        let mut inspect = self.lab.command(&self.engine.name);
        let said = inspect.args(["inspect", "-f", "{{.Id}} {{.State.Pid}}", name]).output().ok()?;
        let said = String::from_utf8(said.stdout).ok()?;
        let (id, pid) = said.trim().split_once(' ')?;
        let main = os::process(pid.parse().ok()?).ok()??.identity;
        Some(Running { id: id.to_owned(), alloc: alloc.to_owned(), main })
    }

    /// Whether the engine has it, running or not.
    fn has(&self, container: &Running) -> bool {
        self.engine.cli(&["ps", "-aq", "--no-trunc"]).contains(&container.id)
    }

    fn file(&self, container: &Running, path: &str) -> String {
        self.lab.read(&format!("client/alloc/{}/alloc/{path}", container.alloc))
    }

    #[track_caller]
    fn assert_logs_grow(&self, container: &Running, task: &str) {
        let size = || self.file(container, &format!("logs/{task}.stdout.0")).len();
        let before = size();
        wait_until("the log to grow", || size() > before);
    }

    /// Ends the agent, lets `meanwhile` work on its data folder, and starts it again.
    fn without_agent(&self, meanwhile: impl FnOnce(&std::path::Path)) {
        self.nomad.client.stop(Signal::Kill);
        meanwhile(&self.nomad.client.data_dir());
        self.nomad.client.resume();
    }

    fn kill_engine(&self) {
        let engine = self.engine.process();
        signal(&engine, Signal::Kill);
        wait_until("the engine to end", || !is_alive(&engine));
    }
}

impl Running {
    fn shim(&self) -> Identity {
        identity_of(os::process(self.main.pid).unwrap().unwrap().parent)
    }

    /// The `logmon` or `docker_logger` that has its log open.
    #[track_caller]
    fn logger(&self, kind: &str) -> Identity {
        let has_log = |pid: Pid| {
            let files =
                std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
            let mut paths = files.filter_map(|file| file.path().read_link().ok());
            paths.any(|path| path.to_string_lossy().contains(&self.alloc))
        };
        eventually(kind, || with_arguments(&[kind]).into_iter().find(|it| has_log(it.pid)))
    }
}

/// The processes that have these arguments in a row.
fn with_arguments(words: &[&str]) -> Vec<Identity> {
    let mut table = os::process_table().unwrap();
    table.iter_mut().for_each(|process| os::describe(process).unwrap());
    table.retain(|it| it.command.windows(words.len()).any(|its| its == words));
    table.into_iter().map(|process| process.identity).collect()
}

/// The id of the allocation that answers on this port of the host.
fn answer_on(port: u16) -> Option<String> {
    let second = Duration::from_secs(1);
    let mut socket = TcpStream::connect_timeout(&([127, 0, 0, 1], port).into(), second).ok()?;
    socket.set_read_timeout(Some(second)).ok()?;
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply).ok()?;
    Some(reply.split_once("\r\n\r\n")?.1.trim().to_owned())
}

#[track_caller]
fn assert_serves(container: &Running, port: u16) {
    wait_until("the port to answer", || answer_on(port).as_ref() == Some(&container.alloc));
}

#[track_caller]
fn assert_about(finding: &Value, container: &Running) {
    assert!(
        crate::support::pids(finding["pids"].as_array().unwrap())
            .contains(&container.main.pid.0.into()),
        "{finding:#}"
    );
}
