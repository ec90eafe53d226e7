//! Finds who listens at an address. The agent's process is identified by the port or pipe that it
//! owns, and not by its name.
//!
//! On Windows a socket path stands for a named pipe, whose name is derived from that path.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use windows_sys::Win32::Storage::FileSystem::SECURITY_IDENTIFICATION;
use windows_sys::Win32::System::Pipes::GetNamedPipeServerProcessId;

use super::raw::check;
use super::sockets::sockets;
use crate::model::{Pid, Process, Protocol, UserId, digest};
use crate::os::{current_user, file_owner, net, process, real_path};

/// A listening socket or pipe on this host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Listener {
    /// The user who created it.
    pub user: UserId,
    owner: Pid,
}

impl Listener {
    fn of(owner: Pid) -> Self {
        Self { user: process(owner).ok().flatten().map_or(UserId::UNKNOWN, |it| it.user), owner }
    }

    pub(crate) fn is_held_by(&self, process: &Process) -> bool {
        self.owner == process.pid()
    }
}

/// The socket that a connection to `address` would reach, if it is on this host.
pub(crate) fn tcp_listener(address: SocketAddr) -> io::Result<Option<Listener>> {
    let all = sockets()?.into_iter();
    let listening = all.filter(|it| it.listening && it.port.protocol == Protocol::Tcp);
    Ok(net::reached(address, listening.map(|it| (it.port.address, it.owner))).map(Listener::of))
}

/// The listener of the pipe that `path` stands for. Connects to it, and sends nothing.
pub(crate) fn socket_listener(path: &Path) -> io::Result<Listener> {
    // The server may identify this client, but not impersonate it.
    let mut options = File::options();
    options.read(true).write(true).security_qos_flags(SECURITY_IDENTIFICATION);
    let (pipe, mut server) = (options.open(pipe_of(path)?)?, 0);
    // SAFETY: the handle is open, and the call fills in `server`.
    check(unsafe { GetNamedPipeServerProcessId(pipe.as_raw_handle(), &mut server) })?;
    Ok(Listener::of(Pid(server)))
}

/// The pipe's name. Every spelling of `socket` gives the same, even before its folders exist.
pub(super) fn pipe_of(socket: &Path) -> io::Result<PathBuf> {
    let socket = std::path::absolute(socket)?;
    let resolve = |top| Some(real_path(top).ok()?.join(socket.strip_prefix(top).ok()?));
    let real = socket.ancestors().skip(1).find_map(resolve).unwrap_or_else(|| socket.clone());
    let name = real.to_string_lossy().to_uppercase();
    Ok(format!(r"\\.\pipe\opsctl-{}{}", digest(&name), digest(&format!("pipe {name}"))).into())
}

/// How a client connects to a local socket.
pub(crate) struct SocketRoute {
    pipe: PathBuf,
}

impl SocketRoute {
    /// Checks the pipe's owner, because anybody can take its name while the agent is down.
    pub(crate) fn to(socket: &Path) -> io::Result<Self> {
        let folders_owner = socket.parent().and_then(|folder| file_owner(folder).ok());
        let trusted = [Some(UserId::ROOT), Some(current_user()), folders_owner];
        match socket_listener(socket) {
            Ok(listener) if !trusted.contains(&Some(listener.user)) => {
                let pid = listener.owner;
                Err(io::Error::other(format!("pid {pid}, of another user, has taken its pipe")))
            }
            _ => Ok(Self { pipe: pipe_of(socket)? }),
        }
    }

    /// Makes `client` connect by this route. The route must outlive the client.
    pub(crate) fn lead(&self, client: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
        // An idle connection would keep the pipe open after the agent has died.
        client.windows_named_pipe(self.pipe.clone()).pool_max_idle_per_host(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_path_leads_to_one_pipe() {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join(r"My Data\agent.sock");
        let before = pipe_of(&socket).unwrap();
        std::fs::create_dir(socket.parent().unwrap()).unwrap();
        let respelt =
            socket.to_str().unwrap().replace('\\', "/").replace("My Data", "x/../my data");
        assert_eq!([pipe_of(&socket).unwrap(), pipe_of(respelt.as_ref()).unwrap()], [&*before; 2]);
        assert_ne!(pipe_of(&folder.path().join("agent.sock")).unwrap(), before);
    }
}
