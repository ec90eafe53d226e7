//! The settings that a new process takes on before it runs a task's command.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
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
        let naming = |path: &Path| {
            let path = path.display().to_string();
            move |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"))
        };
        let cgroups = self.cgroups.iter().map(Cgroup::at).chain(own_cgroup.cloned());
        let entrances = cgroups.map(|it| it.entrance().map_err(naming(it.path())));
        let entrances = entrances.collect::<io::Result<Vec<_>>>()?;
        let network = self.network.as_ref().map(|it| File::open(it).map_err(naming(it)));
        let network = network.transpose()?;
        let directory = CString::new(self.directory.as_os_str().as_bytes())?;
        let (tag, open_files) = (containment.tagger(), self.open_files);
        let oom_score = self.oom_score_adj.unwrap_or(0).to_string();
        let switch_user = self.account.as_ref().map(|account| account.switch());
        Ok(move || {
            entrances.iter().try_for_each(|it| rustix::io::write(it, b"0").map(drop))?;
            if let Some(network) = &network {
                move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            }
            rustix::process::chdir(directory.as_c_str())?;
            tag();
            reset_signals();
            // The kernel refuses only if this would lower the score below the agent's own.
            let score = rustix::fs::open(
                c"/proc/self/oom_score_adj",
                OFlags::WRONLY | OFlags::CLOEXEC,
                Mode::empty(),
            );
            let _ = score.and_then(|score| rustix::io::write(score, oom_score.as_bytes()));
            if open_files.is_some() {
                let limit = Rlimit { current: open_files, ..getrlimit(Resource::Nofile) };
                let _ = setrlimit(Resource::Nofile, limit);
            }
            switch_user.as_ref().map_or(Ok(()), |switch| switch())
        })
    }
}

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
