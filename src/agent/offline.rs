//! Reading the logs in the data folder of an agent that does not answer. It changes nothing there.

use std::io;
use std::path::{Path, PathBuf};

use super::layout::Layout;
use super::log_reader::{Files, Origin, POLL, Reader};
use super::state::{self, State};
use super::store::{self, LoadError};
use crate::model::text::list;
use crate::model::{AllocId, AllocQuery, Allocation, Problem, TaskStatus};

/// A data folder, with the state that its agent saved last.
pub struct DataFolder {
    layout: Layout,
    state: State,
}

/// One of a task's two logs.
pub struct StoredLog {
    reader: Reader,
    follow: bool,
}

impl DataFolder {
    /// `None`: no embedded agent has kept its state beside this socket.
    pub fn beside(socket: &Path) -> Result<Option<Self>, Problem> {
        let Some(layout) = Layout::around(socket) else { return Ok(None) };
        let why = match store::read(&layout.state()) {
            Ok(state) => return Ok(Some(Self { layout, state })),
            Err(LoadError::Missing) => return Ok(None),
            Err(LoadError::Damaged(why)) => why,
            Err(LoadError::Newer(format)) => format!("its format, {format}, is a later opsctl's"),
            Err(LoadError::Io(error)) => error.to_string(),
        };
        let (state, logs) = (layout.state(), layout.logs(&"*".into()));
        Err(Problem::new(
            format!("the agent does not answer, and {} cannot be read: {why}", state.display()),
            format!("start the agent, or read the files in {}", logs.display()),
        ))
    }

    pub fn path(&self) -> &Path {
        self.layout.root()
    }

    /// What the text would mean to the agent, by its saved state. The result is never empty.
    pub fn find_allocations(
        &self,
        text: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Allocation>, Problem> {
        let query = AllocQuery(text);
        let mut all: Vec<_> = self.state.allocations.values().map(|it| self.outline(it)).collect();
        let prefix = query.id_prefix();
        let has_prefix = |it: &&Allocation| prefix.as_ref().is_some_and(|p| it.id.0.starts_with(p));
        let by_id: Vec<_> = all.iter().filter(has_prefix).cloned().collect();
        all.retain(|it| namespace.is_none_or(|name| name == "*" || name == it.namespace));
        let found = query.several(&by_id, &all)?;
        if found.is_empty() {
            let mut jobs: Vec<_> = all.iter().map(|it| &it.job).collect();
            jobs.sort();
            jobs.dedup();
            let hint = match jobs.is_empty() {
                true => "check --address and --namespace".to_owned(),
                false => {
                    format!("give four or more characters of an id, or one of: {}", list(jobs))
                }
            };
            let message = format!("{} has no allocation {text:?}", self.path().display());
            return Err(Problem::new(message, hint));
        }
        Ok(found.into_iter().cloned().collect())
    }

    /// As much of an allocation as it takes to choose it and one of its tasks.
    fn outline(&self, allocation: &state::Allocation) -> Allocation {
        let tasks = self.state.group_of(allocation).into_iter().flat_map(|group| &group.tasks);
        let tasks = tasks.map(|task| TaskStatus {
            name: task.name.clone(),
            hook: task.lifecycle.map(|it| format!("{:?}", it.hook).to_lowercase()),
            ..TaskStatus::default()
        });
        Allocation {
            id: allocation.id.clone(),
            name: allocation.name(),
            namespace: allocation.slot.job.namespace.clone(),
            job: allocation.slot.job.id.clone(),
            group: allocation.slot.group.clone(),
            client_status: allocation.status(),
            created: allocation.created,
            tasks: tasks.collect(),
            ..Allocation::default()
        }
    }

    /// The log from its start, or from `last` bytes before its end.
    pub fn log(
        &self,
        id: &AllocId,
        task: &str,
        stream: &str,
        last: Option<usize>,
        follow: bool,
    ) -> io::Result<StoredLog> {
        let allocation = self.state.allocations.get(id).ok_or(io::ErrorKind::NotFound)?;
        let settings = self.state.group_of(allocation).and_then(|group| group.task(task));
        if settings.ok_or(io::ErrorKind::NotFound)?.logs.disabled {
            return Err(io::Error::other("the task's logs are disabled"));
        }
        let files = Files::of(&self.layout, id, task, stream);
        let has_started = allocation.tasks.get(task).is_some_and(|it| it.started.is_some());
        if has_started && files.list()?.is_empty() {
            return Err(io::Error::other("its files have been deleted, or replaced by links"));
        }
        let origin = last.map_or(Origin::Start(0), |bytes| Origin::End(bytes as u64));
        let follow = follow && !allocation.is_gone();
        Ok(StoredLog { reader: Reader::open(files, origin, follow)?, follow })
    }

    /// The folder of an allocation's logs.
    pub fn logs(&self, id: &AllocId) -> PathBuf {
        self.layout.logs(id)
    }
}

impl StoredLog {
    /// `None` at its end. Nothing is lost if the wait is cancelled.
    pub async fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        // A log that never runs dry must not keep the others from being read.
        tokio::task::yield_now().await;
        loop {
            match self.reader.read()? {
                chunk if !chunk.is_empty() => return Ok(Some(chunk)),
                _ if !self.follow => return Ok(None),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
}
