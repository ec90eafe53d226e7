//! Commands inside a task: script checks, a template's script, and `alloc exec`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};

use super::grpc::failure;
use super::proto::{
    Chunk, ExecInput, ExecOutput, ExecSetup, ExitStatus, ScriptResult, TerminalSize,
};
use super::run::Run;
use crate::os::{Exec, ExecStreams, Exit};

/// As under Nomad, a script's result holds only the end of its output.
const SCRIPT_OUTPUT: usize = 4096;
/// A command's background jobs may keep its outputs open. Once it has ended, this much silence
/// counts as their end.
const LINGER: Duration = Duration::from_millis(100);

type Reader = Box<dyn AsyncRead + Send + Unpin>;

fn start(run: &Run, command: &[String], streams: ExecStreams) -> Result<Exec, Status> {
    let [program, args @ ..] = command else { return Err(failure("the command is empty")) };
    if run.has_ended() {
        return Err(failure("the task has ended"));
    }
    let mut launch = run.spec.launch.clone();
    // The spec of a run that was found does not name its user, which must not make this root's.
    if let (None, Some(user)) = (&launch.account, &run.origin.user) {
        launch.account = super::launch::find_account(user).map_err(failure)?;
    }
    let exec =
        run.note_exec().and_then(|()| launch.exec(&run.spec.containment, program, args, streams));
    exec.map_err(|error| failure(format!("cannot run {program}: {error}")))
}

/// Runs a command without input. One that outlasts `limit` or its task is killed, and has the code -1.
pub(super) async fn script(
    run: &Run,
    command: &[String],
    limit: Duration,
) -> Result<ScriptResult, Status> {
    let Exec { mut process, stdout, .. } = start(run, command, ExecStreams::Merged)?;
    let (ended, mut output) = (watch::Sender::new(false), Vec::new());
    let mut stdout = Output { reader: stdout, ended: ended.subscribe() };
    let read = async {
        while let Some(bytes) = stdout.next().await {
            output.extend(bytes);
            output.drain(..output.len().saturating_sub(SCRIPT_OUTPUT));
        }
    };
    let mut code = -1;
    let wait = async {
        if let Ok(Exit::Code(own)) = process.wait().await {
            code = own;
        }
        ended.send_replace(true);
    };
    tokio::select! {
        _ = timeout(limit, async { tokio::join!(read, wait) }) => {}
        () = run.ended() => {}
    }
    Ok(ScriptResult { output, status: Some(ExitStatus { code, ..ExitStatus::default() }) })
}

/// Runs a command for `alloc exec`. It is killed if its caller goes away, or its task ends.
pub(super) fn converse(
    run: Arc<Run>,
    setup: &ExecSetup,
    inputs: Streaming<ExecInput>,
) -> Result<impl Stream<Item = ExecOutput> + use<>, Status> {
    let streams = if setup.has_terminal { ExecStreams::Terminal } else { ExecStreams::Separate };
    let Exec { mut process, stdin, stdout, stderr } = start(&run, &setup.command, streams)?;
    let (sender, mut outputs) = mpsc::channel(4);
    tokio::spawn(async move {
        let (ended, resize) = (watch::Sender::new(false), process.resizer());
        let output = |reader| Output { reader, ended: ended.subscribe() };
        let stdout = output(stdout)
            .send(&sender, |it| ExecOutput { stdout: Some(it), ..Default::default() });
        let stderr = output(stderr)
            .send(&sender, |it| ExecOutput { stderr: Some(it), ..Default::default() });
        let wait = async {
            // If the task ends first, dropping this kills the command.
            let command = async move { process.wait().await };
            let exit = tokio::select! {
                exit = command => exit.unwrap_or(Exit::Unknown),
                () = run.ended() => Exit::Signal(9),
            };
            ended.send_replace(true);
            exit
        };
        tokio::select! {
            (exit, (), ()) = async { tokio::join!(wait, stdout, stderr) } => {
                let status = Some(ExitStatus::of(exit));
                let _ = sender.send(ExecOutput { has_exited: true, status, ..Default::default() }).await;
            }
            () = feed(inputs, stdin, resize) => {}
            () = sender.closed() => {}
        }
    });
    Ok(stream::poll_fn(move |context| outputs.poll_recv(context)))
}

/// Passes on the caller's input. It never completes.
async fn feed(
    mut inputs: Streaming<ExecInput>,
    stdin: Box<dyn AsyncWrite + Send + Unpin>,
    resize: impl Fn(u16, u16),
) {
    let mut stdin = Some(stdin);
    while let Ok(Some(input)) = inputs.message().await {
        if let Some(TerminalSize { rows, columns }) = input.size {
            resize(rows.try_into().unwrap_or(0), columns.try_into().unwrap_or(0));
        }
        if let (Some(writer), Some(chunk)) = (&mut stdin, input.stdin)
            && (writer.write_all(&chunk.bytes).await.is_err() || chunk.is_last)
        {
            stdin = None;
        }
    }
    drop(stdin);
    std::future::pending().await
}

struct Output {
    reader: Reader,
    /// Whether the command has ended.
    ended: watch::Receiver<bool>,
}

impl Output {
    /// `None`: there is no more. A terminal says that with an error.
    async fn next(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(16 * 1024);
        let silence = async {
            let _ = self.ended.wait_for(|has_ended| *has_ended).await;
            sleep(LINGER).await;
        };
        tokio::select! {
            biased;
            read = self.reader.read_buf(&mut bytes) => read.is_ok_and(|count| count > 0).then_some(bytes),
            () = silence => None,
        }
    }

    async fn send(mut self, sender: &mpsc::Sender<ExecOutput>, wrap: fn(Chunk) -> ExecOutput) {
        while let Some(bytes) = self.next().await {
            let _ = sender.send(wrap(Chunk { bytes, is_last: false })).await;
        }
        let _ = sender.send(wrap(Chunk { bytes: Vec::new(), is_last: true })).await;
    }
}
