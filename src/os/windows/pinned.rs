//! A handle on one process. While it is open, no other process gets that PID.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::sync::Once;
use std::time::Duration;

use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, FILETIME, HANDLE, STILL_ACTIVE};
use windows_sys::Win32::System::Threading::{
    GetExitCodeProcess, GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess,
};

use super::event::Event;
use super::host::EVERY_BOOT;
use super::raw::{self, check, is_error, own, wait_for_any};
use super::{console, security};
use crate::model::{Identity, Pid, Signal};
use crate::os::{Exit, trees};

/// The exit code of a killed process. It is what a Linux shell shows after SIGKILL.
pub(super) const KILLED: u32 = 137;

/// A handle, and the identity of the process behind it.
#[derive(Debug)]
pub struct Pinned {
    identity: Identity,
    handle: OwnedHandle,
    /// Whether the process was already exiting when it was pinned.
    was_exiting: bool,
}

impl Pinned {
    /// Pins exactly this process. `None`: it is gone, even if another process now has its PID.
    pub fn open(identity: &Identity) -> io::Result<Option<Self>> {
        match Self::open_pid(identity.pid) {
            Ok(pinned) => Ok(pinned.filter(|pinned| pinned.identity.is(identity))),
            // The error may be about another process that has reused the PID.
            Err(_) if !super::table::lists(identity)? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Pins whichever process has this PID now, even one that has ended. Denied access is an error,
    /// because it does not show that the process is gone.
    pub fn open_pid(pid: Pid) -> io::Result<Option<Self>> {
        // PIDs are multiples of four. Windows would round any other number down.
        if !pid.0.is_multiple_of(4) {
            return Ok(None);
        }
        match open_process(pid, PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE) {
            Ok(handle) => Self::from_handle(pid, handle).map(Some),
            Err(error) if is_error(&error, ERROR_INVALID_PARAMETER) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn from_handle(pid: Pid, handle: OwnedHandle) -> io::Result<Self> {
        let started = raw::ticks(raw::span(times(&handle)?[0]));
        let identity = Identity { boot: EVERY_BOOT, pid, started, inode: None };
        let was_exiting = exit_code(&handle)? != STILL_ACTIVE.cast_unsigned();
        Ok(Self { identity, handle, was_exiting })
    }

    /// Pins a process that the caller has created, and so has watched from its start.
    pub(super) fn of_child(pid: Pid, handle: OwnedHandle) -> io::Result<Self> {
        Ok(Self { was_exiting: false, ..Self::from_handle(pid, handle)? })
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { handle: self.handle.try_clone()?, ..*self })
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// Does the nearest equivalent of the signal. It is no error if the process has ended.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match signal {
            Signal::Kill => self.kill(),
            Signal::Int | Signal::Term => console::interrupt(self, trees(&[self.identity])?),
            Signal::Urg => Event::wake(&self.identity),
            _ => {
                Err(io::Error::new(io::ErrorKind::Unsupported, format!("Windows has no {signal}")))
            }
        }
    }

    fn kill(&self) -> io::Result<()> {
        let killed = self.with_rights(PROCESS_TERMINATE).and_then(|handle| {
            // SAFETY: the handle is open.
            check(unsafe { TerminateProcess(handle.as_raw_handle(), KILLED) })
        });
        // The call fails for a process that is already exiting.
        killed.or_else(|error| if self.is_ending()? { Ok(()) } else { Err(error) })
    }

    fn is_ending(&self) -> io::Result<bool> {
        Ok(exit_code(&self.handle)? != STILL_ACTIVE.cast_unsigned() || self.has_exited()?)
    }

    /// Blocks until it has ended (`true`) or the time is up (`false`).
    pub(in crate::os) fn wait(&self, timeout: Duration) -> io::Result<bool> {
        Ok(wait_for_any(&[self.raw()], Some(timeout))?.is_some())
    }

    /// How the process ended. Call this only after it has ended.
    pub(super) fn exit(&self) -> Exit {
        match exit_code(&self.handle) {
            // Closing a job also kills with code 0, so 0 is success only if the exit was watched.
            Ok(0) if self.was_exiting => Exit::Unknown,
            Ok(code) => Exit::Code(code.cast_signed()),
            Err(_) => Exit::Unknown,
        }
    }

    pub(super) fn cpu_ms(&self) -> io::Result<u64> {
        let [.., kernel, user] = times(&self.handle)?;
        Ok((raw::span(kernel) + raw::span(user)) / 10_000)
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.handle.as_raw_handle()
    }

    /// Opens another handle to this process. The first handle keeps the PID from being reused.
    pub(super) fn with_rights(&self, rights: u32) -> io::Result<OwnedHandle> {
        open_process(self.identity.pid, rights)
    }
}

fn open_process(pid: Pid, rights: u32) -> io::Result<OwnedHandle> {
    static DEBUGGING: Once = Once::new();
    DEBUGGING.call_once(|| drop(security::enable_debugging()));
    // SAFETY: the call takes no pointer, and gives a new handle.
    unsafe { own(OpenProcess(rights, 0, pid.0)) }
}

/// Creation, exit, kernel and user time.
fn times(process: &OwnedHandle) -> io::Result<[FILETIME; 4]> {
    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: the handle is open, and the call fills in the four times.
    check(unsafe { GetProcessTimes(process.as_raw_handle(), created, exited, kernel, user) })?;
    Ok(times)
}

fn exit_code(process: &OwnedHandle) -> io::Result<u32> {
    let mut code = 0;
    // SAFETY: the handle is open, and the call fills in the code.
    check(unsafe { GetExitCodeProcess(process.as_raw_handle(), &mut code) }).map(|()| code)
}

/// Whether this system has the signal, or something that means the same.
pub(crate) fn can_send(signal: Signal) -> bool {
    matches!(signal, Signal::Int | Signal::Term | Signal::Kill)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;
    use crate::model::Ticks;

    #[test]
    fn only_the_very_process_can_be_pinned_and_ended() {
        // `cmd` ends with this test, whatever happens, because its input closes.
        let mut command = Command::new("cmd");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let identity = Pinned::open_pid(Pid(child.id())).unwrap().unwrap().identity();

        let earlier = Identity { started: Ticks(identity.started.0 - 1), ..identity };
        assert!(Pinned::open(&earlier).unwrap().is_none());
        assert!(Pinned::open_pid(Pid(child.id() + 1)).unwrap().is_none());

        let pinned = Pinned::open(&identity).unwrap().unwrap();
        assert!(!pinned.has_exited().unwrap());
        pinned.signal(Signal::Kill).unwrap();
        child.wait().unwrap();
        assert_eq!((pinned.has_exited().unwrap(), pinned.exit()), (true, Exit::Code(137)));
        pinned.signal(Signal::Kill).unwrap();
    }

    #[test]
    fn a_pid_that_nobody_has_is_gone_and_no_error() {
        assert!(Pinned::open_pid(Pid(0x7fff_fff0)).unwrap().is_none());
    }

    #[test]
    fn a_success_that_nobody_saw_is_unknown() {
        let mut child = Command::new("cmd").args(["/c", "exit"]).spawn().unwrap();
        assert!(child.wait().unwrap().success());
        assert_eq!(Pinned::open_pid(Pid(child.id())).unwrap().unwrap().exit(), Exit::Unknown);
    }
}
