//! Asking a process to stop, which on Windows is Ctrl-Break on its console.
//!
//! The event reaches every process on that console, even if aimed at a process group, when that
//! group does not exist. So it is sent only if all those processes may receive it. A helper process
//! sends it, because a process must give up its own console to attach to another.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::windows::io::AsHandle;
use std::time::Duration;

use windows_sys::Win32::System::Console::{
    AttachConsole, CTRL_BREAK_EVENT, CTRL_C_EVENT, FreeConsole, GenerateConsoleCtrlEvent,
    GetConsoleProcessList, SetConsoleCtrlHandler,
};

use super::pinned::Pinned;
use super::raw::check;
use super::spawn::{Spawn, own_program};
use crate::model::{Identity, Pid, Signal};
use crate::os::Exit;

const HELPER: &str = "--interrupt-console";
/// The time limit for the helper process, because a console host can hang.
const HELPER_TIMEOUT: Duration = Duration::from_secs(10);

/// Kills each of `targets` for SIGKILL, or else sends it a console event. Returns the failures:
/// `Unsupported` if a target has no console, or shares it with a process outside both lists.
pub(crate) fn ask_to_stop(
    targets: &[Identity],
    signal: Signal,
    allowed: &[Identity],
) -> Vec<(Pid, io::Error)> {
    if signal == Signal::Kill || targets.is_empty() {
        let kill = |target| Pinned::open(target)?.map_or(Ok(()), |it| it.signal(Signal::Kill));
        return targets
            .iter()
            .filter_map(|target| Some((target.pid, kill(target).err()?)))
            .collect();
    }
    let answer = run_helper(targets, allowed);
    let refusal = |target: &Identity| {
        let why = match &answer {
            Ok(skipped) if !skipped.contains(&target.pid) => return None,
            Ok(_) => "it has no console to itself".to_owned(),
            Err(error) => format!("its console cannot be reached: {error}"),
        };
        Some((target.pid, io::Error::new(io::ErrorKind::Unsupported, why)))
    };
    targets.iter().filter_map(refusal).collect()
}

pub(super) fn interrupt(target: &Pinned, allowed: Vec<Identity>) -> io::Result<()> {
    let refusal = ask_to_stop(&[target.identity()], Signal::Term, &allowed).pop();
    refusal.map_or(Ok(()), |(_, error)| Err(error))
}

/// The helper reads `targets` and `allowed`, one line each, and prints the PIDs that it skipped.
fn run_helper(targets: &[Identity], allowed: &[Identity]) -> io::Result<HashSet<Pid>> {
    let ((input, mut request), (answer, output)) = (io::pipe()?, io::pipe()?);
    let stdio = [Some(input.as_handle()), Some(output.as_handle()), None];
    let helper = Spawn { stdio, ..own_program(&[HELPER.as_ref()], &[])? }.start()?;
    drop((input, output));
    for list in [targets, allowed] {
        writeln!(request, "{}", list.iter().map(|it| format!("{it} ")).collect::<String>())?;
    }
    if !helper.wait(HELPER_TIMEOUT)? || helper.exit() != Exit::Code(0) {
        helper.signal(Signal::Kill)?;
        return Err(io::ErrorKind::TimedOut.into());
    }
    Ok(io::read_to_string(answer)?.lines().filter_map(|pid| pid.parse().ok()).collect())
}

/// If this process was started as the console helper, sends the events and exits.
pub fn run_if_helper() {
    if !std::env::args_os().skip(1).eq([HELPER]) {
        return;
    }
    let mut lines = io::stdin().lines().map_while(Result::ok);
    // Pin the processes, so that their PIDs cannot be reused.
    let mut pinned = || -> Vec<Pinned> {
        let line = lines.next().unwrap_or_default();
        line.split(' ').filter_map(|word| Pinned::open(&word.parse().ok()?).ok()?).collect()
    };
    let (targets, allowed) = (pinned(), pinned());
    let pid = |process: &Pinned| process.identity().pid.0;
    let allowed = targets.iter().chain(&allowed).map(pid).chain([std::process::id()]).collect();
    let (mut reached, mut skipped) = (HashSet::new(), String::new());
    // Copy stdout now, because attaching to a console replaces the standard handles.
    let answer = io::stdout().as_handle().try_clone_to_owned().map(File::from);
    for target in &targets {
        if !reached.contains(&pid(target)) {
            reached.extend(break_console(pid(target), &allowed).unwrap_or_default());
        }
        if !reached.contains(&pid(target)) && !target.has_exited().unwrap_or(false) {
            skipped += &format!("{}\n", pid(target));
        }
    }
    let told = answer.and_then(|mut answer| answer.write_all(skipped.as_bytes()));
    std::process::exit(told.is_err().into())
}

/// Sends the event to the target's console, and returns the processes that it reached.
fn break_console(target: u32, allowed: &HashSet<u32>) -> io::Result<Vec<u32>> {
    unsafe extern "system" fn ignore(_: u32) -> i32 {
        1
    }
    let mut attached = vec![0; allowed.len() + 1];
    // SAFETY: the list has the stated length, and the handler lasts as long as the program.
    unsafe {
        FreeConsole();
        check(AttachConsole(target))?;
        check(SetConsoleCtrlHandler(Some(ignore), 1))?;
        let count = GetConsoleProcessList(attached.as_mut_ptr(), attached.len() as u32) as usize;
        // If the buffer is too short it stays all zeros, and PID 0 is never in `allowed`.
        attached.truncate(count);
        if count == 0 || !attached.iter().all(|pid| allowed.contains(pid)) {
            return Ok(Vec::new());
        }
        // Ctrl-Break comes first, as in Nomad: a process in its own group ignores Ctrl-C.
        check(GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, 0))
            .or_else(|_| check(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0)))?;
    }
    Ok(attached)
}
