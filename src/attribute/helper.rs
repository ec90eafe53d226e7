//! Recognising agents and their helpers. A command line is only a claim: `scope` decides whose
//! claims count.

use super::TaskRef;
use super::sign::{self, Bond};
use crate::model::path::with_slashes;
use crate::model::{AgentKind, Identity, Process};

/// What an executor's command line says.
#[derive(Clone, Debug)]
pub struct Executor {
    pub kind: AgentKind,
    pub task: TaskRef,
    pub alloc_dir: String,
    pub bond: Option<Bond>,
}

fn subcommand(process: &Process) -> Option<&str> {
    process.command.get(1).map(String::as_str)
}

pub fn is_agent(process: &Process) -> bool {
    subcommand(process) == Some("agent")
}

pub fn is_helper(process: &Process) -> bool {
    executor(process).is_some() || is_logmon(process) || is_launcher(process)
}

/// What the embedded agent's executors are forked from. Its command ends in blank room for theirs.
pub fn is_launcher(process: &Process) -> bool {
    let is_blank = |word: &String| word.trim().is_empty();
    subcommand(process) == Some("launcher") && process.command[2..].iter().all(is_blank)
}

pub fn is_logmon(process: &Process) -> bool {
    subcommand(process) == Some("logmon") && process.command.len() == 2
}

pub fn executor(process: &Process) -> Option<Executor> {
    let [_, subcommand, argument] = &process.command[..] else { return None };
    // Where there are logons, there are no sessions.
    if subcommand != "executor" || !(process.leads_session() || process.logon.is_some()) {
        return None;
    }
    if let Some((alloc_dir, task, run)) = sign::run_folder(&with_slashes(argument)) {
        return Some(Executor {
            kind: AgentKind::Embedded,
            task,
            alloc_dir,
            bond: Some(Bond::Run(run)),
        });
    }
    let config: serde_json::Value = serde_json::from_str(argument).ok()?;
    let log = with_slashes(config["LogFile"].as_str()?);
    let parts: Vec<_> = log.rsplitn(4, '/').collect();
    let ["executor.out", task, alloc, alloc_dir] = parts[..] else { return None };
    let task = sign::task_ref(alloc, task)?;
    Some(Executor { kind: AgentKind::Nomad, task, alloc_dir: alloc_dir.to_owned(), bond: None })
}

/// The processes that a stand-in, `opsctl stand-in IDENTITY...`, keeps.
pub fn adopted_by(process: &Process) -> impl Iterator<Item = Identity> {
    let arguments = process.command.iter().filter(|_| subcommand(process) == Some("stand-in"));
    arguments.filter_map(|argument| argument.parse().ok())
}

/// Whether anybody is connected to a Nomad helper's plugin socket, which only its agent does.
/// `None`: it shows no such socket.
pub fn is_connected(helper: &Process) -> Option<bool> {
    let sockets = &helper.holdings.as_ref()?.sockets;
    let is_plugin = |path: &str| {
        let is_port = path.parse::<std::net::SocketAddr>().is_ok();
        is_port || path.rsplit('/').next().is_some_and(|it| it.starts_with("plugin"))
    };
    let plugin = sockets.iter().find(|socket| socket.listening && is_plugin(&socket.path))?;
    Some(sockets.iter().any(|socket| !socket.listening && socket.path == plugin.path))
}
