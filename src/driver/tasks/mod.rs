//! Which run each of Nomad's calls means.
//!
//! Nomad names a task anew at each start, and repeats a start whose answer it has not saved. So its
//! ids decide nothing. A task of an allocation has one run, alive or finished, and every start and
//! recovery binds to that one until Nomad has destroyed it. Only then does a start make another.

mod restore;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tonic::Status;

pub(super) use self::restore::Handle;
use self::restore::Lost;
use super::api::Api;
use super::events::Events;
use super::grpc::{failure, passing_failure};
use super::launch::{Launcher, Policies};
use super::new_id;
use super::proto::TaskConfig;
use super::run::{Found, Run, State};
use super::store::{Origin, PluginFile, RunKey, Store};
use crate::executor::terminator::Terminator;
use crate::executor::{MainExit, Spec};
use crate::model::job::LogPolicy;
use crate::model::termination::Termination;
use crate::model::{BootId, RunId, Slot, StopPolicy, TaskRef};
use crate::os;
use crate::supervise::Supervisor;

/// Nomad cannot stop a task while its start is unanswered. So a start that the host has no room for
/// is given up after this time, and left to the task's restart policy.
const START_WITHIN: Duration = Duration::from_secs(20);

pub(super) struct Tasks {
    pub store: Store,
    pub api: Api,
    pub events: Events,
    /// Without any run.
    pub file: PluginFile,
    pub launcher: Arc<Launcher>,
    boot: BootId,
    cores: usize,
    supervisor: Supervisor,
    table: Mutex<Table>,
    _lock: File,
}

pub(super) struct Table {
    pub runs: HashMap<TaskRef, Arc<Run>>,
    /// By Nomad's id, the runs that it has started or recovered and not destroyed.
    claimed: HashMap<String, Arc<Run>>,
    /// The runs whose spec is gone. They are supervised once Nomad describes their task again.
    lost: HashMap<TaskRef, Lost>,
    /// For the tasks that could not be recovered. After a reboot the API may be slow to answer.
    saved_policies: HashMap<TaskRef, Policies>,
    pub last_recovery: Instant,
}

impl Tasks {
    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn claimed(&self, task_id: &str) -> Option<Arc<Run>> {
        self.table().claimed.get(task_id).cloned()
    }

    pub(super) fn claim(&self, run: &Arc<Run>, task_id: &str) {
        let mut table = self.table();
        if let Some(earlier) = &run.state.borrow().task_id {
            table.claimed.remove(earlier);
        }
        table.claimed.insert(task_id.to_owned(), run.clone());
        drop(table);
        let was_unclaimed = run.is_restored && run.state.borrow().is_unclaimed();
        run.claim(task_id);
        if was_unclaimed {
            super::forgotten::note_claim(self);
        }
    }

    /// For a run that has ended.
    pub(super) fn destroy(&self, run: &Run) {
        if let Some(task_id) = &run.state.borrow().task_id {
            self.table().claimed.remove(task_id);
        }
        run.destroy(self.file.agent);
    }

    /// Returns once the task's command has been started, now or earlier.
    pub(super) async fn start(&self, config: &TaskConfig) -> Result<Arc<Run>, Status> {
        let key = run_key(config, RunId(new_id()))?;
        let latest = self.find(config, &key.task, None).await?;
        let run = match latest {
            Some(run) if run.is_news_to(self.file.agent).await => run,
            Some(run) if run.may_be_done().await => {
                return Err(failure(
                    "opsctl does not repeat work whose exit status is unknown; check whether it \
                     has succeeded, and run the job again if not",
                ));
            }
            _ => {
                let saved = self.table().saved_policies.remove(&key.task);
                self.create(config, key, latest.and_then(|run| run.origin.policies).or(saved))
                    .await?
            }
        };
        self.claim(&run, &config.id);
        let is_settled = |state: &State| state.main.is_some() || state.result.is_some();
        while timeout(START_WITHIN, run.until(is_settled)).await.is_err() {
            if run.state.borrow().trouble.is_some() {
                run.stop(StopPolicy::default()).await;
            }
        }
        let (exit, trouble) = { (run.state.borrow().exit(), run.state.borrow().trouble.clone()) };
        let refusal = match exit {
            Some(MainExit::Unstartable(why)) => failure(why),
            Some(MainExit::Cancelled) => {
                passing_failure(trouble.unwrap_or("it was stopped".into()))
            }
            _ => return Ok(run),
        };
        self.destroy(&run);
        Err(refusal)
    }

    async fn create(
        &self,
        config: &TaskConfig,
        key: RunKey,
        known: Option<Policies>,
    ) -> Result<Arc<Run>, Status> {
        let mut origin = self.origin(config, known);
        let mut policy_error = None;
        if known.is_none() {
            let policies = self.api.policies(&key.task).await;
            (origin.policies, policy_error) = (policies.as_ref().ok().copied(), policies.err());
        }
        let (launcher, task, policies) = (self.launcher.clone(), config.clone(), origin.policies);
        let spec = blocking({
            let key = key.clone();
            move || launcher.for_new_run(&task, &key, policies)
        });
        let spec = spec.await?.map_err(failure)?;
        self.end_leftovers(&key.task, &spec).await?;
        if let Some(why) = policy_error.filter(|_| spec.logs.is_some()) {
            let LogPolicy { max_files, max_file_size_mb, .. } = LogPolicy::default();
            self.events.send(&key.task, format!(
                "opsctl keeps {max_files} logs of {max_file_size_mb} MB, because it cannot read \
                 the job's limits: {why}"
            ));
        }
        // This comes last, so that no rival can begin between the check and the run.
        if let Some(slot) = &origin.slot {
            super::rivals::make_way(self, slot, &key.task).await?;
        }
        self.insert((key, origin, spec), None).await
    }

    /// Whatever is in the task's own cgroup now is of an earlier run that nobody supervises, such as
    /// a daemon that the built-in driver has left.
    async fn end_leftovers(&self, task: &TaskRef, spec: &Spec) -> Result<(), Status> {
        let containment = spec.containment.clone();
        let unreadable = |error| passing_failure(format!("cannot read the task's cgroup: {error}"));
        if !containment.is_populated().map_err(unreadable)? {
            return Ok(());
        }
        self.events.send(task, "Ending the processes that an earlier run has left".to_owned());
        let stop = spec.stop_policy();
        let terminator = Terminator::new(Termination::new(stop, None), []);
        let end = move || terminator.finish(stop.timeout, || containment.members(&[]));
        blocking(end).await?.map_err(unreadable)
    }

    pub(super) fn origin(&self, config: &TaskConfig, policies: Option<Policies>) -> Origin {
        let slot = Slot::from_variables(|it| config.env.get(it).map(String::as_str), &config.name);
        let user = Some(config.user.clone()).filter(|it| !it.is_empty());
        let linux = config.resources.as_ref().and_then(|it| it.linux.as_ref());
        let node_mhz =
            linux.map(|it| it.cpu_shares as f64 / it.share_of_node).filter(|it| it.is_finite());
        let mhz_per_core = node_mhz.unwrap_or(0.0) / self.cores as f64;
        Origin { boot: self.boot, slot, user, mhz_per_core, policies }
    }

    /// Makes this the task's run. Its earlier one must have ended.
    pub(super) async fn insert(
        &self,
        parts: (RunKey, Origin, Spec),
        found: Option<Found>,
    ) -> Result<Arc<Run>, Status> {
        let (store, task) = (self.store.clone(), parts.0.task.clone());
        let run = Run::supervise(&self.supervisor, &store, parts, found);
        let earlier = self.table().runs.insert(task, run.clone());
        if let Some(earlier) = earlier {
            blocking(move || store.discard(&earlier.key)).await?;
        }
        Ok(run)
    }
}

pub(super) fn run_key(config: &TaskConfig, id: RunId) -> Result<RunKey, Status> {
    let key = RunKey {
        task: TaskRef { alloc: config.alloc_id.as_str().into(), name: config.name.clone() },
        id,
    };
    let is_plain = RunKey::of_path(key.to_string().as_ref()).as_ref() == Some(&key);
    is_plain
        .then_some(key)
        .ok_or_else(|| failure(format!("{:?} cannot name a folder", config.name)))
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    os::blocking_io(|| Ok(work())).await
}
