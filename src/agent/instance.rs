//! One task of one allocation, as its node completes it: its folders, user, variables and address.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use super::Setup;
use super::facts::REGION;
use super::state::{Allocation, State};
use crate::model::environment::{self, Expanded, Surroundings, expand, variable_name};
use crate::model::job::{Group, Job, Launch, Service, Task, Vars};
use crate::model::{NodeId, RUN_ID_VARIABLE, RunId};
use crate::os::{self, Access, Account};

pub(super) struct Instance<'a> {
    pub setup: &'a Setup,
    pub node: &'a NodeId,
    pub job: &'a Job,
    pub group: &'a Group,
    pub task: &'a Task,
    pub allocation: &'a Allocation,
}

impl<'a> Instance<'a> {
    /// Without a name, the group's first lasting task stands for it.
    pub(super) fn of(
        setup: &'a Setup,
        node: &'a NodeId,
        job: &'a Job,
        allocation: &'a Allocation,
        task: Option<&str>,
    ) -> Option<Self> {
        let group = job.group(&allocation.slot.group)?;
        Some(Self { setup, node, job, group, task: group.tasks_behind(task).next()?, allocation })
    }

    pub(super) fn in_state(
        setup: &'a Setup,
        state: &'a State,
        allocation: &'a Allocation,
        task: Option<&str>,
    ) -> Option<Self> {
        Self::of(setup, &state.node.id, &state.revision(allocation.revision).job, allocation, task)
    }

    /// Fails if the task's user does not exist.
    pub(super) fn folder(&self) -> Result<TaskFolder, String> {
        let find =
            |name: &String| Account::find(name).map_err(|it| format!("cannot run as {name}: {it}"));
        Ok(TaskFolder {
            allocation: self.setup.layout.alloc(&self.allocation.id),
            task: self.task.name.clone(),
            owner: self.task.user.as_ref().map(find).transpose()?,
        })
    }

    /// `deferred` is as in [`Surroundings`].
    pub(super) fn expand(
        &self,
        account: Option<&Account>,
        run: Option<&RunId>,
        deferred: Vec<String>,
    ) -> Result<Expanded, String> {
        let mut inherited = os::inherited_variables();
        if let Some(Account { name, home, .. }) = account {
            let own = [("HOME", home), ("LOGNAME", name), ("USER", name)];
            inherited.extend(own.map(|(variable, value)| (variable.to_owned(), value.clone())));
        }
        let mut identifying = self.identifying_variables();
        identifying.extend(run.map(|id| (RUN_ID_VARIABLE.to_owned(), id.to_string())));
        let node = &|name: &str| self.setup.facts.variable(self.node, name);
        let around = Surroundings { inherited, identifying, deferred, node, key: os::variable_key };
        expand(self.job, self.group, self.task, &around).map_err(|it| it.to_string())
    }

    /// The task's variables and the node's, such as `attr.kernel.name`.
    pub(super) fn variables(&self) -> Result<Vars, String> {
        let mut all = self.expand(self.folder()?.owner.as_ref(), None, Vec::new())?.env;
        all.extend(self.setup.facts.variables(self.node));
        Ok(all)
    }

    /// Replaces each `${name}` that has a value.
    pub(super) fn replace(&self, text: &str) -> String {
        let variables = text.contains("${").then(|| self.variables().ok()).flatten();
        let replaced = variables.and_then(|it| environment::replace(text, &it).ok());
        replaced.unwrap_or_else(|| text.to_owned())
    }

    /// The service's host, and the number of a port that is given by label or by number.
    pub(super) fn address(&self, service: &Service, port: Option<&str>) -> (String, Option<u16>) {
        let own = service.address.as_ref().map(|it| self.replace(it));
        let port = port.map(|it| self.replace(it));
        let port = port.and_then(|it| self.allocation.ports.get(&it).copied().or(it.parse().ok()));
        (own.unwrap_or_else(|| self.setup.facts.ip.to_string()), port)
    }

    fn identifying_variables(&self) -> Vars {
        let Self { setup, job, group, task, allocation, .. } = self;
        let folder = |steps: &[&str]| {
            let root = setup.layout.alloc(&allocation.id);
            steps.iter().fold(root, |path, step| path.join(step)).display().to_string()
        };
        let named = [
            ("ALLOC_DIR", folder(&["alloc"])),
            ("ALLOC_ID", allocation.id.to_string()),
            ("ALLOC_INDEX", allocation.slot.index.to_string()),
            ("ALLOC_NAME", allocation.name()),
            ("CPU_LIMIT", task.resources.cpu_mhz.to_string()),
            ("DC", setup.facts.datacenter.clone()),
            ("GROUP_NAME", group.name.clone()),
            ("JOB_ID", job.id.clone()),
            ("JOB_NAME", job.name.clone()),
            ("MEMORY_LIMIT", task.resources.memory_mb.to_string()),
            ("NAMESPACE", job.namespace.clone()),
            ("REGION", REGION.to_owned()),
            ("SECRETS_DIR", folder(&[&task.name, "secrets"])),
            ("SHORT_ALLOC_ID", allocation.id.short().to_owned()),
            ("TASK_DIR", folder(&[&task.name, "local"])),
            ("TASK_NAME", task.name.clone()),
        ];
        let ceiling = task.resources.memory_max().map(|mb| ("MEMORY_MAX_LIMIT", mb.to_string()));
        let parent = Launch::of(&job.id).map(|it| ("JOB_PARENT_ID", it.parent.to_owned()));
        let named = named.into_iter().chain(ceiling).chain(parent);
        let mut variables: Vars =
            named.map(|(name, value)| (format!("NOMAD_{name}"), value)).collect();
        for (label, &port) in &allocation.ports {
            let to = group
                .ports
                .iter()
                .find(|it| it.label == *label)
                .and_then(|it| it.to)
                .unwrap_or(port);
            let (label, ip) = (variable_name(label), setup.facts.ip);
            variables.insert(format!("NOMAD_ALLOC_PORT_{label}"), to.to_string());
            for (prefix, number) in [("NOMAD", to), ("NOMAD_HOST", port)] {
                variables.insert(format!("{prefix}_PORT_{label}"), number.to_string());
                variables.insert(format!("{prefix}_IP_{label}"), ip.to_string());
                variables.insert(
                    format!("{prefix}_ADDR_{label}"),
                    SocketAddr::new(ip, port).to_string(),
                );
            }
        }
        variables
    }
}

#[derive(Clone)]
pub(super) struct TaskFolder {
    /// The allocation's folder, in which the task has its own.
    pub allocation: PathBuf,
    pub task: String,
    pub owner: Option<Account>,
}

impl TaskFolder {
    pub(super) fn create(&self) -> io::Result<()> {
        let owner = self.owner.as_ref();
        let (shared, own) = (self.allocation.join("alloc"), self.allocation.join(&self.task));
        for (path, access, owner) in [
            (self.allocation.clone(), Access::Readable, None),
            (shared.clone(), Access::Shared, None),
            (shared.join("logs"), Access::Readable, None),
            (shared.join("data"), Access::Shared, None),
            (shared.join("tmp"), Access::Shared, None),
            (own.clone(), Access::Readable, owner),
            (own.join("local"), Access::Readable, owner),
            (own.join("secrets"), Access::Private, owner),
            (own.join("tmp"), Access::Shared, owner),
        ] {
            os::create_folder(&path, access, owner)?;
        }
        Ok(())
    }

    /// Where a template's or an artifact's destination is, relative to the allocation's folder.
    pub(super) fn path_of(&self, destination: &str) -> io::Result<PathBuf> {
        let path = match Path::new(destination).strip_prefix(&self.allocation) {
            Ok(inside) => inside.to_owned(),
            Err(_) => Path::new(&self.task).join(destination.trim_start_matches('/')),
        };
        let (folders, name) = os::steps_inside(&path)?;
        match folders.first().unwrap_or(&name).to_str() {
            Some(top) if top == self.task || top == "alloc" => {
                Ok(folders.iter().chain([&name]).collect())
            }
            _ => Err(io::Error::other("it is neither in the task's folder nor in ../alloc")),
        }
    }

    /// `path` is relative to the allocation's folder.
    pub(super) fn write(&self, path: &Path, content: impl Read, mode: u32) -> io::Result<()> {
        os::write_beneath(&self.allocation, path, content, mode, self.owner.as_ref())
    }
}
