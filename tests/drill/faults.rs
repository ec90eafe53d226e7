//! The faults, and what a person does to undo them.

use std::collections::BTreeSet;
use std::fs;
use std::io;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::disk::{Filler, Resource};
use super::freezer::Frozen;
use super::jobs::{Job, MAIN, Need};
use super::judge::{Hierarchy, Host, Pid, Process, Role, Run};
use super::node::{Agent, Daemon, Node, signal, within};

/// A `String` is a job's id. Of several runs of its main task, the oldest is hit.
#[derive(Clone, Debug)]
pub enum Fault {
    Hit(Blow, Part, String),
    HitDaemon(Blow, Daemon),
    FreezeTask(String),
    /// A person runs this command of Docker's on the container.
    Docker(&'static str, String),
    Crash {
        job: String,
        for_good: bool,
    },
    /// While the agent is down.
    DeleteState {
        whole_folder: bool,
    },
    DeleteSockets,
    DeleteLogs {
        job: String,
        whole_folder: bool,
    },
    FillDisk(Resource),
    /// The agent is stopped until the servers have given up its allocations.
    MissHeartbeats,
    /// The agent is stopped while one job is updated and another is collected: Nomad's GH-28394.
    PurgeUnseen {
        purged: String,
        updated: String,
    },
    Submit(Job),
    Update(String),
    StopJob {
        job: String,
        purge: bool,
    },
    RestartAgent,
    MakeIneligible,
    Drain,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    Kill,
    Stop,
    Freeze(Hierarchy),
}

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Main,
    Child,
    Executor,
    Logmon,
    DockerLogger,
    Proxy,
    Launcher,
}

/// What only a person can do.
pub enum Chore {
    Continue(Pid),
    Thaw(Frozen),
    Unpause(String),
    Start(Daemon),
    FreeDisk(Filler),
    /// Lets a task that crashes at every start run again.
    Mend(String),
    /// Purges a job that cannot start, whose finding could hide that another is missing.
    Withdraw(String),
    /// The embedded agent makes its socket anew by itself.
    AwaitSocket,
}

/// What the faults of a round have done so far.
#[derive(Default)]
pub struct Damage {
    /// The runs that a fault has reached.
    pub touched: BTreeSet<Pid>,
    /// The last is done first.
    chores: Vec<Chore>,
}

impl Fault {
    /// Whether the agent may have missed what it was told meanwhile.
    pub fn interrupts_the_agent(&self) -> bool {
        use Fault::*;
        matches!(self, DeleteState { .. } | MissHeartbeats | PurgeUnseen { .. } | RestartAgent)
    }

    /// Fails if an earlier fault is in the way, or has taken the victim.
    pub fn apply(&self, node: &mut Node, damage: &mut Damage) -> io::Result<()> {
        let host = Host::read();
        let runs_of = |id: &str| -> Vec<_> { host.runs.iter().filter(|it| it.job == id).collect() };
        let main_run = |job: &str| {
            let run = runs_of(job).into_iter().find(|it| it.task == MAIN && it.main.is_some());
            run.ok_or(io::Error::other("the task does not run"))
        };
        match self {
            Self::Hit(blow, part, job) => {
                let run = main_run(job)?;
                let victim = part.of(run, &host).ok_or(io::Error::other("there is none"))?;
                damage.touch([run]);
                damage.strike(*blow, victim)?;
            }
            Self::HitDaemon(blow, daemon) => {
                damage.touch(&host.runs);
                damage.chores.push(Chore::Start(*daemon));
                damage.strike(*blow, node.pid_of(*daemon))?;
            }
            Self::FreezeTask(job) => {
                let run = main_run(job)?;
                damage.touch([run]);
                damage.chores.insert(0, Chore::Thaw(Frozen::task(run.id, node.agent)?));
            }
            Self::Docker(verb, job) => {
                let run = main_run(job)?;
                let id = run.container.clone().ok_or(io::Error::other("it is no container"))?;
                damage.touch([run]);
                damage.chores.insert(0, Chore::Unpause(id.clone()));
                docker(node, verb, &id)?;
            }
            Self::Crash { job, for_good } => {
                let run = main_run(job)?;
                damage.touch([run]);
                if *for_good {
                    let order = format!("orders/{job}.{MAIN}.fail");
                    node.lab.write(&order, "");
                    damage.chores.insert(0, Chore::Mend(order));
                }
                signal(run.id, Signal::USR1)?;
            }
            Self::DeleteState { whole_folder } => {
                damage.touch(&host.runs);
                restart_agent(node, |node| delete_state(node, *whole_folder))?;
            }
            Self::DeleteSockets => {
                node.sockets().iter().try_for_each(fs::remove_file)?;
                damage.chores.extend((node.kind == Agent::Embedded).then_some(Chore::AwaitSocket));
            }
            Self::DeleteLogs { job, whole_folder } => {
                let run = main_run(job)?;
                damage.touch(runs_of(job));
                let logs = node.data.join(format!("alloc/{}/alloc/logs", run.allocation));
                match whole_folder {
                    true => fs::remove_dir_all(logs)?,
                    false => fs::remove_file(logs.join(format!("{MAIN}.stdout.0")))?,
                }
            }
            Self::FillDisk(_) if damage.is_disk_full() => {}
            Self::FillDisk(resource) => {
                damage.touch(&host.runs);
                damage.chores.push(Chore::FreeDisk(Filler::start(&node.data, *resource)));
            }
            Self::MissHeartbeats => {
                damage.touch(&host.runs);
                let path = format!("node/{}", node.id()?);
                unseen_by_agent(node, |node| {
                    let status = || node.request("GET", &path, &Value::Null);
                    within(30, || status().map_or(true, |it| it["Status"] == "down"));
                    Ok(())
                })?;
            }
            Self::PurgeUnseen { purged, updated } => {
                damage.touch(runs_of(purged));
                unseen_by_agent(node, |node| purge_unseen(node, purged, updated))?;
            }
            Self::Submit(job) => {
                submit_and_see_it_try(node, job)?;
                damage.chores.insert(0, Chore::Withdraw(job.id.clone()));
            }
            Self::Update(job) => {
                damage.touch(runs_of(job));
                node.submit(&described(node, job))?;
            }
            Self::StopJob { job, purge } => {
                damage.touch(runs_of(job));
                node.request("DELETE", &format!("job/{job}?purge={purge}"), &Value::Null)?;
            }
            Self::RestartAgent => restart_agent(node, |_| Ok(()))?,
            Self::MakeIneligible => {
                let body = json!({ "Eligibility": "ineligible" });
                node.request("PUT", &format!("node/{}/eligibility", node.id()?), &body)?;
            }
            Self::Drain => {
                damage.touch(&host.runs);
                let body = json!({ "DrainSpec": { "Deadline": 3_600_000_000_000_u64 } });
                node.request("PUT", &format!("node/{}/drain", node.id()?), &body)?;
            }
            Self::Nothing => {}
        }
        Ok(())
    }
}

impl Part {
    fn of(self, run: &Run, host: &Host) -> Option<Pid> {
        let process = match self {
            Self::Main => run.main.as_ref(),
            Self::Child => run.processes.iter().find(|it| it.pid != run.id),
            Self::Executor => run.executor.as_ref(),
            Self::Logmon => run.logmons.first(),
            Self::DockerLogger => run.docker_loggers.first(),
            Self::Proxy => host.proxies_of(run).next(),
            Self::Launcher => host.processes.iter().find(|it| it.role == Role::Launcher),
        };
        process.map(|process| process.pid)
    }
}

impl Damage {
    fn touch<'a>(&mut self, runs: impl IntoIterator<Item = &'a Run>) {
        self.touched.extend(runs.into_iter().map(|run| run.id));
    }

    fn strike(&mut self, blow: Blow, victim: Pid) -> io::Result<()> {
        let is_daemon =
            Process::read(victim).is_some_and(|it| matches!(it.role, Role::Agent | Role::Engine));
        let chore = match blow {
            Blow::Kill => return signal(victim, Signal::KILL),
            Blow::Stop => signal(victim, Signal::STOP).map(|()| Chore::Continue(victim))?,
            Blow::Freeze(hierarchy) => Chore::Thaw(Frozen::process(victim, hierarchy)?),
        };
        // An agent that does not answer hides every other fault, so it is seen to first.
        self.chores.insert(if is_daemon { self.chores.len() } else { 0 }, chore);
        Ok(())
    }

    fn is_disk_full(&self) -> bool {
        self.chores.iter().any(|chore| matches!(chore, Chore::FreeDisk(_)))
    }

    /// Undoes one fault, and says how. `None`: nothing is left that a person can undo.
    pub fn do_a_chore(&mut self, node: &mut Node) -> Option<String> {
        loop {
            match self.chores.pop()? {
                Chore::Continue(pid) if signal(pid, Signal::CONT).is_ok() => {
                    return Some(format!("continues {pid}"));
                }
                Chore::Start(daemon) if Process::read(node.pid_of(daemon)).is_none() => {
                    node.revive(daemon);
                    return Some(format!("starts the {daemon:?}"));
                }
                Chore::Unpause(id) if docker(node, "unpause", &id).is_ok() => {
                    return Some("unpauses a container".to_owned());
                }
                Chore::Continue(_) | Chore::Start(_) | Chore::Unpause(_) => {}
                Chore::Thaw(frozen) => {
                    drop(frozen);
                    return Some("thaws a cgroup".to_owned());
                }
                Chore::FreeDisk(filler) => {
                    filler.free_the_disk();
                    node.revive(Daemon::Agent);
                    return Some("frees the disk".to_owned());
                }
                Chore::Withdraw(job) => {
                    let result =
                        node.request("DELETE", &format!("job/{job}?purge=true"), &Value::Null);
                    return Some(format!("purges {job}: {:?}", result.map(drop)));
                }
                Chore::AwaitSocket => {
                    within(10, || node.id().is_ok());
                    return Some("waits for the socket".to_owned());
                }
                Chore::Mend(order) => {
                    let _ = fs::remove_file(node.lab.dir().join(order));
                    return Some("mends the crashing task".to_owned());
                }
            }
        }
    }
}

/// With a time limit, since an earlier fault may have frozen the engine or the shim.
fn docker(node: &Node, verb: &str, id: &str) -> io::Result<()> {
    let done = node.lab.command("timeout").args(["15", "docker", verb, id]).output()?;
    let said = String::from_utf8_lossy(&done.stderr).into_owned();
    done.status.success().then_some(()).ok_or(io::Error::other(said))
}

fn described(node: &Node, id: &str) -> Job {
    node.jobs.iter().find(|job| job.id == id).unwrap().clone()
}

fn restart_agent(node: &mut Node, meanwhile: impl Fn(&Node) -> io::Result<()>) -> io::Result<()> {
    let _ = signal(node.agent, Signal::KILL);
    // A process that v1 has frozen does not die.
    if !within(3, || Process::read(node.agent).is_none()) {
        return Err(io::Error::other("the agent does not end"));
    }
    let result = meanwhile(node);
    node.revive(Daemon::Agent);
    result
}

fn delete_state(node: &Node, whole_folder: bool) -> io::Result<()> {
    let (file, folder) = match node.kind {
        Agent::Nomad | Agent::Docker => ("client/state.db", "client"),
        Agent::Embedded => ("state.jsonl", "runs"),
    };
    fs::remove_file(node.data.join(file))?;
    if whole_folder { fs::remove_dir_all(node.data.join(folder)) } else { Ok(()) }
}

fn unseen_by_agent(node: &mut Node, act: impl Fn(&mut Node) -> io::Result<()>) -> io::Result<()> {
    signal(node.agent, Signal::STOP)?;
    let result = act(node);
    signal(node.agent, Signal::CONT).and(result)
}

fn purge_unseen(node: &mut Node, purged: &str, updated: &str) -> io::Result<()> {
    // A change of the job's own `Meta` would replace its allocations; a new priority does not.
    let mut job = node.request("GET", &format!("job/{updated}"), &Value::Null)?;
    job["Priority"] = json!(job["Priority"].as_u64().unwrap_or(50) + 1);
    node.request("PUT", "jobs", &json!({ "Job": job }))?;
    node.request("DELETE", &format!("job/{purged}?purge=true"), &Value::Null)?;
    within(2, || {
        let _ = node.request("PUT", "system/gc", &Value::Null);
        let left = node.request("GET", &format!("job/{purged}/allocations?all=true"), &Value::Null);
        left.map_or(true, |left| left[0].is_null())
    });
    Ok(())
}

fn submit_and_see_it_try(node: &mut Node, job: &Job) -> io::Result<()> {
    node.submit(job)?;
    // Until its check has failed twice, such a task cannot be told from a healthy one.
    if matches!(job.tasks[0].needs, Some(Need::FailingCheck)) {
        within(20, || {
            let listed = node.request("GET", &format!("job/{}/allocations", job.id), &Value::Null);
            listed.map_or(true, |it| it[0]["TaskStates"][MAIN]["Restarts"].as_u64() >= Some(2))
        });
    }
    Ok(())
}
