//! Whether a row fits this machine. Namespaces do not shield others from a lack of PIDs or memory.

use std::fs;

use super::meter;
use super::rows::{Method, Peer, Row};
use super::sealed::Side;

/// The part of what is free that a row may take.
const SHARE: f64 = 0.8;

pub fn check(row: &Row, size: usize, side: Side) -> Result<(), String> {
    let (threads, mib) = match row.peer {
        _ if matches!((&row.method, side), (Method::AsDriver(_), Side::Ours)) => (2.0, 3.0),
        // The size counts processes, of which one in a hundred is a task of Nomad's.
        _ if row.is_about_watch() => (1.2, 0.9),
        Peer::Nomad if row.peer.program().is_some() => (20.0, 60.0),
        Peer::DockerAndNomad => (40.0, 80.0),
        Peer::Ps | Peer::Htop => (1.0, 0.3),
        _ => (2.0, 1.0),
    };
    for (what, each, free) in [("PIDs", threads, free_pids()), ("MiB of memory", mib, free_mib())] {
        let needed = each * size as f64;
        if needed > free * SHARE {
            return Err(format!("it needs about {needed:.0} {what}, and {free:.0} are free"));
        }
    }
    Ok(())
}

fn free_pids() -> f64 {
    let read = |name| fs::read_to_string(format!("/proc/{name}")).unwrap();
    let limit = |name| read(name).trim().parse::<f64>().unwrap();
    // `0.20 0.18 0.12 1/80 11206`
    let taken: f64 = read("loadavg").split(['/', ' ']).nth(4).unwrap().parse().unwrap();
    limit("sys/kernel/pid_max").min(limit("sys/kernel/threads-max")) - taken
}

fn free_mib() -> f64 {
    meter::field("/proc/meminfo", "MemAvailable:").unwrap() as f64 / 1024.0
}
