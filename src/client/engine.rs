//! A container engine's API, over its socket.

use std::time::Duration;

use super::{Address, Client, ClientError, Method, Request, Settings};
use crate::model::{Container, ContainerId, EngineKind, Signal};
use crate::wire;

pub(crate) struct EngineClient {
    client: Client,
    /// The version of the API, as the first segment of a path.
    version: String,
}

impl EngineClient {
    /// Of the agent's settings only the time limit applies: the engine must not get its token.
    pub(crate) async fn connect(socket: &str, timeout: Duration) -> Result<Self, ClientError> {
        let settings = Settings { timeout, ..Settings::default() };
        let client = Client::new(Address::Socket(socket.into()), settings)?;
        let version = client.request_at(Method::GET, &["version"]).json::<wire::engine::Version>();
        Ok(Self { version: version.await?.prefix(), client })
    }

    /// Those that run or are paused. Unlike `inspect`, this does not wait for a frozen shim.
    pub(crate) async fn containers(&self, kind: EngineKind) -> Result<Vec<Container>, ClientError> {
        // Podman leaves out a container that is stuck in its stop. Docker is slow with many old ones.
        let all = if kind == EngineKind::Podman { "1" } else { "0" };
        let request = self.request(Method::GET, &["json"]).query("all", all);
        let listed = request.json::<Vec<wire::engine::Container>>().await?;
        Ok(listed.into_iter().filter(|it| it.is_running()).map(Into::into).collect())
    }

    pub(crate) async fn unpause(&self, id: &ContainerId) -> Result<(), ClientError> {
        change(self.request(Method::POST, &[id.as_str(), "unpause"])).await
    }

    pub(crate) async fn signal(&self, id: &ContainerId, signal: Signal) -> Result<(), ClientError> {
        let request = self.request(Method::POST, &[id.as_str(), "kill"]);
        change(request.query("signal", signal.name())).await
    }

    /// Sends the image's stop signal or SIGTERM, and SIGKILL after `timeout`.
    pub(crate) async fn stop(
        &self,
        id: &ContainerId,
        timeout: Duration,
    ) -> Result<(), ClientError> {
        let seconds = timeout.as_secs_f64().ceil().to_string();
        let request = self.request(Method::POST, &[id.as_str(), "stop"]).query("t", &seconds);
        change(request.patient(timeout.saturating_add(Duration::from_secs(15)))).await
    }

    /// Waits up to `limit`, and gives the exit code. `None`: it runs on, or has been removed.
    pub(crate) async fn wait(
        &self,
        id: &ContainerId,
        limit: Duration,
    ) -> Result<Option<i64>, ClientError> {
        let request = self.request(Method::POST, &[id.as_str(), "wait"]).patient(limit);
        match tokio::time::timeout(limit, request.json::<wire::engine::Exit>()).await {
            Err(_) => Ok(None),
            Ok(Err(error)) if error.is_not_found() => Ok(None),
            Ok(exit) => Ok(Some(exit?.status_code)),
        }
    }

    /// Kills it if it still runs. Its volumes stay.
    pub(crate) async fn remove(&self, id: &ContainerId) -> Result<(), ClientError> {
        let request = self.request(Method::DELETE, &[id.as_str()]).query("force", "1");
        change(request.query("v", "0").patient(Duration::from_secs(30))).await
    }

    fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        self.client.request_at(method, &[&[&*self.version, "containers"], path].concat())
    }
}

/// It is no failure if the container has stopped or gone already, or is being removed. The caller
/// checks the result with the kernel.
async fn change(request: Request<'_>) -> Result<(), ClientError> {
    match request.bytes().await {
        Ok(_) | Err(ClientError::Status { status: 304 | 404 | 409, .. }) => Ok(()),
        Err(error) => Err(error),
    }
}
