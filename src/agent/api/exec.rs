//! `alloc exec`, over a WebSocket.

use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{Path, Query};
use futures_util::{SinkExt, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::reply::{Agent, Answer, Failure};
use crate::agent::exec;
use crate::agent::handle::Handle;
use crate::agent::reconcile::Refusal;
use crate::agent::state::{RunKey, RunState};
use crate::model::AllocId;
use crate::model::text::shorten;
use crate::os::{ExecStreams, Exit};
use crate::supervise::exec::{Input, Output, converse};
use crate::wire::exec::{self as wire, Chunk, Ending};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// While the command takes no input, only a write shows that the caller has gone.
const PING_EVERY: Duration = Duration::from_secs(5);
const CALLER_CLOSES_WITHIN: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub(super) struct Parameters {
    task: String,
    /// A list in JSON.
    command: String,
    #[serde(default)]
    tty: bool,
}

pub(super) async fn open(
    agent: Agent,
    Path(alloc): Path<AllocId>,
    Query(Parameters { task, command, tty }): Query<Parameters>,
    upgrade: WebSocketUpgrade,
) -> Answer {
    let command: Vec<String> = serde_json::from_str(&command).map_err(Failure::bad_request)?;
    let state = agent.view();
    let allocation = state.allocations.get(&alloc).ok_or_else(|| Failure::not_found("alloc"))?;
    let found = allocation.tasks.get(&task).ok_or_else(|| Failure::not_found("task"))?;
    // A run that is being ended could miss a process that joins it now.
    let run = found.run().filter(|run| found.is_running() && run.state != RunState::Stopping);
    let run = run.ok_or_else(|| Refusal::Conflict(format!("task {task:?} is not running")))?;
    let key = RunKey { alloc, task, id: run.id.clone() };
    let streams = if tty { ExecStreams::Terminal } else { ExecStreams::Separate };
    let serve = move |socket| serve(agent.0, key, command, streams, socket);
    Ok(upgrade.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(serve))
}

async fn serve(
    handle: Handle,
    key: RunKey,
    command: Vec<String>,
    streams: ExecStreams,
    socket: WebSocket,
) {
    let (mut sink, mut messages) = socket.split();
    let exec = match exec::start(&handle.setup, &key, &command, streams) {
        Ok(exec) => exec,
        Err(error) => {
            // The reason may have 123 bytes.
            let why =
                format!("cannot run the command: {error}").replace(|c: char| !c.is_ascii(), "?");
            let reason = shorten(&why, 120).into_owned().into();
            let _ = sink
                .send(Message::Close(Some(CloseFrame { code: close_code::ERROR, reason })))
                .await;
            return;
        }
    };
    let (sender, mut inputs) = mpsc::channel(4);
    let inputs = stream::poll_fn(move |context| inputs.poll_recv(context));
    let run_ended = async move { _ = handle.until(|state| state.run(&key).is_none()).await };
    let mut outputs = converse(exec, inputs, run_ended);
    let receive = async {
        while let Some(Ok(message)) = messages.next().await {
            if let Ok(found) = serde_json::from_slice(&message.into_data()) {
                let _ = sender.send(input(found)).await;
            }
        }
    };
    let send = async {
        loop {
            let message = match timeout(PING_EVERY, outputs.recv()).await {
                Ok(Some(it)) => {
                    Message::text(serde_json::to_string(&output(it)).unwrap_or_default())
                }
                Ok(None) => break,
                Err(_) => Message::Ping(Vec::new().into()),
            };
            sink.send(message).await?;
        }
        let normal = CloseFrame { code: close_code::NORMAL, reason: "".into() };
        sink.send(Message::Close(Some(normal))).await?;
        // Closing first, with input unread, would reset the connection and could lose the last output.
        sleep(CALLER_CLOSES_WITHIN).await;
        Ok::<_, axum::Error>(())
    };
    tokio::select! {
        () = receive => {}
        _ = send => {}
    }
}

fn input(wire::Input { stdin, tty_size }: wire::Input) -> Input {
    let Chunk { data, close } = stdin.unwrap_or_default();
    Input { bytes: data, is_last: close, size: tty_size.map(|it| (it.height, it.width)) }
}

fn output(output: Output) -> wire::Output {
    let nothing = wire::Output::default();
    match output {
        Output::Stdout(bytes) => wire::Output { stdout: Some(Chunk::of(bytes)), ..nothing },
        Output::Stderr(bytes) => wire::Output { stderr: Some(Chunk::of(bytes)), ..nothing },
        Output::Exited(exit) => {
            let exit_code = match exit {
                Exit::Code(code) => code,
                Exit::Signal(signal) => 128 + signal,
                Exit::Unknown => -1,
            };
            wire::Output { exited: true, result: Some(Ending { exit_code }), ..nothing }
        }
    }
}
