//! Says whose a process is, how that is known, and which findings are about it.

use serde::Serialize;

use super::Report;
use crate::attribute::{
    Analysis, PauseContainer, Run, Supervision, is_engines_helper, is_helper, is_launcher,
};
use crate::model::run_cgroup::is_holders;
use crate::model::{Code, ContainerId, Engine, Finding, Pid, Process};

/// Public format: `role` in `explain --json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Agent,
    Executor,
    /// Also a docker_logger.
    Logmon,
    /// The parent of a container's main process.
    Shim,
    /// The `docker-proxy` of a published port.
    Proxy,
    /// A process of the container that holds an allocation's network, or its shim.
    Pause,
    /// A process of a run.
    Task,
    Ambiguous,
    Zombie,
    /// Not this agent's.
    Foreign,
    /// Nothing ties it to the agent, but the report is too incomplete to be sure.
    Unknown,
}

pub struct Explanation<'a> {
    pub process: &'a Process,
    pub role: Role,
    pub run: Option<&'a Run>,
    pub summary: String,
    pub reasons: Vec<String>,
    /// The findings about this process or its run.
    pub findings: Vec<&'a Finding>,
}

const LEFT_OVER: &str = "systemd calls it \"left-over\" when the agent restarts, because it is in the unit's \
                         cgroup. That is normal. Do not end it: its task would become an orphan";

pub fn explain<'a>(report: &'a Report, process: &'a Process) -> Explanation<'a> {
    let analysis = &report.analysis;
    let pid = process.pid();
    let run = analysis.attribution.run_of(pid);
    let is_about = |finding: &&Finding| match (finding.code, run) {
        (Code::Zombie, _) => {
            finding.pids.contains(&if process.is_alive() { pid } else { process.parent })
        }
        (Code::Ambiguous, _) | (_, None) => finding.pids.contains(&pid),
        // The healthy half of a duplicate is among its `pids`, but is not at fault.
        (_, Some(run)) => finding.run.as_ref() == Some(&run.id),
    };
    let findings: Vec<_> = report.findings.iter().filter(is_about).collect();
    let (role, summary, mut reasons) = match run {
        _ if !process.is_alive() => {
            let why = "no signal removes a zombie; it goes when its parent collects it, or ends";
            (
                Role::Zombie,
                format!(
                    "has ended, and waits for its parent, {}",
                    analysis.describe(process.parent)
                ),
                vec![why.to_owned()],
            )
        }
        Some(run) if run.executor == Some(pid) => {
            let summary = format!(
                "is the executor of the {} run {} of {}",
                run.supervision,
                run.id,
                analysis.name(run)
            );
            let why = match run.driver {
                Some(name) => format!(
                    "it has files of this run of the {name} driver open, as the agent's user"
                ),
                None => "it leads the run's session, as the agent's user".to_owned(),
            };
            (Role::Executor, summary, vec![why])
        }
        Some(run) if run.built_in_executor == Some(pid) => {
            let summary = format!(
                "is Nomad's executor of the {} run {} of {}",
                run.supervision,
                run.id,
                analysis.name(run)
            );
            let why = "it started the task before opsctl's driver took it over, and still reports its exit";
            (Role::Executor, summary, vec![why.to_owned()])
        }
        Some(run) if run.helpers().any(|it| it == pid) => container_helper(analysis, run, pid),
        Some(run) => member(analysis, run, pid),
        None => outsider(analysis, report, process),
    };
    let is_healthy_helper = matches!(role, Role::Executor | Role::Logmon) && findings.is_empty();
    // Ending an executor of our driver makes no orphan.
    let is_replaced = run.is_some_and(|run| run.driver.is_some());
    if is_healthy_helper
        && !is_replaced
        && process.cgroups.iter().any(|path| path.contains(".service"))
    {
        reasons.push(LEFT_OVER.to_owned());
    }
    Explanation { process, role, run, summary, reasons, findings }
}

fn container_helper(analysis: &Analysis, run: &Run, pid: Pid) -> (Role, String, Vec<String>) {
    let (role, part, why) = match run.parent() == Some(pid) {
        true => (Role::Shim, "is the shim", "it passes on the output and the exit status of"),
        false => (Role::Proxy, "forwards a port", "the engine has published that port for"),
    };
    let summary =
        format!("{part} of the {} run {} of {}", run.supervision, run.id, analysis.name(run));
    (role, summary, run.container.iter().map(|container| format!("{why} {container}")).collect())
}

fn member<'a>(analysis: &'a Analysis, run: &'a Run, pid: Pid) -> (Role, String, Vec<String>) {
    let part = if run.main == Some(pid) { "is the main process" } else { "is part" };
    let summary =
        format!("{part} of the {} run {} of {}", run.supervision, run.id, analysis.name(run));
    let link = run
        .members
        .iter()
        .find(|member| member.pid == pid)
        .map(|member| format!("it {}", member.link));
    let state = match (run.supervision, run.executor) {
        (Supervision::OtherDriver, _) => {
            "its driver has neither an executor nor a known engine, so opsctl does not judge it"
                .to_owned()
        }
        (Supervision::Supervised, None) if let Some(container) = &run.container => {
            format!("{container} has mounts from the task's folder")
        }
        (Supervision::Supervised, Some(executor)) => {
            format!("the run's executor, pid {executor}, is alive")
        }
        _ => analysis.agents_view(run),
    };
    let in_unit = analysis
        .process(pid)
        .is_some_and(|it| it.cgroups.iter().any(|path| path.contains(".service")));
    let unnamed =
        "systemd's \"left-over process\" warnings never name it: it is outside the agent's unit";
    let unnamed =
        (run.is_orphan() && !in_unit && runs_under_systemd(analysis)).then(|| unnamed.to_owned());
    (Role::Task, summary, link.into_iter().chain([state]).chain(unnamed).collect())
}

fn runs_under_systemd(analysis: &Analysis) -> bool {
    analysis.process(Pid::INIT).is_some_and(|init| init.name == "systemd")
}

fn outsider(
    analysis: &Analysis,
    report: &Report,
    process: &Process,
) -> (Role, String, Vec<String>) {
    let pid = process.pid();
    let attribution = &analysis.attribution;
    let is_agent = |pid| analysis.observation.agent_process().is_some_and(|it| it.pid == pid);
    if let Some(plugin) = attribution.plugin(pid) {
        let why = "it is the agent's child and holds no task; if it ends, the agent starts another";
        let summary = format!("is the agent's plugin for the {} driver", plugin.name);
        return (Role::Agent, summary, vec![why.to_owned()]);
    }
    if let Some(plugin) = attribution.plugin(process.parent).filter(|_| is_launcher(process)) {
        let why = "it is the plugin's child, holds no task, and is replaced if it ends";
        let summary = format!("starts the executors of the {} driver", plugin.name);
        return (Role::Agent, summary, vec![why.to_owned()]);
    }
    if is_launcher(process) && is_agent(process.parent) {
        let why = "it is the agent's child, holds no task, and is replaced if it ends";
        return (Role::Agent, "starts the agent's executors".to_owned(), vec![why.to_owned()]);
    }
    if is_agent(process.parent) && process.cgroups.iter().any(|path| is_holders(path)) {
        let why = "it is the agent's child, and ends with the agent or its last task";
        let summary = "keeps the systemd scope of the agent's tasks alive";
        return (Role::Agent, summary.to_owned(), vec![why.to_owned()]);
    }
    if is_agent(pid) {
        return (
            Role::Agent,
            "is the agent".to_owned(),
            vec!["it owns the API's socket".to_owned()],
        );
    }
    if let Some(logmon) = attribution.logmons.iter().find(|logmon| logmon.pid == pid) {
        let task = logmon.task.as_ref().map(|task| format!(" of {}", task.short()));
        let why = match logmon.is_docker_logger {
            true => "it passes the container's output from Docker to the task's logmon",
            false => "a task whose logmon ends loses its output, and may die at its next write",
        };
        return (
            Role::Logmon,
            format!("collects the logs{}", task.unwrap_or_default()),
            vec![why.to_owned()],
        );
    }
    if attribution.unproven_logmons.contains(&pid) {
        let why = "it has no log open, so nothing proves that this agent started it";
        let summary = "is a logmon that no agent is connected to";
        return (Role::Logmon, summary.to_owned(), vec![why.to_owned()]);
    }
    let holds = |it: &&PauseContainer| it.pids.contains(&pid) || it.container.shim == Some(pid);
    if let Some(pause) = attribution.pause_containers.iter().find(holds).filter(|it| it.is_proved) {
        let summary = format!("holds the network of allocation {}", pause.alloc.short());
        return (Role::Pause, summary, vec![format!("it belongs to {}", pause.container)]);
    }
    if let Some(family) =
        attribution.ambiguous.iter().find(|it| it.members.iter().any(|it| it.pid == pid))
    {
        let summary =
            format!("comes from {} or the healthy run {}", family.earlier_run(), family.healthy);
        return (Role::Ambiguous, summary, analysis.links(&family.members));
    }
    let why = match attribution.disputed.contains(&pid) {
        true => "it looks like a task's process, but nothing proves that this agent started it",
        false => "no descent, session, cgroup or log ties it to a run of this agent",
    };
    let mut reasons = vec![why.to_owned()];
    if process.task_variable("NOMAD_ALLOC_ID").is_some()
        || (is_helper(process) && !is_engines_helper(process))
    {
        reasons.push(
            "its arguments or variables name an allocation, but they prove nothing; it may be another agent's"
                .to_owned(),
        );
    }
    reasons.extend(
        analysis
            .tree()
            .parent(pid)
            .map(|parent| format!("its parent is {}", analysis.describe(parent.pid()))),
    );
    let listed = analysis.observation.engines.iter().filter_map(Engine::containers).flatten();
    let mut served = listed.filter(|it| it.ports.iter().any(|port| process.ports().contains(port)));
    reasons.extend(served.next().map(|it| {
        format!("it holds a port that is published for container {} ({})", it.id.short(), it.name)
    }));
    reasons.extend(process.containers().last().map(|(engine, id)| {
        let id = ContainerId::from(id);
        format!("it is in {engine}'s container {}, whose name, mounts or start fit no task of this agent", id.short())
    }));
    reasons.extend(process.cgroups.last().map(|path| format!("it is in cgroup {path}")));
    match report.is_complete() {
        true => {
            (Role::Foreign, "is not this agent's, so opsctl will not end it".to_owned(), reasons)
        }
        false => (
            Role::Unknown,
            "is not known to be this agent's, so opsctl will not end it".to_owned(),
            reasons,
        ),
    }
}
