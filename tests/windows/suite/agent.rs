//! The embedded agent in a test's folder, and jobs for it.

use std::fs;

use opsctl::client::{Address, Client, Settings};
use opsctl::model::{Identity, RunRecord};
use serde_json::{Value, json};

use super::lab::{Lab, alive, kill, opsctl, processes_naming};
use super::task;
use super::wait::{eventually, wait_until};

pub struct Agent<'a> {
    pub lab: &'a Lab,
    pub process: Identity,
}

impl<'a> Agent<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let mut agent = Self { lab, process: Identity::default() };
        agent.start_again();
        agent
    }

    pub fn start_again(&mut self) {
        let mut command = self.lab.command(opsctl());
        command.args(["agent", "--data-dir"]).arg(self.lab.data());
        command.env("OPSCTL_CRASH_POINTS", self.lab.dir());
        self.process = self.lab.spawn(&mut command, "agent.log");
        wait_until("the agent to answer", || {
            assert_eq!(alive(&[self.process]), 1, "the agent has ended");
            self.runs().is_some()
        });
    }

    /// `None`: it does not answer.
    pub fn runs(&self) -> Option<Vec<RunRecord>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = Client::new(Address::Socket(self.lab.socket()), Settings::default()).unwrap();
        runtime.block_on(client.runs()).ok()
    }

    /// Waits until exactly one run is on record, with a live executor.
    #[track_caller]
    pub fn only_run(&self) -> RunRecord {
        eventually("the run to be supervised", || {
            let [run] = self.runs()?.try_into().ok()?;
            (alive(run.executor.as_slice()) == 1).then_some(run)
        })
    }

    pub fn executors(&self) -> Vec<Identity> {
        let found = processes_naming(&self.lab.data()).into_iter();
        found.filter(|(_, command)| command[1] == "executor").map(|(it, _)| it).collect()
    }

    #[track_caller]
    pub fn run(&self, job: &Value) {
        fs::write(self.lab.dir().join("job.json"), json!({ "Job": job }).to_string()).unwrap();
        self.lab.opsctl(&["job", "run", "--detach", "job.json"]).exits(0);
    }

    /// Returns when nothing of it runs.
    #[track_caller]
    pub fn stop(&self, job: &str) {
        self.lab.opsctl(&["job", "stop", "--yes", job]).exits(0);
    }

    /// Waits for the job's only allocation to finish, and gives its status.
    pub fn finished(&self, job: &str) -> Value {
        eventually("the job to finish", || {
            let status = self.lab.opsctl(&["alloc", "status", job, "--json"]).json();
            let allocation = status["allocations"][0].clone();
            matches!(allocation["client_status"].as_str()?, "complete" | "failed")
                .then_some(allocation)
        })
    }

    /// A job whose task, `t`, is the tests' own program in this role.
    pub fn job(&self, id: &str, kind: &str, role: &[&str]) -> Value {
        let second = 1_000_000_000u64;
        let task = json!({
            "Name": "t",
            "Driver": "raw_exec",
            "Config": { "command": task::program(), "args": ([&["task"], role].concat()) },
            "Env": { "LAB": self.lab.dir() },
            "KillTimeout": second,
        });
        let attempts = if kind == "batch" { 0 } else { 100 };
        let group = json!({
            "Name": "g",
            "RestartPolicy": { "Attempts": attempts, "Interval": 600 * second, "Delay": 0, "Mode": "fail" },
            "ReschedulePolicy": { "Attempts": 0, "Unlimited": false },
            "Tasks": [task],
        });
        json!({ "ID": id, "Type": kind, "TaskGroups": [group] })
    }

    pub fn family(&self, on_executor_loss: &str) -> Value {
        let mut job = self.job("family", "service", &["family", "bare"]);
        task_of(&mut job)["Meta"] = json!({ "on_executor_loss": on_executor_loss });
        job
    }
}

pub fn task_of(job: &mut Value) -> &mut Value {
    &mut job["TaskGroups"][0]["Tasks"][0]
}

impl Drop for Agent<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the agent's log:\n{}", self.lab.read("agent.log"));
        }
        kill(&[self.process]);
        kill(&self.executors());
    }
}
