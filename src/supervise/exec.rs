//! Further commands inside a run: script checks, a template's script, and `alloc exec`.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::executor::{Entry, Record, RecordFile, RunFolder};
use crate::model::ContainmentKind;
use crate::os::{Containment, Exec, ExecStreams, Exit, Launch};

/// As under Nomad, a script's result holds only the end of its output.
const SCRIPT_OUTPUT: usize = 4096;
/// A command's background jobs may keep its outputs open. Once it has ended, this much silence
/// counts as their end.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Input {
    pub bytes: Vec<u8>,
    pub is_last: bool,
    /// The terminal's rows and columns.
    pub size: Option<(u16, u16)>,
}

/// No bytes mean that the stream has ended.
pub(crate) enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exited(Exit),
}

/// The command gets the task's user, folder and variables, and ends with the run at the latest.
pub(crate) fn start(
    folder: &RunFolder,
    containment: &Containment,
    launch: &Launch,
    command: &[String],
    streams: ExecStreams,
) -> io::Result<Exec> {
    let [program, args @ ..] = command else {
        return Err(io::Error::other("the command is empty"));
    };
    // Without a cgroup, the run's executor must be told to look beyond its own descendants.
    if containment.kind() != ContainmentKind::Cgroup && !Record::read(folder)?.has_exec {
        RecordFile::open(folder)?.append(&Entry::Exec)?;
    }
    launch.exec(containment, program, args, streams)
}

/// Runs a command without input. If `give_up` completes first, it is killed and its exit is unknown.
pub(crate) async fn script(exec: Exec, give_up: impl Future<Output = ()>) -> (Exit, Vec<u8>) {
    let Exec { mut process, stdout, stdin, .. } = exec;
    drop(stdin);
    let (ended, mut output, mut exit) = (watch::Sender::new(false), Vec::new(), Exit::Unknown);
    let mut stdout = Reader { reader: stdout, ended: ended.subscribe() };
    let read = async {
        while let Some(bytes) = stdout.next().await {
            output.extend(bytes);
            output.drain(..output.len().saturating_sub(SCRIPT_OUTPUT));
        }
    };
    let wait = async {
        exit = process.wait().await.unwrap_or(Exit::Unknown);
        ended.send_replace(true);
    };
    tokio::select! {
        _ = async { tokio::join!(read, wait) } => {}
        () = give_up => {}
    }
    (exit, output)
}

/// Runs a command for `alloc exec`. It is killed if the receiver is dropped, or its run ends.
pub(crate) fn converse(
    exec: Exec,
    inputs: impl Stream<Item = Input> + Send + 'static,
    run_ended: impl Future<Output = ()> + Send + 'static,
) -> mpsc::Receiver<Output> {
    let Exec { mut process, stdin, stdout, stderr } = exec;
    let (sender, outputs) = mpsc::channel(4);
    tokio::spawn(async move {
        let (ended, resize) = (watch::Sender::new(false), process.resizer());
        let reader = |reader| Reader { reader, ended: ended.subscribe() };
        let stdout = reader(stdout).send(&sender, Output::Stdout);
        let stderr = reader(stderr).send(&sender, Output::Stderr);
        let wait = async {
            // If the run ends first, dropping this kills the command.
            let command = async move { process.wait().await };
            let exit = tokio::select! {
                exit = command => exit.unwrap_or(Exit::Unknown),
                () = run_ended => Exit::Signal(9),
            };
            ended.send_replace(true);
            exit
        };
        tokio::select! {
            (exit, (), ()) = async { tokio::join!(wait, stdout, stderr) } => {
                let _ = sender.send(Output::Exited(exit)).await;
            }
            () = feed(inputs, stdin, resize) => {}
            () = sender.closed() => {}
        }
    });
    outputs
}

/// Passes on the caller's input. It never completes.
async fn feed(
    inputs: impl Stream<Item = Input>,
    stdin: Box<dyn AsyncWrite + Send + Unpin>,
    resize: impl Fn(u16, u16),
) {
    let (mut inputs, mut stdin) = (pin!(inputs), Some(stdin));
    while let Some(Input { bytes, is_last, size }) = inputs.next().await {
        size.into_iter().for_each(|(rows, columns)| resize(rows, columns));
        if let Some(writer) = &mut stdin
            && (writer.write_all(&bytes).await.is_err() || is_last)
        {
            stdin = None;
        }
    }
    drop(stdin);
    std::future::pending().await
}

struct Reader {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    /// Whether the command has ended.
    ended: watch::Receiver<bool>,
}

impl Reader {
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

    async fn send(mut self, sender: &mpsc::Sender<Output>, wrap: fn(Vec<u8>) -> Output) {
        while let Some(bytes) = self.next().await {
            let _ = sender.send(wrap(bytes)).await;
        }
        let _ = sender.send(wrap(Vec::new())).await;
    }
}
