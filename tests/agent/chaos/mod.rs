//! Kills and freezes agents, executors and tasks at random, harms what they need, and judges the
//! result from outside.
//!
//! `OPSCTL_CHAOS_FAULTS` and `OPSCTL_CHAOS_SEED` choose a longer or another run.

mod harm;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use opsctl::model::{Identity, Process, Signal};
use opsctl::os::{self, Pinned};
use serde_json::{Value, json};

use self::harm::{DESCRIPTORS, PIDS_CGROUP, Shortage};
use super::crashes::{arm, points, with_crash_points};
use super::harm::restart_after;
use super::harness::{Agent, SECOND, files_in, job_of, kill, mount_disk, service, task, with};
use crate::support::{Lab, is_alive, isolated, wait_until};

const SERVICES: [&str; 3] = ["adopt", "reap", "again"];
const COUNT: usize = 2;

/// Every process of a run holds its slot's lock. A line is witnessed once it has been written.
const WORKER: &str = r#"
    exec 9>>"$HOME/locks/$NOMAD_JOB_ID$NOMAD_ALLOC_INDEX"; flock -n 9; [ $? = 1 ] && echo $OPSCTL_RUN_ID >>"$HOME/overlaps"
    until [ -e "$HOME/logs/$NOMAD_ALLOC_ID" ]; do ln "$NOMAD_ALLOC_DIR/logs/t.stdout.0" "$HOME/logs/$NOMAD_ALLOC_ID"; done
    sleep 1000 &
    (setsid env -i /bin/sleep 1000 >/dev/null 2>&1 &)
    n=0
    while n=$((n + 1)); do
        echo $OPSCTL_RUN_ID.$$ $n || exit; echo $OPSCTL_RUN_ID.$$ $n >>"$HOME/witness"; sleep 0.1
        [ -e "$HOME/flood" ] && rm "$HOME/flood" && yes | head -c 8000000 >&2
    done"#;

struct Chaos {
    agent: Agent,
    random: u64,
    points: Vec<String>,
    faults: BTreeMap<&'static str, usize>,
    frozen: Vec<(Instant, Identity)>,
    shortages: Vec<(Instant, Shortage)>,
    /// For each live run: the agent that held its pipe when it was last seen, if the disk had room.
    watched: BTreeMap<PathBuf, Option<Identity>>,
    /// The runs that ended beside a live agent and free space. Only the others may lose their end.
    covered: Vec<String>,
    /// Those of the last step. An agent that is dying also lets go of its pipes.
    let_go: Vec<(PathBuf, Option<Identity>)>,
    /// The runs whose folder was deleted. To an agent that has not seen one start, it looks new.
    erased: Vec<String>,
    /// What the agent has acknowledged: each service's version unless it is stopped, and batch jobs.
    services: BTreeMap<&'static str, Option<usize>>,
    batches: Vec<String>,
    requests: usize,
}

impl Chaos {
    fn below(&mut self, bound: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % bound
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> Option<T> {
        among.get(self.below(among.len().max(1))).cloned()
    }

    fn count(&mut self, fault: &'static str) {
        *self.faults.entry(fault).or_default() += 1;
    }

    fn hit(&mut self, fault: &'static str, victims: &[Identity], signal: Signal) {
        let Some(victim) = self.pick(victims).filter(is_alive) else { return };
        send(&victim, signal);
        self.count(fault);
        if signal == Signal::Stop {
            // Now and then for long enough that the agent gives up on an executor.
            let long = fault != "agent frozen" && self.below(8) == 0;
            let thaw = Duration::from_millis(if long { 6000 } else { self.below(200) as u64 });
            self.frozen.push((Instant::now() + thaw, victim));
        }
    }

    fn thaw(&mut self, all: bool) {
        for (_, process) in self.frozen.extract_if(.., |(at, _)| all || *at < Instant::now()) {
            send(&process, Signal::Cont);
        }
    }

    /// The processes that write to a service's logs, each with its run's folder.
    fn writers(&self) -> Vec<(Identity, PathBuf)> {
        let mut table = os::process_table().unwrap();
        table.iter_mut().for_each(|process| os::describe(process).unwrap());
        let ours = |path: &str| {
            path.starts_with(self.agent.data.to_str().unwrap()) && path.contains("/t/")
        };
        let writer = |process: &Process| {
            let output = process.outputs.iter().find(|output| ours(&output.path))?;
            Some((process.identity, Path::new(&output.path).parent()?.to_owned()))
        };
        table.iter().filter_map(writer).collect()
    }

    fn workers(&self) -> Vec<Identity> {
        self.writers().into_iter().map(|(process, _)| process).collect()
    }

    fn run_folders(&self) -> Vec<PathBuf> {
        let mut folders: Vec<_> = self.writers().into_iter().map(|(_, folder)| folder).collect();
        folders.sort();
        folders.dedup();
        folders
    }

    /// A run counts as covered once the agent has let go of its pipe, by which time its last output is copied.
    fn watch_runs(&mut self) {
        let links = fs::read_dir(format!("/proc/{}/fd", self.agent.process.pid));
        let held =
            links.into_iter().flatten().flatten().filter_map(|it| fs::read_link(it.path()).ok());
        let held: Vec<_> = held.filter(|it| it.to_str().unwrap().contains("/stdout")).collect();
        let is_short = self
            .shortages
            .iter()
            .any(|(_, it)| matches!(it, Shortage::Disk | Shortage::Descriptors));
        let agent = Some(self.agent.process).filter(|it| is_alive(it) && !is_short);
        let (live, is_held) =
            (self.run_folders(), |run: &Path| held.iter().any(|it| it.starts_with(run)));
        self.watched
            .values_mut()
            .for_each(|holder| *holder = holder.filter(|it| Some(*it) == agent));
        let ended = self.watched.extract_if(.., |run, _| !live.contains(run) && !is_held(run));
        for (run, holder) in std::mem::replace(&mut self.let_go, ended.collect()) {
            let id = run.file_name().unwrap().to_str().unwrap().to_owned();
            self.covered.extend(holder.filter(|it| Some(*it) == agent).map(|_| id));
        }
        self.watched.extend(live.iter().map(|run| (run.clone(), agent.filter(|_| is_held(run)))));
    }

    fn step(&mut self) {
        let agent = [self.agent.process];
        match self.below(28) {
            0..2 => self.hit("agent killed", &agent, Signal::Kill),
            2 => self.hit("agent frozen", &agent, Signal::Stop),
            3..7 => self.hit("executor killed", &self.agent.executors(), Signal::Kill),
            7..9 => self.hit("executor frozen", &self.agent.executors(), Signal::Stop),
            9..13 => self.hit("task process killed", &self.workers(), Signal::Kill),
            13 => self.hit("task process frozen", &self.workers(), Signal::Stop),
            14 => {
                self.hit("agent and all executors killed", &agent, Signal::Kill);
                kill(&self.agent.executors());
            }
            15..17 => {
                let point = self.below(self.points.len());
                arm(&self.agent.lab, &self.points[point]);
            }
            17 => self.hit("launcher killed", self.agent.launcher().as_slice(), Signal::Kill),
            18..21 => self.request(),
            _ => self.harm(),
        }
        self.watch_runs();
        self.thaw(false);
        self.relieve(|_| false);
        if !is_alive(&self.agent.process) && self.below(3) > 0 {
            self.agent.spawn();
        }
        sleep(Duration::from_millis(self.below(60) as u64));
    }

    fn request(&mut self) {
        let name = self.pick(&SERVICES).unwrap();
        match self.below(6) {
            0 => {
                self.insist("DELETE", &format!("job/{name}"), Value::Null);
                self.services.insert(name, None);
            }
            1 => {
                let id = format!("batch{}", self.requests);
                let script = r#"echo $NOMAD_JOB_ID >>"$HOME/batches"; exec sleep 0.1"#;
                let job = job_of(&id, "batch", vec![task("b", script)]);
                self.insist("PUT", "jobs", json!({ "Job": job }));
                self.batches.push(id);
            }
            _ => self.run_service(name),
        }
        if self.batches.len() == 50 {
            // The agent remembers only so many finished jobs.
            self.judge_jobs();
        }
    }

    fn run_service(&mut self, name: &'static str) {
        let policy = if name == "reap" { "reap" } else { "adopt" };
        let meta = json!({ "on_executor_loss": policy, "version": self.requests.to_string() });
        let job = with(with(service(name, WORKER), "Meta", meta), "Count", COUNT);
        let job = with(job, "Update", json!({ "MaxParallel": 1, "MinHealthyTime": SECOND / 10 }));
        let job = with(job, "Tasks/0/LogConfig", json!({ "MaxFiles": 1, "MaxFileSizeMB": 1 }));
        self.services.insert(name, Some(self.requests));
        self.insist("PUT", "jobs", json!({ "Job": with(job, "Tasks/0/KillTimeout", SECOND / 5) }));
    }

    /// Repeats a request until the agent has answered it.
    fn insist(&mut self, method: &str, path: &str, body: Value) {
        self.relieve(|it| matches!(it, Shortage::Descriptors));
        wait_until("an answer", || {
            match is_alive(&self.agent.process) {
                true => send(&self.agent.process, Signal::Cont),
                false => self.agent.spawn(),
            }
            self.agent.try_call(method, path, &body).is_ok_and(|(status, reply)| {
                if method == "PUT" && status == 503 && self.filler().exists() {
                    self.relieve(|it| matches!(it, Shortage::Disk));
                    return false;
                }
                assert!(status == 200 || method == "DELETE" && status == 404, "{reply}");
                true
            })
        });
        self.requests += 1;
    }

    /// Lets the agent recover, and checks that it does all that it has acknowledged.
    fn judge_jobs(&mut self) {
        self.thaw(true);
        self.relieve(|_| true);
        let armed = fs::read_dir(self.agent.lab.dir().join("crash")).unwrap();
        armed.for_each(|point| _ = fs::remove_file(point.unwrap().path()));
        kill(&[self.agent.process]);
        self.agent.revive();

        for id in std::mem::take(&mut self.batches) {
            let statuses = self.agent.wait_finished(&id);
            let done = self.agent.lab.read("batches").lines().filter(|line| *line == id).count();
            let unseen = || self.agent.allocations(&id)[0].to_string().contains("unknown exit");
            assert!(done == 1 && statuses == ["complete"] || done <= 1 && unseen(), "{id}: {done}");
        }
        for (name, version) in &self.services {
            let job = self.agent.get(&format!("job/{name}"));
            let Some(version) = version else {
                assert_eq!(job["Stop"], true);
                self.agent.wait_finished(name);
                continue;
            };
            assert_eq!(job["TaskGroups"][0]["Meta"]["version"], version.to_string());
            wait_until("the service to be up to date", || {
                let mut live = self.agent.allocations(name);
                live.retain(|allocation| allocation["ClientStatus"] != "complete");
                let is_new = |it: &Value| {
                    it["JobVersion"] == job["Version"] && it["ClientStatus"] == "running"
                };
                live.len() == COUNT && live.iter().all(is_new)
            });
        }
    }

    fn judge_leftovers(&self) {
        SERVICES.iter().for_each(|name| self.agent.stop(name));
        let lab = &self.agent.lab;
        assert_eq!(lab.read("overlaps"), "", "two runs of one slot were alive");
        for lock in fs::read_dir(lab.dir().join("locks")).unwrap() {
            File::open(lock.unwrap().path()).unwrap().try_lock().expect("a process has leaked");
        }
        wait_until("the executors to go", || self.agent.executors().is_empty());
        let (log, cuts) = (self.agent.log(), self.faults.get("all files cut").copied());
        assert!(!log.contains("panicked"));
        let kept_aside = self.agent.data.join(format!("state.damaged-{}", cuts.unwrap_or(0) + 1));
        assert!(!kept_aside.exists(), "an undamaged state was not trusted");
        let logs = files_in(&self.agent.data.join("alloc"));
        // A run whose job was lost has the default limits.
        let limit = if cuts.is_some() { 10 << 20 } else { 1 << 20 };
        assert!(logs.iter().all(|log| log.metadata().unwrap().len() <= limit));
    }

    /// Returns how many runs wrote how many lines, and how many lines at the end of a run were lost.
    fn judge_logs(&self) -> (usize, usize, usize) {
        let lab = &self.agent.lab;
        let mut logged = BTreeMap::<String, usize>::new();
        for log in fs::read_dir(lab.dir().join("logs")).unwrap() {
            for line in fs::read_to_string(log.unwrap().path()).unwrap().lines() {
                let (run, number) = line.split_once(' ').unwrap();
                let count = logged.entry(run.to_owned()).or_default();
                *count += 1;
                assert_eq!(number, count.to_string(), "a line of run {run} is lost or doubled");
            }
        }
        let id = |start: &str| start.split('.').next().unwrap().to_owned();
        let ids: Vec<_> =
            logged.keys().map(|it| id(it)).filter(|it| !self.erased.contains(it)).collect();
        assert!(ids.is_sorted_by(|a, b| a < b), "a run has started twice: {logged:?}");
        let mut lost = 0;
        for (run, number) in lab.read("witness").lines().filter_map(|line| line.split_once(' ')) {
            if logged.get(run) < Some(&number.parse().unwrap()) {
                assert!(!self.covered.contains(&id(run)), "run {run} lost line {number}");
                lost += 1;
            }
        }
        (logged.len(), logged.values().sum(), lost)
    }
}

fn send(process: &Identity, signal: Signal) {
    if let Some(pinned) = Pinned::open(process).unwrap() {
        pinned.signal(signal).unwrap();
    }
}

fn chaos(lab: &Lab, flags: &[&str]) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (faults, seed) = (setting("OPSCTL_CHAOS_FAULTS", 150), setting("OPSCTL_CHAOS_SEED", 1));
    let lab = with_crash_points(lab);
    let mut setup = format!("ulimit -n {DESCRIPTORS}");
    if lab.is_root() {
        mount_disk(&lab, "size=100m");
        fs::create_dir(PIDS_CGROUP).unwrap();
        setup += &format!("; echo $$ >{PIDS_CGROUP}/cgroup.procs");
    }
    // A hard link to a log must be on the log's disk.
    let folders = "mkdir -p locks data/logs && ln -s data/logs logs";
    lab.command("sh").args(["-c", folders]).status().unwrap();
    let mut agent = Agent::start_in(&lab, lab.dir().join("data/agent"), flags);
    restart_after(&mut agent, &setup);
    let mut chaos = Chaos {
        agent,
        shortages: Vec::new(),
        watched: BTreeMap::new(),
        covered: Vec::new(),
        let_go: Vec::new(),
        erased: Vec::new(),
        random: seed as u64,
        points: points(),
        faults: BTreeMap::new(),
        frozen: Vec::new(),
        services: BTreeMap::new(),
        batches: Vec::new(),
        requests: 0,
    };
    SERVICES.iter().for_each(|name| chaos.run_service(name));
    wait_until("a first line", || !lab.read("witness").is_empty());
    while chaos.faults.values().sum::<usize>() < faults {
        chaos.step();
    }
    chaos.judge_jobs();
    chaos.judge_leftovers();
    let (runs, lines, lost) = chaos.judge_logs();
    let batches = lab.read("batches").lines().count();
    println!("seed {seed}: {:?}", chaos.faults);
    println!(
        "{} requests, {batches} batch jobs, {runs} service runs, {lines} lines",
        chaos.requests
    );
    println!(
        "{} runs ended beside a live agent; the others lost {lost} last lines",
        chaos.covered.len()
    );
}

#[test]
fn random_faults_cause_no_overlap_leak_or_loss() {
    isolated(|lab| chaos(lab, &[]));
}

#[test]
fn random_faults_cause_no_overlap_leak_or_loss_for_an_ordinary_user_without_cgroups() {
    isolated(|lab| chaos(&lab.unprivileged(), &["--no-cgroups"]));
}
