//! The kernel's socket tables, under `/proc/PID/net`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use super::listening;
use crate::model::{LocalSocket, Pid, Port, Protocol, UserId};

/// The number in a descriptor's `socket:[…]` link.
pub(super) type SocketInode = u64;

pub(super) fn socket_inode(link: &str) -> Option<SocketInode> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// A network namespace.
#[derive(Clone, Copy)]
pub(super) enum Net {
    Own,
    Of(Pid),
}

impl Net {
    fn folder(self) -> String {
        match self {
            Self::Own => "/proc/self/net".to_owned(),
            Self::Of(pid) => format!("/proc/{pid}/net"),
        }
    }
}

/// The listening TCP or unconnected UDP sockets, each with the user who created it.
pub(super) fn ports(net: Net, protocol: Protocol) -> io::Result<Vec<(SocketInode, Port, UserId)>> {
    let by_netlink = match (protocol, net) {
        (Protocol::Tcp, Net::Own) => listening::tcp(),
        (Protocol::Tcp, Net::Of(pid)) => listening::tcp_of(pid),
        (Protocol::Udp, _) => None,
    };
    by_netlink.map_or_else(|| ports_in(&net.folder(), protocol), Ok)
}

pub(super) fn ports_in(
    net: &str,
    protocol: Protocol,
) -> io::Result<Vec<(SocketInode, Port, UserId)>> {
    let (name, wanted_state) = match protocol {
        Protocol::Tcp => ("tcp", "0A"),
        Protocol::Udp => ("udp", "07"),
    };
    let row = |line: &str| {
        let fields: Vec<_> = line.split_ascii_whitespace().take(10).collect();
        let [_, local, _, state, _, _, _, user, _, inode] = fields[..] else { return None };
        if state != wanted_state {
            return None;
        }
        let port = Port { protocol, address: parse_address(local)? };
        Some((inode.parse().ok()?, port, UserId(user.parse().ok()?)))
    };
    let v6 = match fs::read_to_string(format!("{net}/{name}6")) {
        // A kernel without IPv6 has no such table.
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        table => table?,
    };
    let v4 = fs::read_to_string(format!("{net}/{name}"))?;
    Ok(v4.lines().chain(v6.lines()).filter_map(row).collect())
}

/// The address is printed as 32-bit words in the machine's own byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::with_capacity(16);
    for word in words.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(four) => IpAddr::from(four),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// Unix sockets that have a path: those that listen, and the connections that they accepted.
pub(super) fn local_sockets(net: Net) -> io::Result<HashMap<SocketInode, LocalSocket>> {
    let table = fs::read(format!("{}/unix", net.folder()))?;
    Ok(String::from_utf8_lossy(&table).lines().filter_map(parse_local_socket).collect())
}

fn parse_local_socket(line: &str) -> Option<(SocketInode, LocalSocket)> {
    let (fields, path) = line.split_at(line.find(" /")?);
    let fields: Vec<_> = fields.split_ascii_whitespace().collect();
    let [_, _, _, flags, _, _, inode] = fields[..] else { return None };
    let socket = LocalSocket { path: path[1..].to_owned(), listening: flags == "00010000" };
    Some((inode.parse().ok()?, socket))
}
