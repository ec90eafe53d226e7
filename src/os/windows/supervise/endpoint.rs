//! How the agent is reached: a named pipe.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};

use crate::os::windows::listener::pipe_of;
use crate::os::windows::security::{CHANGE, Descriptor, Protection, READ};

/// A client fails if it finds no free instance of the pipe, so this many are kept ready.
const BACKLOG: usize = 64;

/// A pipe that only this user and administrators can open, and only from this host.
pub struct Endpoint {
    pipe: PathBuf,
    waiting: Vec<NamedPipeServer>,
}

impl Endpoint {
    /// Listens on the pipe that `path` stands for, unless another user created that pipe.
    ///
    /// The pipe may exist already: it lasts while a client of the previous agent has it open.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let mut endpoint = Self { pipe: pipe_of(path)?, waiting: Vec::new() };
        let failed = |why| io::Error::other(format!("{}: {why}", endpoint.pipe.display()));
        let first = endpoint.instance().map_err(|error| failed(error.to_string()))?;
        let protection = Protection::of_file(&first)?;
        if !protection.owner.is_trusted() || protection.admits_other_users(READ | CHANGE) {
            return Err(failed("another user has taken this name".to_owned()));
        }
        endpoint.waiting.push(first);
        endpoint.refill().map(|()| endpoint)
    }

    fn instance(&self) -> io::Result<NamedPipeServer> {
        let private = Descriptor::private()?;
        let mut attributes = private.attributes();
        let mut options = ServerOptions::new();
        options.reject_remote_clients(true);
        // SAFETY: the attributes, and the descriptor that they point at, outlive the call.
        unsafe {
            options.create_with_security_attributes_raw(&self.pipe, (&raw mut attributes).cast())
        }
    }

    fn refill(&mut self) -> io::Result<()> {
        while self.waiting.len() < BACKLOG {
            self.waiting.push(self.instance()?);
        }
        Ok(())
    }
}

impl axum::serve::Listener for Endpoint {
    type Io = NamedPipeServer;
    type Addr = ();

    async fn accept(&mut self) -> (NamedPipeServer, ()) {
        loop {
            // One instance always stays open, so that nobody else can take the pipe's name.
            if self.refill().is_err() && self.waiting.len() < 2 {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
            let connections = self.waiting.iter().map(|pipe| Box::pin(pipe.connect()));
            let (connected, index, _) = select_all(connections).await;
            let pipe = self.waiting.swap_remove(index);
            if connected.is_ok() {
                return (pipe, ());
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;
    use crate::os::{current_user, own_identity, process, socket_listener};

    #[tokio::test]
    async fn the_pipe_admits_no_stranger_and_is_traced_to_its_server() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.sock");
        let endpoint = Endpoint::bind(&path).unwrap();

        let client = File::open(&endpoint.pipe).unwrap();
        assert!(!Protection::of_file(&client).unwrap().admits_other_users(READ | CHANGE));
        let own = process(own_identity().unwrap().pid).unwrap().unwrap();
        let listener = socket_listener(&path).unwrap();
        assert!(listener.is_held_by(&own) && listener.user == current_user());

        drop(endpoint);
        Endpoint::bind(&path).expect("a client of the last agent keeps the next one out");
    }

    #[tokio::test]
    async fn a_pipe_that_is_open_to_others_is_not_taken_over() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("agent.sock");
        // By default everyone may read a pipe.
        let _squatter = ServerOptions::new().create(pipe_of(&path).unwrap()).unwrap();
        assert!(Endpoint::bind(&path).is_err());
    }
}
