//! The settings that a new process takes on before it runs a task's command.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Cgroup, Containment};
use crate::os::Launch;
use crate::os::linux::wait::block_only;

impl Launch {
    /// Returns a function that gives the calling process the task's cgroups, network, folder, tag,
    /// limits and user. It allocates nothing, and the process must have one thread.
    pub(super) fn inheritance(
        &self,
        containment: &Containment,
        own_cgroup: Option<&Cgroup>,
    ) -> io::Result<impl Fn() -> io::Result<()> + Send + Sync + use<>> {
        let cgroups = self.cgroups.iter().map(Cgroup::at).chain(own_cgroup.cloned());
        let entrances = cgroups.map(|it| checked(&it.entrance(), OFlags::WRONLY));
        let entrances = entrances.collect::<io::Result<Vec<_>>>()?;
        let network = self.network.as_ref().map(|it| checked(it, OFlags::RDONLY)).transpose()?;
        let directory = CString::new(self.directory.as_os_str().as_bytes())?;
        let (tag, open_files) = (containment.tagger(), self.open_files);
        let oom_score = self.oom_score_adj.unwrap_or(0).to_string();
        let switch_user = self.account.as_ref().map(|account| account.switch());
        Ok(move || {
            entrances
                .iter()
                .try_for_each(|it| rustix::io::write(open(it, OFlags::WRONLY)?, b"0").map(drop))?;
            if let Some(network) = &network {
                move_into_link_name_space(
                    open(network, OFlags::RDONLY)?.as_fd(),
                    Some(LinkNameSpaceType::Network),
                )?;
            }
            rustix::process::chdir(directory.as_c_str())?;
            tag();
            reset_signals();
            // The kernel refuses only if this would lower the score below the agent's own.
            let score = open(c"/proc/self/oom_score_adj", OFlags::WRONLY);
            let _ = score.and_then(|score| rustix::io::write(score, oom_score.as_bytes()));
            if open_files.is_some() {
                let limit = Rlimit { current: open_files, ..getrlimit(Resource::Nofile) };
                let _ = setrlimit(Resource::Nofile, limit);
            }
            switch_user.as_ref().map_or(Ok(()), |switch| switch())
        })
    }

    /// Returns a function that replaces the calling process with `program`, in the task's
    /// environment, or says why it cannot. It allocates nothing, and the process must have one thread.
    pub(super) fn replacement(
        &self,
        program: &OsStr,
        args: &[String],
    ) -> io::Result<impl Fn() -> io::Error + Send + Sync + use<>> {
        let program = CString::new(program.as_bytes())?;
        let arguments = args.iter().map(|it| CString::new(it.as_str()));
        let arguments = CStrings::new([Ok(program.clone())].into_iter().chain(arguments))?;
        let variables =
            self.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
        let variables = CStrings::new(variables)?;
        Ok(move || {
            unsafe extern "C" {
                static mut environ: *const *const c_char;
            }
            // SAFETY: both lists end in a null pointer, and no other thread of the child reads
            // `environ`. It is set so that `execvp` searches the task's own PATH.
            unsafe {
                environ = variables.as_ptr();
                libc::execvp(program.as_ptr(), arguments.as_ptr());
            }
            io::Error::last_os_error()
        })
    }
}

fn open(path: &CStr, access: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty())
}

/// Tries the file now, because the new process cannot say which one has failed.
fn checked(path: &Path, access: OFlags) -> io::Result<CString> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    let naming = |error| io::Error::other(format!("{}: {error}", path.display()));
    open(&name, access).map(|_| name).map_err(naming)
}

/// A list of strings in the form that `exec` takes.
struct CStrings {
    pointers: Vec<*const c_char>,
    _strings: Vec<CString>,
}

impl CStrings {
    fn new<E>(strings: impl Iterator<Item = Result<CString, E>>) -> Result<Self, E> {
        let strings: Vec<_> = strings.collect::<Result<_, _>>()?;
        let pointers = strings.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { pointers, _strings: strings })
    }

    fn as_ptr(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }
}

// SAFETY: the pointers lead into the strings, which it owns and never changes.
unsafe impl Send for CStrings {}
// SAFETY: as above.
unsafe impl Sync for CStrings {}

/// Signals that are ignored or blocked would stay so across `exec`.
fn reset_signals() {
    // SAFETY: all zeros is the default disposition, which runs no code.
    unsafe {
        // Not through libc, which leaves two signals of its own ignored and refuses to reset them.
        let (default, set_bytes) = ([0u64; 8], size_of::<u64>());
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, set_bytes);
        }
    }
    block_only([]);
}
