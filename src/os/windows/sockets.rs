//! The system's tables of TCP and UDP sockets.

use std::net::{IpAddr, SocketAddr};
use std::{io, slice};

use windows_sys::Win32::Foundation::ERROR_INSUFFICIENT_BUFFER;
use windows_sys::Win32::NetworkManagement::IpHelper::{
    GetExtendedTcpTable, GetExtendedUdpTable, MIB_TCP_STATE_ESTAB, MIB_TCP_STATE_LISTEN,
    MIB_TCP6ROW_OWNER_PID, MIB_TCPROW_OWNER_PID, MIB_UDP6ROW_OWNER_PID, MIB_UDPROW_OWNER_PID,
    TCP_TABLE_OWNER_PID_ALL, UDP_TABLE_OWNER_PID,
};
use windows_sys::Win32::Networking::WinSock::{AF_INET, AF_INET6};

use super::raw::{buffer, check_code};
use crate::model::{Pid, Port, Protocol};

pub(super) struct Socket {
    /// The local address and port.
    pub port: Port,
    /// `false` for a connection.
    pub listening: bool,
    pub owner: Pid,
}

/// The sockets that listen or are connected.
pub(super) fn sockets() -> io::Result<Vec<Socket>> {
    let socket = |protocol, ip: IpAddr, port: u32, state: u32, owner| {
        let address = SocketAddr::new(ip, u16::from_be(port as u16));
        let listening = state == MIB_TCP_STATE_LISTEN as u32;
        (listening || state == MIB_TCP_STATE_ESTAB as u32).then_some(Socket {
            port: Port { protocol, address },
            listening,
            owner: Pid(owner),
        })
    };
    let (tcp, udp, bound) = (Protocol::Tcp, Protocol::Udp, MIB_TCP_STATE_LISTEN as u32);
    let v4 = |address: u32| IpAddr::from(address.to_ne_bytes());
    let mut all = Vec::new();
    // SAFETY: each type is that of its table's rows.
    unsafe {
        all.extend(
            rows::<MIB_TCPROW_OWNER_PID>(tcp, AF_INET)?.iter().map(|it| {
                socket(tcp, v4(it.dwLocalAddr), it.dwLocalPort, it.dwState, it.dwOwningPid)
            }),
        );
        all.extend(rows::<MIB_TCP6ROW_OWNER_PID>(tcp, AF_INET6)?.iter().map(|it| {
            socket(tcp, it.ucLocalAddr.into(), it.dwLocalPort, it.dwState, it.dwOwningPid)
        }));
        all.extend(
            rows::<MIB_UDPROW_OWNER_PID>(udp, AF_INET)?
                .iter()
                .map(|it| socket(udp, v4(it.dwLocalAddr), it.dwLocalPort, bound, it.dwOwningPid)),
        );
        all.extend(
            rows::<MIB_UDP6ROW_OWNER_PID>(udp, AF_INET6)?.iter().map(|it| {
                socket(udp, it.ucLocalAddr.into(), it.dwLocalPort, bound, it.dwOwningPid)
            }),
        );
    }
    Ok(all.into_iter().flatten().collect())
}

/// # Safety
///
/// `Row` is the row type, with the owner's PID, for this protocol and address family.
unsafe fn rows<Row: Copy>(protocol: Protocol, family: u16) -> io::Result<Vec<Row>> {
    let mut bytes = 1 << 16;
    loop {
        let mut answer = buffer(bytes as usize);
        let (place, family) = (answer.as_mut_ptr().cast(), family.into());
        // SAFETY: `place` has room for `bytes`. A table is a count of 32 bits, and then its rows.
        unsafe {
            let code = match protocol {
                Protocol::Tcp => {
                    GetExtendedTcpTable(place, &mut bytes, 0, family, TCP_TABLE_OWNER_PID_ALL, 0)
                }
                Protocol::Udp => {
                    GetExtendedUdpTable(place, &mut bytes, 0, family, UDP_TABLE_OWNER_PID, 0)
                }
            };
            match code {
                // The table may grow between two calls.
                ERROR_INSUFFICIENT_BUFFER => bytes = bytes.saturating_mul(2),
                // The host has no IPv6.
                windows_sys::Win32::Foundation::ERROR_NOT_SUPPORTED => return Ok(Vec::new()),
                code => {
                    check_code(code)?;
                    let count = place.cast::<u32>();
                    return Ok(slice::from_raw_parts(count.add(1).cast(), *count as usize).to_vec());
                }
            }
        }
    }
}
