//! Asking a process to stop, which on Windows is Ctrl-Break on its console.
//!
//! The event reaches every process on that console, and one that is aimed at a process group does
//! the same if the group does not exist. So it is sent only if all of them may have it. A helper
//! sends it, because a process must give up its own console to attach to another.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::windows::io::AsHandle;
use std::time::Duration;

use windows_sys::Win32::System::Console::{
    AttachConsole, CTRL_BREAK_EVENT, CTRL_C_EVENT, FreeConsole, GenerateConsoleCtrlEvent,
    GetConsoleProcessList, SetConsoleCtrlHandler,
};

use super::pinned::{Pinned, wait_for_exits};
use super::raw::check;
use super::spawn::{Spawn, own_program};
use crate::model::{Identity, Pid, Signal};

const HELPER: &str = "--interrupt-console";
/// A console's host can hang.
const PATIENCE: Duration = Duration::from_secs(10);

/// Asks each of `targets` to stop, with SIGKILL or else by its console, unless a process that is
/// neither a target nor of the `company` shares that. Gives the refusals.
pub fn ask_to_stop(
    targets: &[Identity],
    signal: Signal,
    company: impl FnOnce() -> Vec<Identity>,
) -> Vec<(Pid, io::Error)> {
    let refusal = |target: &Identity, result: io::Result<()>| Some((target.pid, result.err()?));
    let Some(first) = targets.first() else { return Vec::new() };
    if signal != Signal::Kill {
        return refusal(first, run_helper(targets, &company())).into_iter().collect();
    }
    let kill = |target| Pinned::open(target)?.map_or(Ok(()), |it| it.signal(Signal::Kill));
    targets.iter().filter_map(|target| refusal(target, kill(target))).collect()
}

pub(super) fn interrupt(target: &Pinned, company: &[Identity]) -> io::Result<()> {
    run_helper(&[target.identity()], company)
}

/// The helper reads two lines: the targets, and the company.
fn run_helper(targets: &[Identity], company: &[Identity]) -> io::Result<()> {
    let (input, mut orders) = io::pipe()?;
    let stdio = [Some(input.as_handle()), None, None];
    let helper = Spawn { stdio, ..own_program(&[HELPER.as_ref()], &[])? }.start()?;
    drop(input);
    for list in [targets, company] {
        writeln!(orders, "{}", list.iter().map(|it| format!("{it} ")).collect::<String>())?;
    }
    match wait_for_exits([&helper], PATIENCE)? {
        true => Ok(()),
        false => helper.signal(Signal::Kill),
    }
}

/// Does the work, and exits, if the back end itself has started this process.
pub fn run_if_helper() {
    if !std::env::args_os().skip(1).eq([HELPER]) {
        return;
    }
    let mut lines = io::stdin().lines().map_while(Result::ok);
    // Pinned, so that the PIDs stay theirs.
    let mut pinned = || -> Vec<Pinned> {
        let line = lines.next().unwrap_or_default();
        line.split(' ').filter_map(|word| Pinned::open(&word.parse().ok()?).ok()?).collect()
    };
    let (targets, company) = (pinned(), pinned());
    let pid = |process: &Pinned| process.identity().pid.0;
    let allowed = targets.iter().chain(&company).map(pid).chain([std::process::id()]).collect();
    let mut reached = HashSet::new();
    for target in targets.iter().map(pid) {
        if !reached.contains(&target) {
            reached.extend(break_console(target, &allowed).unwrap_or_default());
        }
    }
    std::process::exit(0)
}

/// Gives the processes on the console of `target`, whether or not they could be asked.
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
        // A list that is too short stays all zeros, and nobody is allowed to be PID 0.
        attached.truncate(count);
        let is_safe = count > 0 && attached.iter().all(|pid| allowed.contains(pid));
        // Break first, as Nomad sends: a process in a group of its own ignores Ctrl-C.
        if is_safe && GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, 0) == 0 {
            GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0);
        }
    }
    Ok(attached)
}
