//! The plugin protocol's side of script checks, a template's script, and `alloc exec`.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::grpc::failure;
use super::proto::{Chunk, ExecInput, ExecOutput, ExecSetup, ExitStatus, ScriptResult};
use super::run::Run;
use crate::os::{Exec, ExecStreams, Exit};
use crate::supervise::exec::{self, Input, Output};

fn start(run: &Run, command: &[String], streams: ExecStreams) -> Result<Exec, Status> {
    if run.has_ended() {
        return Err(failure("the task has ended"));
    }
    let mut launch = run.spec.launch.clone();
    // The spec of a run that was found does not name its user, which must not make this root's.
    if let (None, Some(user)) = (&launch.account, &run.origin.user) {
        launch.account = super::launch::find_account(user).map_err(failure)?;
    }
    let exec = exec::start(&run.folder, &run.spec.containment, &launch, command, streams);
    exec.map_err(|error| failure(format!("cannot run the command: {error}")))
}

/// A command that outlasts `limit` or its task is killed, and has the code -1.
pub(super) async fn script(
    run: &Run,
    command: &[String],
    limit: Duration,
) -> Result<ScriptResult, Status> {
    let give_up = async { _ = timeout(limit, run.ended()).await };
    let (exit, output) = exec::script(start(run, command, ExecStreams::Merged)?, give_up).await;
    let code = if let Exit::Code(code) = exit { code } else { -1 };
    Ok(ScriptResult { output, status: Some(ExitStatus { code, ..ExitStatus::default() }) })
}

pub(super) fn converse(
    run: Arc<Run>,
    setup: &ExecSetup,
    inputs: Streaming<ExecInput>,
) -> Result<impl Stream<Item = ExecOutput> + use<>, Status> {
    let streams = if setup.has_terminal { ExecStreams::Terminal } else { ExecStreams::Separate };
    let exec = start(&run, &setup.command, streams)?;
    let inputs = inputs.take_while(|it| ready(it.is_ok())).map(|it| input(it.unwrap_or_default()));
    let mut outputs = exec::converse(exec, inputs, async move { run.ended().await });
    Ok(stream::poll_fn(move |context| outputs.poll_recv(context)).map(output))
}

fn input(ExecInput { size, stdin, .. }: ExecInput) -> Input {
    let Chunk { bytes, is_last } = stdin.unwrap_or_default();
    let cells = |count: i32| count.try_into().unwrap_or(0);
    Input { bytes, is_last, size: size.map(|it| (cells(it.rows), cells(it.columns))) }
}

fn output(output: Output) -> ExecOutput {
    let chunk = |bytes: Vec<u8>| Some(Chunk { is_last: bytes.is_empty(), bytes });
    match output {
        Output::Stdout(bytes) => ExecOutput { stdout: chunk(bytes), ..ExecOutput::default() },
        Output::Stderr(bytes) => ExecOutput { stderr: chunk(bytes), ..ExecOutput::default() },
        Output::Exited(exit) => {
            let status = Some(ExitStatus::of(exit));
            ExecOutput { has_exited: true, status, ..ExecOutput::default() }
        }
    }
}
