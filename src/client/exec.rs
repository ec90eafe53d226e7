//! A command inside a task, over a WebSocket.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::{Client, ClientError};
use crate::model::AllocId;
use crate::wire::exec::{Input, Output};

/// A proxy on the way may close a connection that stays silent.
const HEARTBEAT: Duration = Duration::from_secs(10);

pub(crate) struct ExecConnection(WebSocketStream<reqwest::Upgraded>);

impl Client {
    pub(crate) async fn exec(
        &self,
        id: &AllocId,
        task: &str,
        command: &[String],
        has_terminal: bool,
    ) -> Result<ExecConnection, ClientError> {
        let request = self.get(&["client", "allocation", id.as_str(), "exec"]).query("task", task);
        let request = request.query("command", &json!(command).to_string());
        let stream = request.query("tty", &has_terminal.to_string()).websocket().await?;
        Ok(ExecConnection(WebSocketStream::from_raw_socket(stream, Role::Client, None).await))
    }
}

impl ExecConnection {
    /// Returns the command's exit code, or why that is not known.
    pub(crate) async fn converse(
        self,
        mut inputs: mpsc::Receiver<Input>,
        mut show: impl FnMut(&Output) -> Result<(), String>,
    ) -> Result<i32, String> {
        let (mut sink, mut messages) = self.0.split();
        let send = async {
            loop {
                let next = async {
                    match inputs.recv().await {
                        Some(input) => input,
                        None => std::future::pending().await,
                    }
                };
                let input = timeout(HEARTBEAT, next).await.unwrap_or_default();
                // The answer tells why the connection has ended.
                let _ = sink.send(Message::text(json!(input).to_string())).await;
            }
        };
        let receive = async {
            loop {
                let output: Output = match messages.next().await {
                    Some(Ok(Message::Close(Some(frame)))) if !frame.reason.is_empty() => {
                        return Err(frame.reason.to_string());
                    }
                    Some(Ok(Message::Close(_))) | None => {
                        return Err("the agent has hung up".to_owned());
                    }
                    Some(Ok(Message::Ping(_) | Message::Pong(_))) => continue,
                    Some(Ok(message)) => {
                        serde_json::from_slice(&message.into_data()).map_err(|it| it.to_string())?
                    }
                    Some(Err(error)) => return Err(error.to_string()),
                };
                show(&output)?;
                if output.exited {
                    return Ok(output.result.unwrap_or_default().exit_code);
                }
            }
        };
        tokio::select! {
            result = receive => result,
            never = send => never,
        }
    }
}
