//! How the agent is reached: its socket, the signals that stop it, and its service manager.

use std::fs::{self, Permissions};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};

use super::{create_file, create_folder};
use crate::os::{Access, Interruption, Interruptions, SocketRoute};

/// A local socket that only this user and root can talk to.
pub struct Endpoint {
    path: PathBuf,
    listener: UnixListener,
    inode: u64,
    has_spare: bool,
}

/// How soon a socket file that somebody deleted is put back.
const REPAIR_WITHIN: Duration = Duration::from_secs(5);

impl Endpoint {
    /// Listens at `path`, in place of whatever is there. The path may be of any length.
    pub fn bind(path: &Path) -> io::Result<Self> {
        Self::bind_with(path, true)
    }

    /// As [`Self::bind`], for a path that is used only once. It leaves no file behind.
    pub(crate) fn bind_once(path: &Path) -> io::Result<Self> {
        Self::bind_with(path, false)
    }

    fn bind_with(path: &Path, has_spare: bool) -> io::Result<Self> {
        let _ = path.parent().map(|folder| create_folder(folder, Access::Traversable, None));
        let _ = (fs::remove_file(path), fs::remove_file(path.with_extension("spare")));
        let listener = UnixListener::bind(&SocketRoute::to(path)?.path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let inode = fs::metadata(path)?.ino();
        let endpoint = Self { path: path.to_owned(), listener, inode, has_spare };
        endpoint.keep_spare();
        Ok(endpoint)
    }

    /// The spare file keeps an inode for the socket, so that the agent starts on a full disk.
    fn keep_spare(&self) {
        if self.has_spare {
            let spare = self.path.with_extension("spare");
            let _ = create_file(&spare, fs::File::options().write(true), None);
        }
    }

    fn is_in_place(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }
}

impl axum::serve::Listener for Endpoint {
    type Io = UnixStream;
    type Addr = ();

    async fn accept(&mut self) -> (UnixStream, ()) {
        let me = rustix::process::geteuid().as_raw();
        loop {
            match tokio::time::timeout(REPAIR_WITHIN, self.listener.accept()).await {
                // The socket's mode is set only after it appears, so the peer is checked too.
                Ok(Ok((stream, _))) => {
                    if stream.peer_cred().is_ok_and(|peer| [0, me].contains(&peer.uid())) {
                        return (stream, ());
                    }
                }
                // The agent is probably out of descriptors.
                Ok(Err(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(_) if self.is_in_place() => {}
                Err(_) => {
                    if let Ok(again) = Self::bind_with(&self.path, self.has_spare) {
                        *self = again;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.is_in_place() {
            return;
        }
        // On a full disk a task would take the inode between a removal and the making of a spare.
        let spare = self.path.with_extension("spare");
        if !self.has_spare || spare.exists() || fs::rename(&self.path, spare).is_err() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Requests to shut down: SIGTERM and SIGINT.
pub struct Shutdown(Interruptions);

impl Shutdown {
    pub fn listen() -> io::Result<Self> {
        // SAFETY: ignoring a signal runs no code. A file that outgrows a size limit must not end
        // the agent.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let meanings = [libc::SIGINT, libc::SIGTERM].map(|signal| (signal, Interruption::Leave));
        Interruptions::of(&meanings).map(Self)
    }

    pub async fn requested(&mut self) {
        self.0.next().await;
    }
}

/// A connection to the Windows service manager.
pub enum Service {}

impl Service {
    pub fn connect(_log: &Path) -> io::Result<Self> {
        let why = "it is for Windows; under systemd the agent needs no flag";
        Err(io::Error::new(io::ErrorKind::Unsupported, why))
    }

    pub fn finish(self, _exit_code: u8) {}
}

/// Tells the service manager, if there is one, that the agent answers requests.
pub(crate) fn notify_ready() {
    let _ = notify("READY=1");
}

/// Asks the service manager, if there is one, to allow this long for the shutdown.
pub(crate) fn notify_stopping(within: Duration) {
    let _ = notify(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={}", within.as_micros()));
}

fn notify(message: &str) -> io::Result<usize> {
    let name = std::env::var_os("NOTIFY_SOCKET").ok_or(io::ErrorKind::NotFound)?;
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(name),
    }?;
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_millis(100)))?;
    socket.send_to_addr(message.as_bytes(), &address)
}
