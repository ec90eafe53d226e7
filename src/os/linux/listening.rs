//! The listening TCP sockets of a network namespace, by netlink, as sock_diag(7) describes.
//!
//! Reading `/proc/net/tcp` also walks the table of connections, which takes milliseconds when that
//! table is empty and far longer on a busy host.

use std::fs::File;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsFd;
use std::thread;

use rustix::net::netlink::SOCK_DIAG;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::sockets::SocketInode;
use crate::model::{Pid, Port, Protocol, UserId};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u32 = 10;
/// The sizes of `nlmsghdr` and `inet_diag_req_v2`.
const HEADER: usize = 16;
const REQUEST: usize = 56;

/// As [`tcp`], in the network namespace of this process. Only root may enter one.
pub(super) fn tcp_of(pid: Pid) -> Option<Vec<(SocketInode, Port, UserId)>> {
    let namespace = File::open(format!("/proc/{pid}/ns/net")).ok()?;
    let ask = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).ok()?;
        tcp()
    };
    // The thread ends there, so nothing else ever runs in that namespace.
    thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, ask).ok()?.join().ok()?)
}

/// Those of this thread's namespace. `None`: the netlink query does not work on this host.
pub(super) fn tcp() -> Option<Vec<(SocketInode, Port, UserId)>> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
    let socket =
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(SOCK_DIAG)).ok()?;
    let (mut found, mut buffer) = (Vec::new(), vec![0; 64 * 1024]);
    for family in [libc::AF_INET, libc::AF_INET6] {
        rustix::net::send(&socket, &request(family), SendFlags::empty()).ok()?;
        'dump: loop {
            // No need to block: the kernel queues each part before the previous call returns.
            let (length, _) = rustix::net::recv(&socket, &mut buffer, RecvFlags::DONTWAIT).ok()?;
            let mut rest = &buffer[..length];
            while !rest.is_empty() {
                let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
                let body = rest.get(HEADER..length)?;
                match u16::from_ne_bytes(field(rest, 4)?) {
                    SOCK_DIAG_BY_FAMILY => found.push(parse(body)?),
                    // The body of the last message is the dump's error number.
                    kind if i32::from(kind) == libc::NLMSG_DONE && field(body, 0)? == [0; 4] => {
                        break 'dump;
                    }
                    _ => return None,
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
    Some(found)
}

fn request(family: libc::c_int) -> Vec<u8> {
    let mut request = ((HEADER + REQUEST) as u32).to_ne_bytes().to_vec();
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
    request.resize(HEADER, 0);
    request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    request.extend((1u32 << TCP_LISTEN).to_ne_bytes());
    request.resize(HEADER + REQUEST, 0);
    request
}

/// Parses an `inet_diag_msg`.
fn parse(message: &[u8]) -> Option<(SocketInode, Port, UserId)> {
    let ip = match i32::from(*message.first()?) {
        libc::AF_INET => IpAddr::from(field::<4>(message, 8)?),
        _ => IpAddr::from(field::<16>(message, 8)?),
    };
    let address = SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(field(message, 4)?));
    let [user, inode] = [field(message, 64)?, field(message, 68)?].map(u32::from_ne_bytes);
    Some((inode.into(), Port { protocol: Protocol::Tcp, address }, UserId(user)))
}

fn field<const LENGTH: usize>(bytes: &[u8], at: usize) -> Option<[u8; LENGTH]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::io::{self, Read, Write};
    use std::net::TcpListener;
    use std::process::{Command, Stdio};

    use super::super::sockets;
    use super::*;
    use crate::os;

    #[test]
    fn another_namespace_shows_its_own_listeners_alone() {
        let _outside = TcpListener::bind("127.0.0.1:0").unwrap();
        let listen = "use IO::Socket; $| = 1; $s = IO::Socket::INET->new(LocalPort => 81, Listen => 1); \
            print $s ? 1 : 0; <STDIN>";
        let mut command = Command::new("unshare");
        command.args(["--net", "perl", "-e", listen]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let listens = child.stdout.take().unwrap().read(&mut [0]).unwrap() == 1;
        let found = tcp_of(Pid(child.id()));
        child.wait().unwrap();
        if !listens {
            let is_required = env::var_os("CI").is_some() && os::current_user() == UserId::ROOT;
            assert!(!is_required, "cannot listen in a new network namespace");
            // The test harness would hide what `eprintln!` writes.
            return writeln!(io::stderr(), "SKIPPED: a network namespace needs root").unwrap();
        }
        assert_eq!(found.unwrap().iter().map(|it| it.1.number()).collect::<Vec<_>>(), [81]);
    }

    #[test]
    fn netlink_and_proc_agree() {
        // Open enough sockets for a dump of several parts. A host may have no IPv6.
        let addresses = ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"].repeat(100);
        let own: Vec<_> =
            addresses.into_iter().filter_map(|it| TcpListener::bind(it).ok()).collect();
        let Some(by_netlink) = tcp() else { return };
        let by_proc = sockets::ports_in("/proc/self/net", Protocol::Tcp).unwrap();
        for listener in &own {
            let address = listener.local_addr().unwrap();
            let address = SocketAddr::new(address.ip().to_canonical(), address.port());
            let [one, other] = [&by_netlink, &by_proc]
                .map(|all| all.iter().find(|(_, port, _)| port.address == address).copied());
            assert!(one.is_some(), "{address}");
            // The table in /proc skips lines while other tests open and close sockets.
            assert!(other.is_none_or(|other| one == Some(other)), "{one:?} {other:?}");
        }
    }
}
