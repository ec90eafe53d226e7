//! Ending a stray container. Its engine does that, by the full id, so that it does not start the
//! container again. The kernel is then asked whether it has worked.

use std::time::Duration;

use crate::attribute::{Analysis, Containerised, Run};
use crate::client::{ClientError, EngineClient};
use crate::model::text::span;
use crate::model::{Engine, EngineAnswer, Signal, StopPolicy};
use crate::remedy::{Abort, Ending};

/// The exit code of a container whose main process got SIGKILL.
const KILLED: i64 = 137;

/// A container that a victim is, or takes with it.
#[derive(Clone, Debug)]
pub(super) struct Removal {
    pub container: Containerised,
    pub socket: String,
    /// `None`: the engine chooses, as it does for Nomad: the image's stop signal, or else SIGTERM.
    pub signal: Option<Signal>,
    /// The engine cannot stop it while its shim is frozen, so it is ended as any process tree is.
    pub is_stuck: bool,
}

impl Removal {
    /// `None`: its engine has not confirmed what it is.
    pub(super) fn of(analysis: &Analysis, container: &Containerised) -> Option<Self> {
        container.listed.as_ref()?;
        let shim = container.shim.and_then(|pid| analysis.process(pid));
        Some(Self {
            container: container.clone(),
            socket: analysis.observation.engine(container.engine)?.socket.clone(),
            signal: None,
            is_stuck: shim.is_some_and(|it| it.is_frozen()),
        })
    }

    pub(super) fn of_run(analysis: &Analysis, run: &Run) -> Option<Self> {
        let status = run.task.as_ref().and_then(|task| analysis.status(task));
        let signal = status.filter(|it| it.has_kill_signal).map(|it| it.stop.signal);
        Some(Self { signal, ..Self::of(analysis, run.container.as_ref()?)? })
    }

    pub(super) fn engine(&self) -> Engine {
        let (kind, socket) = (self.container.engine, self.socket.clone());
        Engine { kind, socket, answer: EngineAnswer::NotAsked }
    }

    /// `stop` is `None` if it is killed at once.
    pub(super) fn step(&self, stop: Option<StopPolicy>) -> String {
        let Containerised { engine, id, .. } = &self.container;
        let how = match stop {
            _ if self.is_stuck => "remove".to_owned(),
            None => "kill and remove".to_owned(),
            Some(StopPolicy { timeout, .. }) => {
                let signal = self.signal.map_or("SIGTERM or its image's stop signal", Signal::name);
                format!("stop ({signal}; SIGKILL after {}) and remove", span(timeout))
            }
        };
        format!("have {engine} {how} container {id}, but not its volumes")
    }

    /// Returns whether it had to be killed. `timeout` is for one request.
    pub(super) async fn apply(
        &self,
        stop: Option<StopPolicy>,
        timeout: Duration,
    ) -> Result<bool, Abort> {
        let engine = EngineClient::connect(&self.socket, timeout).await;
        let engine = engine.map_err(|error| self.failure(&error))?;
        let was_killed = match stop {
            _ if self.is_stuck => false,
            None => true,
            Some(stop) => match self.stop(&engine, stop.timeout).await {
                // It has changed its state meanwhile, or its shim has died. Removing it still works.
                Err(ClientError::Status { status: 500, .. }) => false,
                stopped => stopped.map_err(|error| self.failure(&error))?,
            },
        };
        engine.remove(&self.container.id).await.map_err(|error| self.failure(&error))?;
        Ok(was_killed)
    }

    async fn stop(&self, engine: &EngineClient, timeout: Duration) -> Result<bool, ClientError> {
        let id = &self.container.id;
        if self.container.is_paused() {
            engine.unpause(id).await?;
        }
        let Some(signal) = self.signal else {
            engine.stop(id, timeout).await?;
            return Ok(engine.wait(id, Duration::from_secs(2)).await? == Some(KILLED));
        };
        engine.signal(id, signal).await?;
        if engine.wait(id, timeout).await?.is_none() {
            engine.signal(id, Signal::Kill).await?;
            return Ok(true);
        }
        Ok(signal == Signal::Kill)
    }

    fn failure(&self, error: &ClientError) -> Abort {
        let Self { container, .. } = self;
        let message = format!("{} did not end {container}: {error}", container.engine);
        Abort::new(Ending::Failed, message, "`opsctl doctor` shows the engine and what is left")
    }
}
