//! How the driver stands under one name, and what to do next.

use std::path::PathBuf;

use serde::Serialize;

use super::DriverSite;
use super::program::FileKind;
use crate::model::{AllocId, DriverName, Pid, RunId, Unchecked};

/// Public format: an entry of `drivers` in the document of `driver status`.
#[derive(Clone, Debug, Serialize)]
pub struct DriverStatus {
    pub name: DriverName,
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    pub installed: bool,
    file: FileKind,
    /// That of the file.
    pub version: Option<String>,
    /// `None`: unknown.
    pub loaded: Option<bool>,
    pub plugin_pid: Option<Pid>,
    pub loaded_version: Option<String>,
    /// `None`: it is not loaded, or the servers have not heard from it.
    pub healthy: Option<bool>,
    pub health: Option<String>,
    #[serde(serialize_with = "as_text")]
    pub data_dir: PathBuf,
    /// The live ones. `None`: unknown.
    pub runs: Option<Vec<DriverRun>>,
    /// What the agent's configuration lacks.
    pub configuration: Option<String>,
    pub next_step: Option<String>,
    #[serde(skip)]
    pub unchecked: Option<Unchecked>,
}

#[derive(Clone, Debug, Serialize)]
pub struct DriverRun {
    pub alloc_id: AllocId,
    pub task: String,
    pub run: RunId,
    pub forgotten: bool,
}

fn as_text<S: serde::Serializer>(path: &std::path::Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

impl DriverStatus {
    /// The state of the file, in words.
    pub fn describe_file(&self) -> String {
        let version = self.version.as_deref().unwrap_or_default();
        match self.file {
            FileKind::Absent => "no".to_owned(),
            FileKind::Current => format!("opsctl {version}, the same as this program"),
            FileKind::Different => format!("opsctl {version}, which differs from this program"),
            FileKind::Link => format!("a link to opsctl {version}"),
            FileKind::BrokenLink => "a link to an opsctl that is gone".to_owned(),
            FileKind::Foreign => "no, and another file has its name".to_owned(),
        }
    }
}

impl DriverSite {
    pub fn status(&self) -> DriverStatus {
        let (census, plugin) = (self.census.as_ref(), self.plugin());
        // Just after a restart, a healthy `raw_exec` without our version is still the built-in one.
        let health = self.health.as_ref().filter(|it| !it.is_healthy || it.version.is_some());
        let health = health.filter(|_| plugin.is_some());
        let runs = census.ok().map(|census| {
            let runs = census.live.iter().map(|it| DriverRun {
                alloc_id: it.key.task.alloc.clone(),
                task: it.key.task.name.clone(),
                run: it.key.id.clone(),
                forgotten: it.is_forgotten,
            });
            runs.collect()
        });
        let what = format!("the runs of the driver {}", self.name);
        let mut status = DriverStatus {
            name: self.name,
            path: self.program.path.clone(),
            installed: self.program.is_ours(),
            file: self.program.kind,
            version: self.program.version.clone(),
            loaded: census.ok().map(|it| it.plugin.is_some()),
            plugin_pid: plugin.map(|it| it.pid),
            loaded_version: health.and_then(|it| it.version.clone()),
            healthy: health.map(|it| it.is_healthy),
            health: health.map(|it| it.description.clone()),
            data_dir: self.data_dir.clone(),
            runs,
            configuration: (self.configuration())
                .filter(|_| self.program.is_ours() && self.next_start.is_ok()),
            next_step: None,
            unchecked: census.err().map(|why| Unchecked::gap(what, why)),
        };
        status.next_step = self.next_step(&status);
        status
    }

    /// The most urgent one.
    fn next_step(&self, status: &DriverStatus) -> Option<String> {
        let install = self.command("install");
        let (runs, is_loaded) =
            (status.runs.as_deref().unwrap_or_default(), self.plugin().is_some());
        Some(match self.program.kind {
            FileKind::Foreign => return None,
            FileKind::BrokenLink => format!("run {install}: Nomad cannot start with this link"),
            FileKind::Absent if !runs.is_empty() => {
                format!("run {install} before the agent next starts: its runs are still alive")
            }
            FileKind::Absent if is_loaded => "restart the agent, to unload the plugin".to_owned(),
            FileKind::Absent if self.name == DriverName::RawExec => {
                format!("to run every raw_exec task under opsctl, run {install}")
            }
            FileKind::Absent => format!("to try the driver, run {install}"),
            _ if runs.iter().any(|it| it.forgotten) => {
                "run `opsctl doctor`: Nomad has forgotten a run that is alive".to_owned()
            }
            _ if status.configuration.is_some() => {
                "add the configuration below, and restart the agent".to_owned()
            }
            _ if status.healthy == Some(false) => {
                "mend what the driver reports; after a change of configuration, restart the agent"
                    .to_owned()
            }
            FileKind::Link => {
                format!("run {install} to make it a copy: Nomad cannot start if the link dangles")
            }
            FileKind::Different => format!("run {install}, to replace it with this program"),
            _ if status.loaded.is_none() => return None,
            _ if !is_loaded => "restart the agent, to load the driver".to_owned(),
            _ if self.is_plugin_outdated => "restart the agent, to load the new file".to_owned(),
            FileKind::Current => return None,
        })
    }
}
