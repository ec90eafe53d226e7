use std::io::{self, IsTerminal, Read, Write};
use std::thread;
use std::time::Duration;

use crossterm::terminal;
use opsctl::os::{Interruption, Interruptions};
use opsctl::remedy::{Action, AllocationExec, ExecResult};
use opsctl::wire::exec::{Chunk, Input, Output, TerminalSize};
use serde_json::json;
use tokio::sync::mpsc;

use crate::commands::action::{Attempt, unsurveyed};
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Failure};

/// Run a command inside a task, with its user, folder and variables
///
/// It exits as the command did, and passes its output on as it is. Whatever the command leaves
/// running belongs to the task, and ends with it.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The start of its id, or its name on this node: JOB, JOB.GROUP or JOB.GROUP[INDEX]
    #[arg(value_name = "ALLOC")]
    allocation: String,

    /// The task, if the allocation has several
    #[arg(long)]
    task: Option<String>,

    /// Give the command a terminal [default: if input and output are one]
    #[arg(long, short = 't')]
    tty: bool,

    /// Give the command no terminal
    #[arg(long, short = 'T', conflicts_with = "tty")]
    no_tty: bool,

    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let (session, console) = (context.session().await?, context.console);
    let target = super::target(&session, &args.allocation, None).await?;
    let task = target.allocation.choose_task(args.task.as_deref()).map_err(Failure::bad_input)?;
    let (id, task) = (target.allocation.id.clone(), task.name.clone());
    let is_interactive = io::stdin().is_terminal() && io::stdout().is_terminal() && !console.json;
    let exec = AllocationExec {
        target,
        task: task.clone(),
        command: args.command,
        has_terminal: args.tty || is_interactive && !args.no_tty,
        listen,
        show: (!console.json).then_some(show),
    };
    let plan = Action::Exec(exec).plan(&unsurveyed(&session))?;
    let mut attempt = Attempt::default();
    let result = attempt.run_quietly(plan, &session, context).await;
    let _ = terminal::disable_raw_mode();

    let ExecResult { exit_code, stdout, stderr } = attempt.outcome.unwrap_or_default().details.exec;
    let [stdout, stderr] = [&stdout, &stderr].map(|it| String::from_utf8_lossy(it));
    let body = json!({"alloc_id": id, "task": task, "exit_code": exit_code, "stdout": stdout, "stderr": stderr});
    let exit = console.conclude(Document::about(Some(&session), body), result)?;
    exit_code.map_or(Ok(exit), |code| std::process::exit(code))
}

fn listen(has_terminal: bool) -> mpsc::Receiver<Input> {
    let (sender, inputs) = mpsc::channel(4);
    if has_terminal && io::stdin().is_terminal() {
        if let Ok(interruptions) = Interruptions::listen() {
            tokio::spawn(leave_when_asked(interruptions));
        }
        // Every key then goes to the command, Ctrl-C too.
        let _ = terminal::enable_raw_mode();
        let _ = sender.try_send(Input { tty_size: size(), stdin: None });
        tokio::spawn(follow_size(sender.clone()));
    }
    let keys = sender.clone();
    let read = move || {
        let mut bytes = [0; 16 * 1024];
        while let Ok(length @ 1..) = io::stdin().read(&mut bytes)
            && keys.blocking_send(typed(bytes[..length].to_vec())).is_ok()
        {}
        // A terminal has no end, but a key that stands for one.
        let _ = keys.blocking_send(typed(if has_terminal { vec![CTRL_D] } else { Vec::new() }));
    };
    // A host that has no thread to spare can still run a command that needs no input.
    if thread::Builder::new().spawn(read).is_err() {
        let _ = sender.try_send(typed(Vec::new()));
    }
    inputs
}

/// Death by a signal would leave the terminal in raw mode.
async fn leave_when_asked(mut interruptions: Interruptions) {
    loop {
        match interruptions.next().await {
            Interruption::Leave => break,
            Interruption::Suspend => opsctl::os::suspend(),
            Interruption::Resumed => {}
        }
    }
    let _ = terminal::disable_raw_mode();
    std::process::exit(INTERRUPTED);
}

/// What a shell reports for SIGTERM. It stands for the other signals too.
const INTERRUPTED: i32 = 128 + 15;
const CTRL_D: u8 = 4;

fn typed(bytes: Vec<u8>) -> Input {
    Input { stdin: Some(Chunk::of(bytes)), tty_size: None }
}

fn size() -> Option<TerminalSize> {
    terminal::size().ok().map(|(width, height)| TerminalSize { height, width })
}

async fn follow_size(sender: mpsc::Sender<Input>) {
    let mut known = size();
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if std::mem::replace(&mut known, size()) != known {
            let _ = sender.send(Input { tty_size: known, stdin: None }).await;
        }
    }
}

fn show(output: &Output) -> io::Result<()> {
    output.stdout.iter().try_for_each(|it| io::stdout().write_all(&it.data))?;
    io::stdout().flush()?;
    output.stderr.iter().try_for_each(|it| io::stderr().write_all(&it.data))
}
