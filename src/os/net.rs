//! Which local socket a connection reaches.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

pub(crate) fn is_own_address(ip: IpAddr) -> bool {
    // Only an address of this host can be bound. Nothing is sent.
    UdpSocket::bind((ip.to_canonical(), 0)).is_ok()
}

/// Which of this host's listening sockets a connection to `address` would reach.
pub(super) fn reached<T>(
    address: SocketAddr,
    listening: impl IntoIterator<Item = (SocketAddr, T)>,
) -> Option<T> {
    let ip = match address.ip().to_canonical() {
        // A connection to "any address" goes to loopback.
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip if is_own_address(ip) => ip,
        _ => return None,
    };
    let takes_it = |(bound, _): &(SocketAddr, T)| {
        let covers = bound.ip().is_unspecified() && (bound.is_ipv6() || ip.is_ipv4());
        bound.port() == address.port() && (bound.ip() == ip || covers)
    };
    // Choose as the kernel does: the exact address first, then the same address family.
    let rank = |(bound, _): &(SocketAddr, T)| (bound.ip() != ip, bound.is_ipv4() != ip.is_ipv4());
    listening.into_iter().filter(takes_it).min_by_key(rank).map(|(_, socket)| socket)
}
