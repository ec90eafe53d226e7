//! What a process has open. Windows reveals only its sockets.

use std::collections::HashMap;
use std::io;

use super::parameters::Parameters;
use super::pinned::Pinned;
use super::sockets::{Socket, sockets};
use super::table;
use crate::model::{Holdings, LocalSocket, Pid, Process, ProcessState, Protocol, TASK_VARIABLES};
use crate::os::Descriptors;

/// Reads holdings. The processes that it reads share one reading of the system's tables.
#[derive(Default)]
pub(crate) struct HoldingsReader {
    sockets: Option<HashMap<Pid, Vec<Socket>>>,
}

impl HoldingsReader {
    /// Fills in `holdings`, unless the system refuses. A process that has ended meanwhile is
    /// recorded as a zombie. The list of open files is always empty.
    pub(crate) fn read(
        &mut self,
        process: &mut Process,
        _: Descriptors,
    ) -> io::Result<Vec<(u32, String)>> {
        let Ok(pinned) = Pinned::open(&process.identity) else { return Ok(Vec::new()) };
        let holdings = pinned.as_ref().and_then(|pinned| self.holdings(pinned));
        match pinned.is_none_or(|pinned| pinned.has_exited().unwrap_or(false)) {
            true => process.state = ProcessState::Zombie,
            false => process.holdings = holdings.map(Box::new),
        }
        Ok(Vec::new())
    }

    fn holdings(&mut self, process: &Pinned) -> Option<Holdings> {
        let parameters = Parameters::of(process).ok()?;
        let variable = |entry: &String| {
            let (name, value) = entry.split_once('=')?;
            let name =
                TASK_VARIABLES.iter().find(|variable| variable.eq_ignore_ascii_case(name))?;
            Some((name.to_string(), value.to_owned()))
        };
        let sockets = self.sockets_of(process.identity().pid)?;
        let mut ports: Vec<_> =
            sockets.iter().filter(|it| it.listening).map(|it| it.port).collect();
        ports.sort();
        ports.dedup();
        // Nomad's helpers listen on loopback here, where on Linux they have a Unix socket.
        let is_local = |it: &&Socket| {
            let is_tcp = it.port.protocol == Protocol::Tcp;
            is_tcp && it.port.address.ip().is_loopback() && ports.contains(&it.port)
        };
        let local = |it: &Socket| LocalSocket {
            path: it.port.address.to_string(),
            listening: it.listening,
        };
        let mut sockets: Vec<_> = sockets.iter().filter(is_local).map(local).collect();
        sockets.sort();
        sockets.dedup();
        Some(Holdings {
            program: table::program(process).map(|path| path.to_string_lossy().into_owned()),
            directory: parameters.directory().ok(),
            task_variables: parameters.variables().ok()?.iter().filter_map(variable).collect(),
            ports,
            sockets,
            ..Holdings::default()
        })
    }

    fn sockets_of(&mut self, pid: Pid) -> Option<&[Socket]> {
        if self.sockets.is_none() {
            let mut by_owner: HashMap<_, Vec<_>> = HashMap::new();
            for socket in sockets().ok()? {
                by_owner.entry(socket.owner).or_default().push(socket);
            }
            self.sockets = Some(by_owner);
        }
        Some(self.sockets.as_ref()?.get(&pid).map_or(&[], Vec::as_slice))
    }
}

/// Whether a TCP or UDP socket listens on the port. `true` if the tables cannot be read.
pub fn is_port_taken(number: u16) -> bool {
    let has_it = |socket: &Socket| socket.listening && socket.port.number() == number;
    sockets().ok().is_none_or(|sockets| sockets.iter().any(has_it))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;
    use crate::model::Port;
    use crate::os;

    #[test]
    fn ports_and_connections_are_traced_to_their_holder() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let _ends = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
        let port = Port { protocol: Protocol::Tcp, address };
        assert!(is_port_taken(address.port()));
        if sockets().unwrap().iter().any(|it| it.port == port && it.owner == Pid(0)) {
            return eprintln!("skipped the rest: this system names no socket's owner, as Wine");
        }

        let mut own = os::process(Pid(std::process::id())).unwrap().unwrap();
        HoldingsReader::default().read(&mut own, Descriptors::OpenAndAwaited).unwrap();
        assert!(own.ports().contains(&port));
        assert!(os::tcp_listener(address).unwrap().unwrap().is_held_by(&own));
        let connection = LocalSocket { path: address.to_string(), listening: false };
        assert!(own.holdings.unwrap().sockets.contains(&connection));
    }
}
