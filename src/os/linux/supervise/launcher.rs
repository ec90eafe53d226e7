//! The launcher, from which executors are forked.
//!
//! A process that loads this program spends over 300 KiB, and most of its start, on relocations. So
//! the agent loads it once more, as `<this program> launcher`, and each executor is a fork of that.
//! The launcher has one thread, holds no state, and ends with the agent. A new one can replace it.
//!
//! For each executor the agent passes the launcher one end of a new channel. On it the fork states
//! its identity, and is told its folder once the agent has pinned it. So a launch that fails has
//! started nothing. The channel is then the executor's standard error, until it has settled.

use std::ffi::{OsString, c_char};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio, exit};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::Duration;
use std::{env, slice, thread};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};

use super::detach::{SingleThreaded, close_inherited_on_exec, leave_session};
use crate::model::Signal;
use crate::os::{Pinned, own_identity};

/// Both have the same length, so that an executor can overwrite the launcher's argument.
const LAUNCHER: &str = "launcher";
const EXECUTOR: &[u8; LAUNCHER.len()] = b"executor";
/// The launcher's last argument is this many blanks: room for any folder.
const ROOM: usize = libc::PATH_MAX as usize;
/// A launcher that takes longer to answer is frozen.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// The agent does not wait longer than this for an executor to settle.
const SETTLE_WITHIN: Duration = Duration::from_millis(100);

/// Starts `<this program> executor <folder>` with only `variables` as its environment. They must be
/// the same in every call. Waits briefly for the executor to [`settle`], and returns it with its
/// standard error, which says why it failed if it exits before that.
pub(crate) fn spawn_executor(
    folder: &Path,
    variables: &[(&str, String)],
) -> io::Result<(Pinned, File)> {
    let launch = || Launcher::current(variables)?.launch(folder);
    // The first attempt fails if the launcher has died, and the second starts a new one.
    launch().or_else(|_| launch())
}

/// Tells the agent that this executor's start is over, and frees the memory that the start used.
pub(crate) fn settle() {
    let _ = rustix::stdio::dup2_stderr(rustix::stdio::stdout());
    super::return_memory();
}

struct Launcher {
    process: Pinned,
    socket: UnixStream,
}

static CURRENT: Mutex<Option<Arc<Launcher>>> = Mutex::new(None);

impl Launcher {
    fn current(variables: &[(&str, String)]) -> io::Result<Arc<Self>> {
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        match &*current {
            Some(launcher) => Ok(launcher.clone()),
            None => Ok(current.insert(Arc::new(Self::start(variables)?)).clone()),
        }
    }

    fn start(variables: &[(&str, String)]) -> io::Result<Self> {
        close_inherited_on_exec()?;
        let (socket, theirs) = UnixStream::pair()?;
        // The thread comes first, so that a shortage of PIDs leaves no zombie to hold one more.
        let (collector, children) = mpsc::channel::<Child>();
        thread::Builder::new().spawn(move || children.recv().map(|mut child| child.wait()))?;
        // The link still leads to this very program after an upgrade has replaced the file.
        let child = Command::new("/proc/self/exe")
            .arg0(env::args_os().next().unwrap_or_default())
            .args([LAUNCHER, &" ".repeat(ROOM)])
            .env_clear()
            .envs(variables.iter().cloned())
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let process = Pinned::open_own(child.id());
        let _ = collector.send(child);
        Ok(Self { process: process?, socket })
    }

    fn launch(self: Arc<Self>, folder: &Path) -> io::Result<(Pinned, File)> {
        let (mut channel, theirs) = UnixStream::pair()?;
        let answer = self.ask(&channel, theirs).inspect_err(|_| self.kill())?;
        let identity = answer.parse().map_err(|_| io::Error::other(answer))?;
        let executor = Pinned::open(&identity)?.ok_or(io::ErrorKind::BrokenPipe)?;
        channel.set_read_timeout(Some(SETTLE_WITHIN))?;
        channel.write_all(folder.as_os_str().as_bytes())?;
        let _ = channel.shutdown(Shutdown::Write);
        let _ = recv(&channel, &mut [0], RecvFlags::PEEK);
        // The agent reads it in an async task, and a child of a dead executor may still hold it open.
        channel.set_nonblocking(true)?;
        Ok((executor, OwnedFd::from(channel).into()))
    }

    /// Returns the identity of a new fork, or why there is none.
    fn ask(&self, channel: &UnixStream, theirs: UnixStream) -> io::Result<String> {
        channel.set_read_timeout(Some(ANSWER_WITHIN))?;
        send_channel(&self.socket, theirs)?;
        let answer = BufReader::new(channel).lines().next().and_then(Result::ok);
        answer.ok_or_else(|| io::Error::other("the launcher does not answer"))
    }

    fn kill(self: &Arc<Self>) {
        let _ = self.process.signal(Signal::Kill);
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        current.take_if(|current| Arc::ptr_eq(current, self));
    }
}

/// Serves the agent, if this process is its launcher. Each fork returns from here, with the
/// arguments of an executor.
pub(crate) fn run_if_launcher() {
    let arguments: Vec<OsString> = env::args_os().collect();
    if !matches!(&arguments[..], [_, word, room] if word == LAUNCHER && room.len() == ROOM) {
        return;
    }
    let _ = leave_session();
    // SAFETY: the disposition runs no code. It has the kernel collect executors that end.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    let _ = SingleThreaded::check().map(|proof| set_arguments(proof, LAUNCHER.as_bytes(), b""));
    // This caches the boot id for every fork.
    let _ = own_identity();
    while let Some(mut channel) = receive_channel() {
        match SingleThreaded::check().and_then(SingleThreaded::fork) {
            Ok(Some(_)) => {}
            Ok(None) => match introduce(&mut channel) {
                Ok(()) => return,
                Err(error) => {
                    let _ = writeln!(channel, "{error}");
                    exit(1)
                }
            },
            Err(error) => _ = writeln!(channel, "cannot fork: {error}"),
        }
    }
    exit(0)
}

/// Tells the agent who this fork is, and takes the folder that it answers with as an argument.
fn introduce(channel: &mut UnixStream) -> io::Result<()> {
    // Standard output is `/dev/null`.
    rustix::stdio::dup2_stdin(rustix::stdio::stdout())?;
    rustix::stdio::dup2_stderr(&channel)?;
    channel.write_all(format!("{}\n", own_identity()?).as_bytes())?;
    let mut folder = Vec::new();
    if channel.read_to_end(&mut folder)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    set_arguments(SingleThreaded::check()?, EXECUTOR, &folder);
    Ok(())
}

/// Replaces the launcher's two arguments, both for this process and in `/proc`.
fn set_arguments(_: SingleThreaded, word: &[u8], argument: &[u8]) {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: the kernel lays out the arguments one after another, each with a terminator, and
    // `run_if_launcher` has checked their lengths. No other thread can be reading them.
    let title = unsafe {
        let start = program_invocation_name.add(libc::strlen(program_invocation_name) + 1);
        slice::from_raw_parts_mut(start.cast::<u8>(), LAUNCHER.len() + 1 + ROOM)
    };
    let new = word.iter().chain(&[0]).chain(argument).chain(std::iter::repeat(&0));
    // A page that is not written to stays shared.
    title.iter_mut().zip(new).filter(|(old, new)| old != new).for_each(|(old, new)| *old = *new);
}

fn send_channel(socket: &UnixStream, channel: UnixStream) -> io::Result<()> {
    let descriptors = [channel.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// `None`: the agent is gone.
fn receive_channel() -> Option<UnixStream> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (socket, flags) = (rustix::stdio::stdin(), RecvFlags::CMSG_CLOEXEC);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next().map(Into::into),
        _ => None,
    }
}
