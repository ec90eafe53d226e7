//! The facts about the driver on this node: its files, the agent's settings, and its runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::config;
use super::program::{self, PluginProgram};
use crate::diagnose::{Options, Report};
use crate::driver::Census;
use crate::model::text::{list, shell_words};
use crate::model::{
    AgentKind, DriverHealth, DriverName, Identity, Locality, Pid, PluginSetup, Problem, UserId,
    release_series,
};
use crate::os;
use crate::remedy::{Plan, Refusal, RefusalKind};
use crate::survey::Surveyor;

/// What the operator has named. All are absolute.
#[derive(Clone, Debug, Default)]
pub struct DriverPaths {
    pub plugin_dir: Option<PathBuf>,
    pub data_dir: Option<PathBuf>,
    /// As the agent's `-config`.
    pub config: Vec<PathBuf>,
}

/// The driver under one of its names.
#[derive(Clone, Debug)]
pub struct DriverSite {
    pub(super) name: DriverName,
    pub(super) paths: DriverPaths,
    pub(super) program: PluginProgram,
    /// The settings of the agent's next start, or why they are not known.
    pub(super) next_start: Result<PluginSetup, String>,
    /// The `plugin_dir` of that start, if it is another folder than this one.
    pub(super) other_plugin_dir: Option<String>,
    pub(super) health: Option<DriverHealth>,
    pub(super) data_dir: PathBuf,
    /// Why the plugin could not use the data folder of the next start.
    pub(super) data_dir_fault: Option<String>,
    /// `Err` says why it is not known which runs are alive.
    pub(super) census: Result<Census, String>,
    /// The running agent has not enabled it, so it starts no task even if it is loaded.
    pub(super) is_disabled: bool,
    /// The loaded plugin was started from an earlier file.
    pub(super) is_plugin_outdated: bool,
}

/// What the agent has said. Empty if none answers.
#[derive(Default)]
struct Answers {
    setup: Option<PluginSetup>,
    health: BTreeMap<DriverName, DriverHealth>,
}

impl DriverSite {
    pub async fn survey(surveyor: &mut Surveyor) -> Report {
        surveyor.survey(&Options::default()).await
    }

    pub async fn read(
        name: DriverName,
        paths: &DriverPaths,
        surveyor: &mut Surveyor,
        report: &Report,
    ) -> Result<Self, Refusal> {
        check_agent(report)?;
        let Answers { setup, mut health } = ask(surveyor, report).await.map_err(blind)?;
        let agent = report.observation().agent_process();
        let folder = match &paths.plugin_dir {
            Some(folder) => folder.clone(),
            None => plugin_dir(setup.as_ref(), report)?,
        };
        let path = folder.join(name.as_str());
        let program = PluginProgram::inspect(path.clone()).map_err(|error| {
            blind(Problem::new(
                format!("cannot read {}: {error}", path.display()),
                "run it as root",
            ))
        })?;
        let next_start = next_start(paths, agent, setup.as_ref(), report)?;
        let setups = || setup.iter().chain(&next_start);
        let other_plugin_dir = setups().rev().find_map(|it| it.plugin_dir.clone());
        let other_plugin_dir = other_plugin_dir.filter(|it| !is_same_folder(it.as_ref(), &folder));

        // Runs are looked for in every folder that anything names.
        let health = health.remove(&name);
        let reported = health.iter().filter_map(|it| it.data_dir.as_deref());
        let named = reported.chain(setups().filter_map(|it| it.setting(name, "data_dir")));
        let mut roots: Vec<_> =
            paths.data_dir.iter().cloned().chain(named.map(Into::into)).collect();
        if roots.is_empty() {
            roots.push(Census::default_data_dir());
        }
        let census = take_census(name, &path, &roots).and_then(|census| {
            let is_named = paths.data_dir.is_some() && census.has_records;
            match setup.is_some() || is_named || !census.live.is_empty() {
                true => Ok(census),
                false => check_no_run_elsewhere(&roots).map(|()| census),
            }
        });
        let plugin = census.as_ref().ok().and_then(|it| it.plugin);
        let configured = next_start.as_ref().ok().and_then(|it| it.setting(name, "data_dir"));
        let planned = paths.data_dir.clone().or(configured.map(Into::into));
        let user = report.observation().agent_user();
        Ok(Self {
            data_dir_fault: user.and_then(|user| data_dir_fault(planned, user)),
            name,
            paths: paths.clone(),
            program,
            next_start,
            other_plugin_dir,
            health,
            data_dir: roots.swap_remove(0),
            census,
            is_disabled: setup
                .is_some_and(|it| it.setting(name, "enabled").is_none_or(|it| it == "false")),
            is_plugin_outdated: plugin.is_some_and(program::is_replaced),
        })
    }

    pub(super) fn plugin(&self) -> Option<Identity> {
        self.census.as_ref().ok()?.plugin
    }

    /// What to add to the agent's configuration, so that its next start loads the driver.
    pub fn configuration(&self) -> Option<String> {
        let (name, unknown) = (self.name, PluginSetup::default());
        let setup = self.next_start.as_ref().unwrap_or(&unknown);
        let mut parts = Vec::new();
        if self.other_plugin_dir.is_some() {
            parts.push(format!("plugin_dir = {:?}", self.program.folder()));
        }
        let configured = setup.setting(name, "data_dir").map(Path::new);
        let data_dir = self.paths.data_dir.as_deref().or(configured);
        if !setup.is_enabled(name) || data_dir != configured {
            let settings = match data_dir {
                Some(folder) => format!("enabled  = true\n    data_dir = {folder:?}"),
                None => "enabled = true".to_owned(),
            };
            // A second block would replace the first, and with it any `denied_*` setting.
            let has_more = setup.keys(name).any(|key| !["enabled", "data_dir"].contains(&key))
                || self.next_start.is_err() && name == DriverName::RawExec;
            let more =
                if has_more { "\n    # Keep any other settings that this block has." } else { "" };
            parts
                .push(format!("plugin \"{name}\" {{\n  config {{\n    {settings}{more}\n  }}\n}}"));
        }
        for (option, value) in setup.options_to_change(name) {
            parts.push(format!("client {{\n  options = {{\n    {option:?} = {value:?}\n  }}\n}}"));
        }
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }

    /// The words after `opsctl` that run `verb` on this site.
    fn words(&self, verb: &str) -> Vec<String> {
        let mut words = vec!["driver".to_owned(), verb.to_owned()];
        if self.name != DriverName::Opsctl {
            words.extend(["--name".to_owned(), self.name.to_string()]);
        }
        let DriverPaths { plugin_dir, data_dir, config } = &self.paths;
        let flags = (plugin_dir.iter().map(|it| ("--plugin-dir", it)))
            .chain(data_dir.iter().map(|it| ("--data-dir", it)))
            .chain(config.iter().map(|it| ("--config", it)));
        words.extend(flags.flat_map(|(flag, path)| [flag.to_owned(), path.display().to_string()]));
        words
    }

    pub(super) fn command(&self, verb: &str) -> String {
        format!("`opsctl {}`", shell_words(&self.words(verb)))
    }

    pub(super) fn empty_plan(&self, title: String, verb: &str, report: &Report) -> Plan {
        Plan::new(title, self.words(verb), report)
    }

    pub(super) fn foreign_file(&self) -> Refusal {
        Refusal::forbidden(
            format!("{} is not opsctl's task driver", self.program.path.display()),
            "opsctl replaces and deletes only its own files; move that one away yourself",
        )
    }
}

pub(super) fn blind(problem: Problem) -> Refusal {
    Refusal { kind: RefusalKind::Blind, problem }
}

pub(super) fn nomad_series(report: &Report) -> Option<(u32, u32)> {
    release_series(report.agent.version.as_deref()?)
}

/// Refuses what can have no driver. No agent at all is allowed.
pub(super) fn check_agent(report: &Report) -> Result<(), Refusal> {
    let observation = report.observation();
    if !os::PLATFORM.is_linux() || !observation.host.platform.is_linux() {
        let hint = "on Windows, keep raw_exec and wrap its tasks in `opsctl guard`";
        return Err(Refusal::forbidden("the task driver is for Linux only", hint));
    }
    match (observation.kind(), observation.locality) {
        (Some(AgentKind::Embedded), _) => Err(Refusal::forbidden(
            "this is the embedded agent, which runs its tasks on opsctl's executor already",
            "the driver is for Nomad; name a Nomad client with --address",
        )),
        (_, Locality::Remote) => Err(Refusal::forbidden(
            format!("{} is not a Nomad client on this host", report.agent.place()),
            "run it on the node itself, with the address of that node's agent",
        )),
        (Some(_), Locality::Unproven) => Err(Refusal::blind(report)),
        _ => Ok(()),
    }
}

async fn ask(surveyor: &mut Surveyor, report: &Report) -> Result<Answers, Problem> {
    let Some(node) = &report.agent.node_id else { return Ok(Answers::default()) };
    let client = surveyor.client()?;
    // An agent that is cut off from its servers cannot read its node. The report says so.
    let health = match report.observation().node {
        Some(_) => client.driver_health(node).await?,
        None => BTreeMap::new(),
    };
    Ok(Answers { setup: Some(client.plugin_setup().await?), health })
}

fn plugin_dir(setup: Option<&PluginSetup>, report: &Report) -> Result<PathBuf, Refusal> {
    let unknown = |why: String| {
        let hint = "wait for an agent that is starting, or name the folder with --plugin-dir; by \
                    default it is `plugins` in Nomad's data_dir";
        blind(Problem::new(format!("cannot find Nomad's plugin folder: {why}"), hint))
    };
    let Some((setup, agent)) = setup.zip(report.observation().agent_process()) else {
        return Err(unknown(
            report.error.as_ref().map_or("no agent answers".into(), Problem::to_string),
        ));
    };
    let folder = setup.plugin_dir.as_deref().ok_or_else(|| unknown("the agent has none".into()))?;
    // In a container, the same path is another folder.
    let seen = |pid, path: &Path| os::file_id_for(pid, &path.to_string_lossy()).ok();
    let own = Pid(std::process::id());
    let nearest = Path::new(folder).ancestors().find(|it| seen(agent.pid, it).is_some());
    match nearest.is_some_and(|it| seen(agent.pid, it) != seen(own, it)) {
        true => Err(unknown(format!("the agent's {folder} is not the one that is seen from here"))),
        false => Ok(folder.into()),
    }
}

/// The outer error is for files that the operator has named.
fn next_start(
    paths: &DriverPaths,
    agent: Option<Identity>,
    running: Option<&PluginSetup>,
    report: &Report,
) -> Result<Result<PluginSetup, String>, Refusal> {
    if !paths.config.is_empty() {
        let hint = "give --config the same paths as the agent's -config";
        return config::read(&paths.config).map(Ok).map_err(|why| blind(Problem::new(why, hint)));
    }
    let processes = &report.observation().processes;
    let process = processes.iter().find(|it| agent.is_some_and(|agent| agent.is(&it.identity)));
    let Some((process, running)) = process.zip(running) else {
        return Ok(Err("no agent answers".to_owned()));
    };
    let files = config::paths_in(&process.command);
    let files: Vec<_> = files.iter().map(|it| os::path_for(process.pid(), it)).collect();
    let mut setup = config::read(&files).unwrap_or_else(|_| running.clone());
    // A flag overrides the files.
    setup.plugin_dir.take_if(|_| process.command.iter().any(|it| it.contains("-plugin-dir")));
    Ok(Ok(setup))
}

fn take_census(name: DriverName, program: &Path, roots: &[PathBuf]) -> Result<Census, String> {
    Census::take(name, program, roots)
        .map_err(|error| format!("cannot read the runs in {}: {error}", shown(roots)))
}

/// For data folders that no agent has confirmed, and that may be the wrong ones.
fn check_no_run_elsewhere(roots: &[PathBuf]) -> Result<(), String> {
    match Census::processes_of_any_run().map_err(|error| error.to_string())?.first() {
        None => Ok(()),
        Some(pid) => Err(format!(
            "there is none in {}, but pid {pid} is a task that opsctl has started",
            shown(roots)
        )),
    }
}

/// `None` for `folder` is the default, which is known only for the current user.
fn data_dir_fault(folder: Option<PathBuf>, agent: UserId) -> Option<String> {
    let is_current = agent == os::current_user();
    let folder = folder.or_else(|| is_current.then(Census::default_data_dir))?;
    let nearest = folder.ancestors().find(|it| it.exists());
    let fault = match nearest.filter(|_| folder.has_root()) {
        None => "is not an absolute path",
        Some(nearest) if !nearest.is_dir() => "is not a folder",
        Some(nearest) if nearest != folder => {
            let is_allowed = agent == UserId::ROOT || os::file_owner(nearest).ok()? == agent;
            (!is_allowed).then_some("is missing, in a folder that is not the agent's user's")?
        }
        Some(_) if os::file_owner(&folder).ok()? != agent => "does not belong to the agent's user",
        Some(_) if is_current && !os::is_own_folder(&folder).ok()? => "can be written by anyone",
        Some(_) => return None,
    };
    Some(format!("{} {fault}", folder.display()))
}

fn shown(folders: &[PathBuf]) -> String {
    list(folders.iter().map(|it| it.display()))
}

pub(super) fn is_same_folder(one: &Path, other: &Path) -> bool {
    one == other || os::real_path(one).is_ok_and(|it| os::real_path(other).ok() == Some(it))
}
