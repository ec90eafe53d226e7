//! An agent in a test's folder, and jobs for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use opsctl::model::{Identity, Pid, Process, RunRecord, Signal};
use opsctl::os::{self, Pinned};
use serde_json::{Value, json};

use crate::support::{Lab, eventually, is_alive, signal, wait_until};

pub const SECOND: u64 = 1_000_000_000;

pub struct Agent {
    pub lab: Lab,
    pub data: PathBuf,
    pub process: Identity,
    /// What a shell does before it becomes the agent, such as lowering a limit.
    pub setup: String,
    flags: Vec<String>,
}

impl Agent {
    pub fn start(lab: &Lab) -> Self {
        Self::start_with(lab, &[])
    }

    pub fn start_with(lab: &Lab, flags: &[&str]) -> Self {
        Self::start_in(lab, lab.dir().join("data"), flags)
    }

    pub fn start_in(lab: &Lab, data: PathBuf, flags: &[&str]) -> Self {
        let lab = lab.with("OPSCTL_ADDR", format!("unix://{}/agent.sock", data.display()));
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut agent =
            Self { lab, data, process: Identity::default(), setup: String::new(), flags };
        agent.revive();
        agent
    }

    /// Starts the agent if it is not running, as often as it takes for it to answer.
    pub fn revive(&mut self) {
        let mut starts = 0;
        wait_until("the agent to answer", || {
            if !is_alive(&self.process) {
                starts += 1;
                assert!(starts < 5, "the agent does not start:\n{}", self.log());
                self.spawn();
            }
            self.try_call("GET", "agent/self", &Value::Null).is_ok()
        });
    }

    pub fn spawn(&mut self) {
        let mut command = self.lab.command("/bin/sh");
        command.args(["-c", &format!("{}\nexec \"$0\" \"$@\"", self.setup)]);
        command.arg(self.lab.program()).args(["agent", "--data-dir"]);
        self.process = self.lab.spawn(command.arg(&self.data).args(&self.flags), "agent.log");
    }

    pub fn end(&self, with: Signal) {
        signal(&self.process, with);
        wait_gone(&[self.process]);
    }

    pub fn restart(&mut self) {
        self.end(Signal::Kill);
        self.revive();
    }

    pub fn log(&self) -> String {
        self.lab.read("agent.log")
    }

    pub fn try_call(&self, method: &str, path: &str, body: &Value) -> io::Result<(u16, String)> {
        // By way of the folder's descriptor, so that the path may be long.
        let folder = File::open(&self.data)?;
        let mut socket =
            UnixStream::connect(format!("/proc/self/fd/{}/agent.sock", folder.as_raw_fd()))?;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let head = format!("{method} /v1/{path} HTTP/1.0\r\nContent-Length: {}", body.len());
        socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let mut reply = String::new();
        socket.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok((head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned()))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(method, path, &body).unwrap();
        assert_eq!(status, 200, "{method} {path}: {reply}");
        serde_json::from_str(&reply).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn run(&self, job: &Value) {
        self.call("PUT", "jobs", json!({ "Job": job }));
    }

    /// Stops a job, and waits until the agent says that nothing of it runs.
    pub fn stop(&self, job: &str) {
        self.call("DELETE", &format!("job/{job}"), Value::Null);
        self.wait_finished(job);
    }

    pub fn node_id(&self) -> String {
        self.get("agent/self")["stats"]["client"]["node_id"].as_str().unwrap().to_owned()
    }

    /// Oldest first.
    pub fn allocations(&self, job: &str) -> Vec<Value> {
        let mut all = self.get(&format!("job/{job}/allocations")).as_array().unwrap().clone();
        all.sort_by_key(|allocation| allocation["CreateIndex"].as_u64());
        all
    }

    /// `ClientStatus` of each allocation, oldest first.
    pub fn statuses(&self, job: &str) -> Vec<String> {
        let status = |allocation: &Value| allocation["ClientStatus"].as_str().unwrap().to_owned();
        self.allocations(job).iter().map(status).collect()
    }

    pub fn wait_finished(&self, job: &str) -> Vec<String> {
        let over = |all: &Vec<String>| all.iter().all(|it| it == "complete" || it == "failed");
        eventually("the job to finish", || Some(self.statuses(job)).filter(over))
    }

    /// What the job's newest allocation says that it is waiting for.
    pub fn waiting(&self, job: &str) -> String {
        self.allocations(job).last().unwrap()["ClientDescription"].as_str().unwrap().to_owned()
    }

    /// `Type: message` of each event of the task `t` of the job's newest allocation.
    pub fn events(&self, job: &str) -> String {
        let line = |event: &Value| {
            let text = |key: &str| event[key].as_str().unwrap();
            format!("{}: {}\n", text("Type"), text("DisplayMessage"))
        };
        let newest = self.allocations(job).pop().unwrap();
        newest["TaskStates"]["t"]["Events"].as_array().unwrap().iter().map(line).collect()
    }

    pub fn runs(&self) -> Vec<RunRecord> {
        serde_json::from_value(self.get("opsctl/runs")).unwrap()
    }

    /// Waits until exactly this many runs are on record, each with a live executor.
    pub fn wait_supervised(&self, count: usize) -> Vec<RunRecord> {
        let supervised = |run: &RunRecord| run.executor.as_ref().is_some_and(is_alive);
        eventually("the runs to be supervised", || {
            Some(self.runs()).filter(|runs| runs.len() == count && runs.iter().all(supervised))
        })
    }

    pub fn only_run(&self) -> RunRecord {
        self.wait_supervised(1).remove(0)
    }

    pub fn run_folder(&self, run: &RunRecord) -> PathBuf {
        self.data.join(format!("runs/{}/{}/{}", run.alloc_id, run.task, run.id))
    }

    /// The first log of the task `t`.
    pub fn stdout(&self, allocation: &str) -> String {
        let path = self.data.join(format!("alloc/{allocation}/alloc/logs/t.stdout.0"));
        fs::read_to_string(path).unwrap_or_default()
    }

    /// The three processes of each run of [`family`] that has got so far, oldest first.
    pub fn families(&self) -> Vec<[Pid; 3]> {
        let pids = |line: &str| line.split(' ').map(|pid| pid.parse().unwrap()).collect::<Vec<_>>();
        self.lab.read("families").lines().map(|line| pids(line).try_into().unwrap()).collect()
    }

    /// Waits for the run of [`family`] with this number, counted from 0.
    pub fn family(&self, number: usize) -> [Identity; 3] {
        let pids = eventually("a family to start", || self.families().get(number).copied());
        pids.map(crate::support::identity_of)
    }

    /// The executors on this data folder that are alive.
    pub fn executors(&self) -> Vec<Identity> {
        let ours = |folder: &String| folder.starts_with(self.data.to_str().unwrap());
        find(|it| matches!(&it.command[..], [_, word, at] if word == "executor" && ours(at)))
    }

    /// The process that this agent has its executors forked from, once it has needed one.
    pub fn launcher(&self) -> Option<Identity> {
        find(|it| {
            it.parent == self.process.pid && it.command.get(1).is_some_and(|w| w == "launcher")
        })
        .pop()
    }
}

fn find(wanted: impl Fn(&Process) -> bool) -> Vec<Identity> {
    let mut table = os::process_table().unwrap();
    table.iter_mut().for_each(|process| os::describe(process).unwrap());
    table.iter().filter(|process| wanted(process)).map(|process| process.identity).collect()
}

/// What a failing test leaves to go by.
impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            println!("{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}

/// The plain files in and below a folder.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|it| if it.is_file() { vec![it] } else { files_in(&it) }).collect()
}

/// Makes the folder `data` a small disk of its own.
pub fn mount_disk(lab: &Lab, options: &str) {
    let mount = format!("mkdir data && mount -t tmpfs -o {options},mode=755 disk data");
    assert!(lab.command("sh").args(["-c", &mount]).status().unwrap().success());
}

/// A shell task. `$HOME` is the test's folder.
pub fn task(name: &str, script: &str) -> Value {
    json!({
        "Name": name,
        "Driver": "raw_exec",
        "Config": { "command": "/bin/sh", "args": ["-c", script] },
        "Resources": { "MemoryMB": 32 },
    })
}

/// A job of one group `g`, which restarts its tasks at once and is never rescheduled.
pub fn job_of(id: &str, kind: &str, tasks: Vec<Value>) -> Value {
    let restart =
        json!({ "Attempts": 1000, "Interval": 3600 * SECOND, "Delay": 0, "Mode": "fail" });
    let mut group = json!({ "Name": "g", "RestartPolicy": restart, "Tasks": tasks });
    if kind != "system" {
        group["ReschedulePolicy"] = json!({ "Attempts": 0, "Unlimited": false });
    }
    json!({ "ID": id, "Type": kind, "TaskGroups": [group] })
}

/// A service with the one task `t`.
pub fn service(id: &str, script: &str) -> Value {
    job_of(id, "service", vec![task("t", script)])
}

pub fn batch(id: &str, script: &str) -> Value {
    job_of(id, "batch", vec![task("t", script)])
}

/// The job with a setting changed. `path` starts at its group, as in `Tasks/0/User`.
pub fn with(mut job: Value, path: &str, value: impl Into<Value>) -> Value {
    let place =
        path.split('/').fold(&mut job["TaskGroups"][0], |at, step| match step.parse::<usize>() {
            Ok(index) => &mut at[index],
            Err(_) => &mut at[step],
        });
    *place = value.into();
    job
}

/// A main process, a plain child, and a child that detaches itself in every way that it can.
///
/// All three hold one lock, so a run that starts while any of an earlier run's is alive writes to
/// the file `overlaps`.
pub const FAMILY: &str = r#"
    exec 9>>"$HOME/lock"; flock -n 9 || echo $$ >>"$HOME/overlaps"
    sleep 1000 &
    e=$(cd /; setsid env -i /bin/sh -c '/bin/sleep 1000 >/dev/null 2>&1 </dev/null & echo $!')
    echo $$ $! $e >>"$HOME/families"
    exec sleep 1000"#;

pub fn family(on_executor_loss: &str) -> Value {
    with(service("family", FAMILY), "Meta", json!({ "on_executor_loss": on_executor_loss }))
}

#[track_caller]
pub fn wait_gone(processes: &[Identity]) {
    wait_until("processes to end", || !processes.iter().any(is_alive));
}

/// Kills those that are still there, and waits for them.
pub fn kill(processes: &[Identity]) {
    for process in processes.iter().filter_map(|process| Pinned::open(process).unwrap()) {
        process.signal(Signal::Kill).unwrap();
    }
    wait_gone(processes);
}

pub fn alive(processes: &[Identity]) -> usize {
    processes.iter().filter(|process| is_alive(process)).count()
}
