//! The answers to Nomad's calls.
//!
//! An agent launches the plugin twice only to ask for its name and schema. So nothing is opened
//! before a call that needs it.

mod health;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use prost::Message;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::Instant;
use tonic::{Status, Streaming};

use super::api::Route;
use super::events::Events;
use super::grpc::{Answer, Call, failure, passing_failure};
use super::proto::{self, ExitStatus, Exited, TaskConfig, TaskHandle};
use super::run::Run;
use super::settings::{self, PluginSettings, TaskSettings};
use super::tasks::{Handle, Tasks};
use super::{built_in, exec, stats};
use crate::executor::{MainExit, crash_point};
use crate::model::{DriverName, Identity, Signal, StopPolicy};
use crate::os::{self, Exit, Pinned};
use crate::supervise::Order;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Far from the built-in driver's, so that either driver can tell whose a handle is.
const HANDLE_VERSION: i32 = 1000;
const KILL: StopPolicy = StopPolicy { signal: Signal::Kill, timeout: Duration::ZERO };

pub(super) struct Plugin {
    name: DriverName,
    agent: Identity,
    route: Route,
    events: Events,
    open_files: Option<u64>,
    /// With whether the agent is Nomad 1.7 or later.
    settings: OnceLock<(PluginSettings, bool)>,
    tasks: OnceCell<Arc<Tasks>>,
    /// Why no task may start for as long as this plugin lives.
    fault: OnceLock<String>,
    forgotten: watch::Sender<Vec<String>>,
    shutdown: Notify,
}

impl Plugin {
    pub(super) fn new(name: DriverName, agent: Identity, route: Route) -> Self {
        Self {
            name,
            agent,
            route,
            events: Events::new(),
            open_files: os::raise_open_files(),
            settings: OnceLock::new(),
            tasks: OnceCell::new(),
            fault: OnceLock::new(),
            forgotten: watch::Sender::default(),
            shutdown: Notify::new(),
        }
    }

    /// Completes when the agent has told the plugin to end.
    pub(super) async fn shut_down(&self) {
        self.shutdown.notified().await;
    }

    pub(super) fn answer(self: Arc<Self>, call: Call) -> Answer {
        let schema = |schema| async { Ok(proto::SchemaReply { schema: Some(schema) }) };
        match call.method() {
            "BasePlugin/PluginInfo" => call.reply(async move |()| Ok(self.info())),
            "BasePlugin/ConfigSchema" => call.reply(move |()| schema(PluginSettings::schema())),
            "BasePlugin/SetConfig" => call.reply(async move |it| self.configure(it)),
            "Driver/TaskConfigSchema" => call.reply(move |()| schema(TaskSettings::schema())),
            "Driver/Capabilities" => call.reply(async |()| Ok(capabilities())),
            "Driver/Fingerprint" => call.stream(async |()| Ok(self.fingerprints())),
            "Driver/TaskEvents" => call.stream(async move |()| Ok(self.events.stream())),
            "Driver/StartTask" => call.reply(async move |it| Box::pin(self.start(it)).await),
            "Driver/RecoverTask" => call.reply(async move |it| Box::pin(self.recover(it)).await),
            "Driver/WaitTask" => call.reply(async move |it| self.wait(it).await),
            "Driver/StopTask" => call.reply(async move |it| self.stop(it).await),
            "Driver/DestroyTask" => call.reply(async move |it| self.destroy(it).await),
            "Driver/SignalTask" => call.reply(async move |it| self.signal(it)),
            "Driver/ExecTask" => call.reply(async move |it: proto::Script| {
                exec::script(&*self.claimed(&it.id)?, &it.command, proto::duration(it.timeout))
                    .await
            }),
            "Driver/ExecTaskStreaming" => {
                call.converse(async move |mut inputs: Streaming<proto::ExecInput>| {
                    let setup = inputs.message().await?.and_then(|it| it.setup).unwrap_or_default();
                    exec::converse(self.claimed(&setup.id)?, &setup, inputs)
                })
            }
            "Driver/TaskStats" => call.stream(async move |it: proto::WatchStats| {
                Ok(stats::watch(self.claimed(&it.id)?, it.id, proto::duration(it.interval)))
            }),
            "GRPCController/Shutdown" => call.reply(async move |()| {
                self.shutdown.notify_one();
                Ok(())
            }),
            _ => call.refuse(),
        }
    }

    fn info(&self) -> proto::PluginInfo {
        // Nomad takes the driver with the highest version, and 0.1.0-rc1 would lose to its own.
        let version = VERSION.split('-').next().unwrap_or_default().to_owned();
        let name = self.name.to_string();
        proto::PluginInfo { kind: 2, api_versions: vec!["v0.1.0".to_owned()], version, name }
    }

    /// An error here would keep the agent from starting, so bad values make the driver unhealthy instead.
    fn configure(&self, request: proto::SetConfig) -> Result<(), Status> {
        let settings = settings::decode(&request.settings).map_err(failure)?;
        let sets_limits = request.agent.and_then(|it| it.driver?.topology).is_some();
        let _ = self.settings.set((settings, sets_limits));
        Ok(())
    }

    async fn start(&self, request: proto::StartTask) -> Result<proto::Started, Status> {
        let tasks = self
            .ready()
            .await
            .map_err(|(_, why)| passing_failure(format!("the driver is not ready: {why}")))?;
        let run = tasks.start(&decode_task(&request.config)?).await?;
        crash_point("driver-started");
        let (main, policies) = (run.state.borrow().main, run.origin.policies);
        let state = Handle { run: run.key.id.clone(), main, policies };
        let state = serde_json::to_vec(&state).map_err(|error| failure(error.to_string()))?;
        let handle =
            TaskHandle { version: HANDLE_VERSION, config: request.config, status: 1, state };
        Ok(proto::Started { handle: Some(handle) })
    }

    /// A driver that has been disabled still takes its tasks back, so that they can be stopped.
    async fn recover(&self, request: proto::RecoverTask) -> Result<(), Status> {
        let handle = request.handle.unwrap_or_default();
        let config = decode_task(&handle.config)?;
        let own = (handle.version != built_in::HANDLE_VERSION)
            .then(|| serde_json::from_slice(&handle.state));
        let own: Option<Handle> =
            own.transpose().map_err(|error| failure(format!("cannot read the handle: {error}")))?;
        let is_gone = |main: Identity| matches!(Pinned::open(&main), Ok(None));
        let tasks = match self.tasks().await {
            Err(why) if !own.as_ref().and_then(|it| it.main).is_some_and(is_gone) => {
                self.makeshift_tasks(why).await
            }
            opened => opened,
        };
        let tasks = tasks.map_err(failure)?;
        tasks.table().last_recovery = Instant::now();
        match own {
            Some(handle) => tasks.recover(&config, handle).await,
            None => built_in::recover(tasks, &config, &handle.state).await,
        }
    }

    fn claimed(&self, task_id: &str) -> Result<Arc<Run>, Status> {
        // Nomad compares the message with its own for this case.
        let run = self.tasks.get().and_then(|tasks| tasks.claimed(task_id));
        run.ok_or_else(|| failure("task not found for given id"))
    }

    async fn wait(&self, request: proto::TaskId) -> Result<Exited, Status> {
        let run = self.claimed(&request.id)?;
        // Nomad drops events for a task that it has not restored yet, so they wait for this call.
        let exit = loop {
            run.until(|state| !state.pending_events.is_empty() || state.exit().is_some()).await;
            run.take_events().into_iter().for_each(|event| self.events.send(&run.key.task, event));
            if let Some(exit) = run.state.borrow().exit() {
                break exit;
            }
        };
        crash_point("driver-exited");
        Ok(exited(exit))
    }

    async fn stop(&self, request: proto::StopTask) -> Result<(), Status> {
        let policy = match proto::duration(request.timeout) {
            Duration::ZERO => KILL,
            timeout => StopPolicy { signal: signal_named(&request.signal), timeout },
        };
        crash_point("driver-stopping");
        self.claimed(&request.id)?.stop(policy).await;
        Ok(())
    }

    /// Nomad also calls this for a task that it could not recover. That must end no run.
    async fn destroy(&self, request: proto::DestroyTask) -> Result<(), Status> {
        let (Ok(run), Some(tasks)) = (self.claimed(&request.id), self.tasks.get()) else {
            return Ok(());
        };
        if !run.has_ended() && !request.is_forced {
            return Err(failure("the task is still running"));
        }
        run.stop(KILL).await;
        crash_point("driver-destroying");
        tasks.destroy(&run);
        crash_point("driver-destroyed");
        Ok(())
    }

    fn signal(&self, request: proto::SignalTask) -> Result<(), Status> {
        let run = self.claimed(&request.id)?;
        if request.signal != "SIGNULL" {
            run.order(Order::Signal(signal_named(&request.signal)));
        }
        Ok(())
    }
}

fn capabilities() -> proto::Capabilities {
    let features = proto::Features {
        sends_signals: true,
        has_exec: true,
        network_modes: vec![0, 1],
        mounts: 1,
        writes_logs_itself: true,
    };
    proto::Capabilities { features: Some(features) }
}

fn decode_task(config: &[u8]) -> Result<TaskConfig, Status> {
    TaskConfig::decode(config).map_err(|error| failure(format!("cannot read the task: {error}")))
}

/// As under Nomad, a name that is empty or unknown means SIGINT.
fn signal_named(name: &str) -> Signal {
    if name == "SIGIOT" { Signal::Abrt } else { name.parse().unwrap_or(Signal::Int) }
}

fn exited(exit: MainExit) -> Exited {
    let (exit, error) = match exit {
        MainExit::OutOfMemory => {
            let status = ExitStatus { is_oom_kill: true, ..ExitStatus::of(Exit::Signal(9)) };
            return Exited { status: Some(status), error: "OOM Killed".to_owned() };
        }
        MainExit::Exited(Exit::Unknown) => {
            (Exit::Unknown, "the task ended while nothing could read its exit status".to_owned())
        }
        MainExit::Exited(exit) => (exit, String::new()),
        MainExit::Unstartable(why) => (Exit::Unknown, why),
        MainExit::Cancelled => {
            (Exit::Unknown, "the task was stopped before it had started".to_owned())
        }
    };
    Exited { status: Some(ExitStatus::of(exit)), error }
}
