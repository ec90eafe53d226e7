//! A Nomad client with opsctl in its plugin folder, and jobs for it.

use std::fs;
use std::path::PathBuf;

use opsctl::model::{Identity, Pid, Process, Signal};
use opsctl::os;
use serde_json::{Value, json};

use crate::agent::harness::{SECOND, kill};
use crate::support::{Finished, Lab, Nomad, NomadOptions, eventually, identity_of, is_alive};

pub struct Node {
    pub nomad: Nomad,
    pub lab: Lab,
    /// `opsctl` or `raw_exec`.
    pub driver: &'static str,
}

impl Node {
    /// With the driver under its own name, beside the built-in `raw_exec`.
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, "opsctl", "")
    }

    /// `settings` go in the plugin's `config` block.
    pub fn start_with(lab: &Lab, driver: &'static str, settings: &str) -> Self {
        link_plugin(lab, driver);
        let node = Self::without_plugin(lab, driver, &plugin_block(lab, driver, settings));
        node.wait_until_healthy();
        node
    }

    /// Its plugin folder is `plugins`, and `more` is added to its configuration.
    pub fn without_plugin(lab: &Lab, driver: &'static str, more: &str) -> Self {
        Self::with_options(lab, driver, more, NomadOptions::default())
    }

    pub fn with_options(
        lab: &Lab,
        driver: &'static str,
        more: &str,
        options: NomadOptions,
    ) -> Self {
        let folder = lab.dir().join("plugins");
        let client = format!(
            "plugin_dir = {folder:?}\nclient {{\n options = {{ \"driver.allowlist\" = \
             \"raw_exec,opsctl\" }}\n}}\n{more}"
        );
        let options = NomadOptions { client: client.leak(), hides_address: true, ..options };
        let nomad = Nomad::start_with(lab, options);
        Self { lab: nomad.client.lab.clone(), nomad, driver }
    }

    pub fn wait_until_healthy(&self) {
        eventually("the driver to be healthy", || {
            (self.fingerprint()["Healthy"] == true).then_some(())
        });
    }

    /// What the servers have heard of the driver.
    pub fn fingerprint(&self) -> Value {
        let client = &self.nomad.client;
        client.api(&format!("node/{}", client.node_id()))["Drivers"][self.driver].clone()
    }

    pub fn data(&self) -> PathBuf {
        self.lab.dir().join("driver-data")
    }

    pub fn cli(&self, arguments: &[&str]) -> Finished {
        self.nomad.client.cli(arguments)
    }

    /// Submits a job of the agent's harness, with this node's driver for all its tasks.
    pub fn run(&self, job: &Value) {
        self.run_under(self.driver, job);
    }

    pub fn run_under(&self, driver: &str, job: &Value) {
        let mut job = job.clone();
        job["Datacenters"] = json!(["dc1"]);
        let is_service = job["Type"] == "service";
        for group in job["TaskGroups"].as_array_mut().unwrap() {
            group["EphemeralDisk"] = json!({ "SizeMB": 101 });
            // Nomad takes a delay of 0 for its default of 15 s.
            if group["RestartPolicy"]["Delay"] == 0 {
                group["RestartPolicy"]["Delay"] = json!(SECOND / 100);
            }
            if is_service && group["Update"].is_null() {
                group["Update"] = json!({ "MaxParallel": 0 });
            }
            for task in group["Tasks"].as_array_mut().unwrap() {
                task["Driver"] = json!(driver);
            }
        }
        self.nomad.server.put("jobs", &json!({ "Job": job }));
    }

    /// Does not wait.
    pub fn stop(&self, job: &str) {
        self.nomad.server.delete(&format!("job/{job}"));
    }

    /// Oldest first.
    pub fn allocations(&self, job: &str) -> Vec<Value> {
        let mut all =
            self.nomad.server.api(&format!("job/{job}/allocations")).as_array().unwrap().clone();
        all.sort_by_key(|allocation| allocation["CreateIndex"].as_u64());
        all
    }

    /// The job's newest allocation, once it has one of these statuses.
    #[track_caller]
    pub fn wait_for(&self, job: &str, statuses: &[&str]) -> Value {
        let has_status = |it: &Value| statuses.iter().any(|status| it["ClientStatus"] == *status);
        eventually(&format!("{job} to be {statuses:?}"), || {
            self.allocations(job).pop().filter(has_status)
        })
    }

    /// The id of the job's newest allocation, once it runs.
    #[track_caller]
    pub fn running(&self, job: &str) -> String {
        self.wait_for(job, &["running"])["ID"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn finished(&self, job: &str) -> Value {
        self.wait_for(job, &["complete", "failed"])
    }

    /// `Type: message` of each event of the task `t` of the job's newest allocation.
    pub fn events(&self, job: &str) -> String {
        events_of(&self.allocations(job).pop().unwrap_or_default())
    }

    pub fn alloc_folder(&self, allocation: &str) -> PathBuf {
        self.nomad.client.data_dir().join("alloc").join(allocation)
    }

    /// The first log of the task `t`.
    pub fn stdout(&self, allocation: &str) -> String {
        fs::read_to_string(self.alloc_folder(allocation).join("alloc/logs/t.stdout.0"))
            .unwrap_or_default()
    }

    /// The plugin that serves the agent now, once it has opened its data folder.
    pub fn plugin(&self) -> Identity {
        eventually("the plugin", || self.try_plugin())
    }

    pub fn try_plugin(&self) -> Option<Identity> {
        let file = fs::read(self.data().join(format!("plugin.{}.json", self.driver))).ok()?;
        let file: Value = serde_json::from_slice(&file).ok()?;
        serde_json::from_value(file["plugin"].clone()).ok().filter(is_alive)
    }

    /// Those of the driver that are alive.
    pub fn executors(&self) -> Vec<Identity> {
        let data = self.data();
        let ours = |folder: &String| folder.starts_with(data.to_str().unwrap());
        // Until its `exec`, a task has its executor's arguments, but it leads no session.
        processes(|it| {
            it.session == it.pid()
                && matches!(&it.command[..], [_, word, at] if word == "executor" && ours(at))
        })
    }

    /// Waits until there is exactly one, and it is not one of `besides`.
    pub fn only_executor(&self, besides: &[Identity]) -> Identity {
        eventually("an executor", || match self.executors()[..] {
            [only] if !besides.iter().any(|it| it.is(&only)) => Some(only),
            _ => None,
        })
    }

    /// Waits for the run of the agent harness's `FAMILY` with this number, counted from 0.
    pub fn family(&self, number: usize) -> [Identity; 3] {
        let line = eventually("a family to start", || {
            self.lab.read("families").lines().nth(number).map(str::to_owned)
        });
        let pids: Vec<Pid> = line.split(' ').map(|pid| pid.parse().unwrap()).collect();
        [0, 1, 2].map(|at| identity_of(pids[at]))
    }

    /// Kills the agent, and does `meanwhile` before it starts again.
    pub fn restart_agent(&self, meanwhile: impl FnOnce()) {
        let plugin = self.try_plugin();
        self.nomad.client.stop(Signal::Kill);
        crate::agent::harness::wait_gone(plugin.as_slice());
        meanwhile();
        self.nomad.client.resume();
    }

    /// Kills the agent, the plugin and every executor, before any of them can react.
    pub fn kill_all_three(&self) {
        let agent = self.nomad.client.process();
        let all = [vec![agent], self.try_plugin().into_iter().collect(), self.executors()].concat();
        for process in all.iter().filter_map(|it| os::Pinned::open(it).unwrap()) {
            let _ = process.signal(Signal::Stop);
        }
        kill(&all);
    }
}

/// What a failing test leaves to go by.
impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.lab.read("client.log");
            let lines: Vec<_> = log.lines().collect();
            println!("{}", lines[lines.len().saturating_sub(50)..].join("\n"));
        }
    }
}

pub fn link_plugin(lab: &Lab, driver: &str) {
    fs::create_dir_all(lab.dir().join("plugins")).unwrap();
    std::os::unix::fs::symlink(lab.program(), lab.dir().join("plugins").join(driver)).unwrap();
}

pub fn plugin_block(lab: &Lab, driver: &str, settings: &str) -> String {
    let data = lab.dir().join("driver-data");
    format!(
        "plugin {driver:?} {{\n config {{\n enabled = true\n data_dir = {data:?}\n{settings}\n }}\n}}\n"
    )
}

pub fn events_of(allocation: &Value) -> String {
    let line = |event: &Value| {
        let text = |key: &str| event[key].as_str().unwrap_or_default();
        format!("{}: {}\n", text("Type"), text("DisplayMessage"))
    };
    allocation["TaskStates"]["t"]["Events"].as_array().into_iter().flatten().map(line).collect()
}

/// The live processes that pass the test.
pub fn processes(wanted: impl Fn(&Process) -> bool) -> Vec<Identity> {
    let mut table = os::process_table().unwrap();
    table.iter_mut().for_each(|process| os::describe(process).unwrap());
    table.iter().filter(|it| it.is_alive() && wanted(it)).map(|it| it.identity).collect()
}
