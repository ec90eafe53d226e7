//! The jobs of a round, as plain descriptions and as the API takes them.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::artifacts::Artifact;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/drill/task.pl");

/// The name of each job's main task.
pub const MAIN: &str = "main";

#[derive(Clone, Debug)]
pub struct Job {
    pub id: String,
    pub kind: Kind,
    pub count: usize,
    pub place: Place,
    /// The main task comes first.
    pub tasks: Vec<Task>,
    /// `None`: a task that ends is not restarted.
    pub restart_delay: Option<Duration>,
    /// `None`: a failed allocation is not replaced.
    pub reschedule_delay: Option<Duration>,
    /// The embedded agent's policy. Nomad ignores it.
    pub on_executor_loss: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Service,
    System,
    Batch,
}

/// Where a job's tasks run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    /// The main task's port is published.
    Container,
    /// In containers that share a network.
    Bridge,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub name: &'static str,
    pub stage: Stage,
    pub habits: Vec<Habit>,
    pub needs: Option<Need>,
    pub kill_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Prestart,
    Sidecar,
    Main,
    Poststop,
}

/// What `task.pl` does. With none, it sleeps quietly until it is stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    Logs,
    Listens,
    Locks,
    HasChild,
    HasDaemon,
    /// A worker that replaces itself twice a second.
    HasRelay,
    HasZombie,
    IgnoresStop,
    Finishes,
    Fails,
}

/// What the agent must provide or check for a task. All but the first are for Nomad only.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    MissingProgram,
    Artifact(Artifact),
    Template(&'static str),
    /// A check that never passes, with `check_restart`.
    FailingCheck,
}

impl Job {
    /// One main task, which is restarted at once and rescheduled as soon as Nomad allows.
    pub fn new(id: &str, kind: Kind, habits: &[Habit]) -> Self {
        Self {
            id: id.to_owned(),
            kind,
            count: 1,
            place: Place::Host,
            tasks: vec![Task::new(MAIN, Stage::Main, habits)],
            restart_delay: Some(Duration::from_millis(500)),
            reschedule_delay: Some(Duration::from_secs(5)),
            on_executor_loss: "adopt",
        }
    }

    pub fn with(mut self, task: Task) -> Self {
        self.tasks.push(task);
        self
    }

    pub fn needing(mut self, need: Need) -> Self {
        self.tasks[0].needs = Some(need);
        self
    }

    /// The longest that a stop can take, if its tasks use their kill timeouts one after another.
    pub fn longest_stop(&self) -> Duration {
        self.tasks.iter().map(|task| task.kill_timeout).sum()
    }

    /// A new `version` replaces the job's allocations. `task.pl` looks for files in `orders`.
    pub fn to_json(&self, version: usize, orders: &Path) -> Value {
        let env = json!({ "DRILL_ORDERS": orders, "DRILL_VERSION": version.to_string() });
        let attempts = match (self.restart_delay, self.kind) {
            (None, _) => 0,
            (Some(_), Kind::Batch) => 1,
            (Some(_), _) => 400,
        };
        let mut group = json!({
            "Name": "group",
            "Count": self.count,
            "Meta": { "on_executor_loss": self.on_executor_loss },
            "EphemeralDisk": { "SizeMB": 10 },
            "Tasks": self.tasks.iter().map(|task| task.to_json(&env)).collect::<Vec<_>>(),
            "Networks": [{ "DynamicPorts": [{ "Label": "http" }] }],
            "RestartPolicy": {
                "Attempts": attempts,
                "Interval": nanos(Duration::from_secs(3600)),
                "Delay": nanos(self.restart_delay.unwrap_or_default()),
                "Mode": "fail",
            },
        });
        if self.place != Place::Host {
            let tasks = group["Tasks"].as_array_mut().unwrap();
            tasks.iter_mut().for_each(|task| containerise(task, orders));
        }
        match self.place {
            Place::Host => {}
            Place::Container => group["Tasks"][0]["Config"]["ports"] = json!(["http"]),
            Place::Bridge => group["Networks"][0]["Mode"] = json!("bridge"),
        }
        if self.kind != Kind::System {
            group["ReschedulePolicy"] = match self.reschedule_delay {
                Some(delay) => json!({
                    "Attempts": 0, "Unlimited": true, "Delay": nanos(delay), "DelayFunction": "constant",
                }),
                None => json!({ "Attempts": 0, "Unlimited": false }),
            };
        }
        if self.kind == Kind::Service {
            let second = nanos(Duration::from_secs(1));
            group["Update"] = json!({ "MaxParallel": 1, "MinHealthyTime": second });
            group["Migrate"] = json!({ "MaxParallel": 1, "MinHealthyTime": second });
        }
        let kind = format!("{:?}", self.kind).to_lowercase();
        json!({ "ID": self.id, "Type": kind, "TaskGroups": [group] })
    }
}

impl Task {
    pub fn new(name: &'static str, stage: Stage, habits: &[Habit]) -> Self {
        let seconds = if habits.contains(&Habit::IgnoresStop) { 5 } else { 1 };
        let kill_timeout = Duration::from_secs(seconds);
        Self { name, stage, habits: habits.to_vec(), needs: None, kill_timeout }
    }

    /// Whether it should run for as long as its allocation does.
    pub fn is_lasting(&self) -> bool {
        matches!(self.stage, Stage::Main | Stage::Sidecar)
    }

    fn to_json(&self, env: &Value) -> Value {
        let identity = [SCRIPT, "main", "${NOMAD_ALLOC_ID}", self.name, "-"].map(String::from);
        let habits = self.habits.iter().map(|habit| format!("{habit:?}"));
        let mut task = json!({
            "Name": self.name,
            "Driver": "raw_exec",
            "Config": { "command": "perl", "args": identity.into_iter().chain(habits).collect::<Vec<_>>() },
            "Env": env,
            "KillTimeout": nanos(self.kill_timeout),
            "LogConfig": { "MaxFiles": 1, "MaxFileSizeMB": 1 },
            "Resources": { "CPU": 10, "MemoryMB": 64 },
        });
        match self.stage {
            Stage::Main => {}
            Stage::Prestart => task["Lifecycle"] = json!({ "Hook": "prestart" }),
            Stage::Sidecar => task["Lifecycle"] = json!({ "Hook": "prestart", "Sidecar": true }),
            Stage::Poststop => task["Lifecycle"] = json!({ "Hook": "poststop" }),
        }
        match self.needs {
            None => {}
            Some(Need::MissingProgram) => task["Config"]["command"] = json!("/no/such/program"),
            Some(Need::Artifact(artifact)) => {
                task["Artifacts"] = json!([{ "GetterSource": artifact.url() }]);
            }
            Some(Need::Template(text)) => {
                task["Templates"] = json!([{ "EmbeddedTmpl": text, "DestPath": "local/settings" }]);
            }
            Some(Need::FailingCheck) => task["Services"] = json!([failing_check()]),
        }
        task
    }
}

/// The container gets the host's perl, since no image can be pulled.
fn containerise(task: &mut Value, orders: &Path) {
    let shared = ["/usr", "/lib", "/lib64", SCRIPT, orders.to_str().unwrap()].into_iter();
    let shared = shared.filter(|path| Path::new(path).exists());
    task["Driver"] = json!("docker");
    task["Config"]["image"] = json!("localhost/busybox:lab");
    task["Config"]["volumes"] = shared.map(|path| format!("{path}:{path}:ro")).collect();
}

fn failing_check() -> Value {
    let second = nanos(Duration::from_secs(1));
    let restart = json!({ "Limit": 1, "Grace": second });
    let check =
        json!({ "Type": "tcp", "Interval": second, "Timeout": second, "CheckRestart": restart });
    json!({ "Name": "closed", "Provider": "nomad", "PortLabel": "http", "Checks": [check] })
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap()
}
