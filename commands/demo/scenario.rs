//! The demo's jobs, and what goes wrong with them.

use std::io;
use std::time::{Duration, Instant};

use opsctl::attribute::Run;
use opsctl::diagnose::{Options, Report, Suspicions};
use opsctl::model::{Allocation, CheckStatus, Signal};
use opsctl::os::{self, Pinned};
use opsctl::survey::Surveyor;
use serde_json::{Value, json};

use super::failed;
use super::sandbox::Sandbox;
use super::task::{Role, SANDBOX};
use crate::commands::Failure;

/// Only a demo that is failing waits this long.
pub(super) const TIMEOUT: Duration = Duration::from_mins(1);

pub(super) const STORY: &str = "\
This demo has started an agent and five services, and has killed the executors of two. The agent
holds the slot of ledger, and has started mailer a second time, as Nomad would. The processes are real.";

struct Job {
    id: &'static str,
    group: &'static str,
    task: &'static str,
    role: Role,
    count: usize,
    workers: usize,
    /// Its `on_executor_loss`, if its executor is to be killed.
    fault: Option<&'static str>,
}

#[rustfmt::skip]
const JOBS: [Job; 5] = [
    Job { id: "cache",      group: "shard",  task: "store",  role: Role::Cache, count: 1, workers: 0, fault: None },
    Job { id: "checkout",   group: "api",    task: "server", role: Role::Web,   count: 1, workers: 1, fault: None },
    Job { id: "ledger",     group: "db",     task: "writer", role: Role::Books, count: 1, workers: 1, fault: Some("hold") },
    Job { id: "mailer",     group: "outbox", task: "sender", role: Role::Mail,  count: 1, workers: 1, fault: Some("restart") },
    Job { id: "storefront", group: "web",    task: "http",   role: Role::Web,   count: 2, workers: 2, fault: None },
];

/// It has finished before the screen opens, and so is among the past allocations.
#[rustfmt::skip]
const BATCH: Job =
    Job { id: "migrate",    group: "schema", task: "apply",  role: Role::Migrate, count: 1, workers: 0, fault: None };

/// Returns once the executors are dead and the duplicate runs.
pub(super) async fn stage(
    sandbox: &Sandbox,
    surveyor: &mut Surveyor,
    progress: &dyn Fn(&'static str),
) -> Result<(), Failure> {
    let client = surveyor.client().map_err(|problem| failed(problem.message))?;
    let start = Instant::now();
    while let Err(error) = client.agent().await {
        let is_late = start.elapsed() > TIMEOUT;
        if let Some(why) = sandbox.agent_error().or(is_late.then(|| error.to_string())) {
            return Err(failed(why));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    progress("running five services");
    for job in JOBS.iter().chain([&BATCH]) {
        let json = job.json(sandbox).map_err(|error| failed(error.to_string()))?;
        client.register_job("default", &json).await.map_err(|error| failed(error.to_string()))?;
    }
    let observation = loop {
        let observation =
            until(surveyor, "the jobs to start", is_whole).await?.analysis.observation;
        // The API is asked before the OS is read, so it can be a step behind.
        let reported =
            observation.records.iter().flatten().filter(|record| record.executor.is_some());
        if reported.count() == slots() {
            break observation;
        }
    };

    progress("killing two executors");
    let has_fault = |task: &str| JOBS.iter().any(|job| job.task == task && job.fault.is_some());
    let faulty = observation.records.iter().flatten().filter(|record| has_fault(&record.task));
    for executor in faulty.filter_map(|record| record.executor) {
        let killed = Pinned::open(&executor)
            .and_then(|pinned| pinned.ok_or(io::ErrorKind::NotFound)?.signal(Signal::Kill));
        killed.map_err(|error| failed(format!("cannot kill pid {}: {error}", executor.pid)))?;
    }
    let has_duplicate = |report: &Report| complete_runs(report) > slots();
    until(surveyor, "the duplicate to start", has_duplicate).await.map(drop)
}

/// Whether every slot has its run, with all of its workers, and nothing looks odd.
pub(super) fn is_whole(report: &Report) -> bool {
    let is_settled = |it: &Allocation| match it.job == BATCH.id {
        true => it.client_status.is_finished(),
        false => it.checks.iter().all(|check| check.status == CheckStatus::Success),
    };
    let are_settled = report.observation().listed().iter().all(is_settled);
    complete_runs(report) == slots() && report.suspected.is_empty() && are_settled
}

fn slots() -> usize {
    JOBS.iter().map(|job| job.count).sum()
}

fn complete_runs(report: &Report) -> usize {
    let is_complete = |run: &&Run| {
        let is_of = |job: &&Job| run.task.as_ref().is_some_and(|task| task.name == job.task);
        JOBS.iter().find(is_of).is_some_and(|job| run.members.len() == 1 + job.workers)
    };
    report.analysis.attribution.runs.iter().filter(is_complete).count()
}

/// Observes until the observation is complete and `holds` is true.
pub(super) async fn until(
    surveyor: &mut Surveyor,
    what: &str,
    holds: impl Fn(&Report) -> bool,
) -> Result<Report, Failure> {
    let (start, mut suspicions) = (Instant::now(), Suspicions::default());
    loop {
        let report = suspicions.observe(surveyor.observe().await, &Options::default());
        if report.is_complete() && holds(&report) {
            return Ok(report);
        }
        if start.elapsed() > TIMEOUT {
            let gap = report.unchecked.iter().find(|gap| gap.in_scope).map(|gap| &gap.reason);
            let finding = report.findings.first().map(|finding| &finding.summary);
            let why = report.error.as_ref().map(|it| &it.message).or(gap).or(finding);
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            return Err(failed(format!("gave up waiting for {what}{why}")));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Job {
    fn json(&self, sandbox: &Sandbox) -> io::Result<Value> {
        // Two mailers can run side by side because they need no port, so mail is sent twice.
        let listens = !matches!(self.role, Role::Mail | Role::Migrate);
        let mut args = vec!["demo-task".to_owned(), self.role.to_string()];
        args.extend(listens.then(|| "--port=${NOMAD_PORT_main}".to_owned()));
        args.extend((self.workers > 0).then(|| format!("--workers={}", self.workers)));
        let task = json!({
            "Name": self.task,
            "Driver": "raw_exec",
            "Config": { "command": os::alias_program(sandbox.folder(), self.id)?, "args": args },
            "Env": { SANDBOX: sandbox.identity()?.to_string() },
            "Meta": { "on_executor_loss": self.fault.unwrap_or("adopt") },
            "KillSignal": "SIGTERM",
            "Resources": { "MemoryMB": 128 },
        });
        let networks = listens.then(|| json!({ "DynamicPorts": [{ "Label": "main" }] }));
        let nanos = |seconds| Duration::from_secs(seconds).as_nanos() as u64;
        let check =
            json!({"Type": "http", "Path": "/", "Interval": nanos(1), "Timeout": nanos(30)});
        let service =
            json!({"Name": self.id, "Provider": "nomad", "PortLabel": "main", "Checks": [check]});
        let group = json!({
            "Services": Vec::from_iter((self.role == Role::Web).then_some(service)),
            "Name": self.group,
            "Count": self.count,
            "Networks": Vec::from_iter(networks),
            "RestartPolicy": { "Attempts": 100, "Interval": nanos(600), "Delay": 0, "Mode": "delay" },
            "Tasks": [task],
        });
        let kind = if self.role == Role::Migrate { "batch" } else { "service" };
        Ok(json!({ "ID": self.id, "Type": kind, "TaskGroups": [group] }))
    }
}
