//! Finds who listens at an address. The agent's process is identified by the socket that it owns,
//! and not by its name.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::sockets::{self, Net, SocketInode};
use crate::model::{Pid, Process, Protocol, UserId};
use crate::os::net;

/// A listening socket on this host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Listener {
    /// The user who created it.
    pub user: UserId,
    owner: Owner,
}

#[derive(Clone, Copy, Debug)]
enum Owner {
    Process(Pid),
    HolderOf(SocketInode),
}

impl Listener {
    /// Also returns `false` if this user may not read that process's descriptors.
    pub(crate) fn is_held_by(&self, process: &Process) -> bool {
        match self.owner {
            Owner::Process(pid) => pid == process.pid(),
            Owner::HolderOf(inode) => fs::read_dir(format!("/proc/{}/fd", process.pid()))
                .into_iter()
                .flatten()
                .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
                .any(|link| link.to_str().and_then(sockets::socket_inode) == Some(inode)),
        }
    }
}

/// The socket that a connection to `address` would reach, if it is on this host.
pub(crate) fn tcp_listener(address: SocketAddr) -> io::Result<Option<Listener>> {
    let listening = sockets::ports(Net::Own, Protocol::Tcp)?.into_iter();
    let listener = |inode, user| Listener { user, owner: Owner::HolderOf(inode) };
    Ok(net::reached(
        address,
        listening.map(|(inode, port, user)| (port.address, listener(inode, user))),
    ))
}

/// How to reach a local socket, even if its path exceeds an address's 107 bytes.
pub(crate) struct SocketRoute {
    pub(super) path: PathBuf,
    /// A long path is shortened by going through this descriptor of its folder.
    _folder: Option<fs::File>,
}

impl SocketRoute {
    /// The folder's permissions protect the socket's name, so its owner is not checked here.
    pub(crate) fn to(socket: &Path) -> io::Result<Self> {
        let by_folder = || {
            let folder =
                fs::File::open(socket.parent().filter(|_| socket.as_os_str().len() > 107)?).ok()?;
            let path = Path::new("/proc/self/fd")
                .join(folder.as_raw_fd().to_string())
                .join(socket.file_name()?);
            Some(Self { path, _folder: Some(folder) })
        };
        Ok(by_folder().unwrap_or_else(|| Self { path: socket.to_owned(), _folder: None }))
    }

    /// Makes `client` connect by this route. The route must outlive the client.
    pub(crate) fn lead(&self, client: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
        client.unix_socket(self.path.clone())
    }
}

/// The listener of the socket at `path`. Connects to it, and sends nothing.
pub(crate) fn socket_listener(path: &Path) -> io::Result<Listener> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    let route = SocketRoute::to(path)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(&route.path)?)?;
    let peer = peer_credentials(&socket)?;
    // The PID is 0, which no process has, if the peer is in another PID namespace.
    Ok(Listener { user: UserId(peer.uid), owner: Owner::Process(Pid(peer.pid.unsigned_abs())) })
}

/// Calls libc directly, because rustix's type for the result cannot hold a PID of 0.
fn peer_credentials(socket: &OwnedFd) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    let place = (&raw mut peer).cast();
    // SAFETY: `place` points at `length` writable bytes, of the type that this option fills in.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            place,
            &mut length,
        )
    };
    if result == 0 { Ok(peer) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::os;

    #[test]
    fn a_socket_is_traced_to_the_process_that_listens_on_it() {
        let own = os::process(Pid(std::process::id())).unwrap().unwrap();
        let parent = os::process(own.parent).unwrap().unwrap_or_default();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let (tcp, _unix) = (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(&path));

        let found = [tcp_listener(tcp.local_addr().unwrap()).unwrap(), socket_listener(&path).ok()];
        for listener in found.map(Option::unwrap) {
            assert_eq!(listener.user, os::current_user());
            assert!(listener.is_held_by(&own));
            assert!(!listener.is_held_by(&parent));
        }
    }
}
