//! What is measured, against whom, and what is aimed at.

use std::env;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::sandbox::Sandbox;
use super::supervisors::Supervisor;
use super::{reading, supervising, watching};

pub struct Row {
    pub name: &'static str,
    /// In tasks; in processes where the peer is `ps` or htop, and for `watch`.
    pub sizes: &'static [usize],
    pub unit: &'static str,
    pub peer: Peer,
    pub target: Target,
    /// How many fresh hosts the median is taken over.
    pub trials: usize,
    pub method: Method,
}

impl Row {
    /// Nomad is then only what is watched, and no peer.
    pub fn is_about_watch(&self) -> bool {
        self.name.starts_with("watch-")
    }
}

pub enum Target {
    /// At most this multiple of the peer's figure.
    Ratio(f64),
    Under(f64),
}

pub enum Method {
    /// Each supervisor has a host to itself.
    Apart { ours: Measure, peer: Measure },
    /// Each has a Nomad to itself: opsctl as its task driver, and its own `raw_exec`.
    AsDriver(Measure),
    /// Both read the same host.
    Together(fn(&Sandbox) -> Figures),
}

type Measure = fn(&Sandbox, &dyn Supervisor) -> f64;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Figures {
    pub ours: Option<f64>,
    pub peer: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Peer {
    S6,
    /// s6 with a logger for each task.
    S6Log,
    Supervisord,
    Pm2,
    Nomad,
    /// `docker ps` and `nomad node status -self`, one after the other.
    DockerAndNomad,
    Ps,
    Htop,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::S6 => "s6-svscan",
            Self::S6Log => "s6-log",
            Self::Supervisord => "supervisord",
            Self::Pm2 => "pm2",
            Self::Nomad => "nomad",
            Self::DockerAndNomad => "docker+nomad",
            Self::Ps => "ps",
            Self::Htop => "htop",
        }
    }

    /// `None`: it is absent.
    pub fn program(self) -> Option<PathBuf> {
        // Its trial brings a Docker of its own.
        if self == Self::DockerAndNomad {
            return Self::Nomad.program();
        }
        let named = env::var_os("OPSCTL_TEST_NOMAD").filter(|_| self == Self::Nomad);
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).map(|folder| folder.join(self.name()));
        let found =
            named.map(PathBuf::from).or_else(|| on_path.into_iter().find(|it| it.is_file()));
        std::path::absolute(found?).ok()
    }
}

const fn alike(measure: Measure) -> Method {
    Method::Apart { ours: measure, peer: measure }
}

const fn logging(name: &'static str, peer: Peer, measure: Measure) -> Row {
    let (target, method) = (Target::Ratio(1.0), alike(measure));
    Row { name, sizes: &[1], unit: "s", peer, target, trials: 3, method }
}

const fn as_driver(name: &'static str, unit: &'static str, most: f64, measure: Measure) -> Row {
    let (target, method) = (Target::Ratio(most), Method::AsDriver(measure));
    Row { name, sizes: &[100], unit, peer: Peer::Nomad, target, trials: 1, method }
}

const fn watch(
    name: &'static str,
    unit: &'static str,
    limit: f64,
    measure: fn(&Sandbox) -> Figures,
) -> Row {
    let (target, method) = (Target::Under(limit), Method::Together(measure));
    Row { name, sizes: &[10_000], unit, peer: Peer::Nomad, target, trials: 1, method }
}

pub const ROWS: [Row; 25] = [
    Row {
        name: "memory",
        sizes: &[100],
        unit: "KiB",
        peer: Peer::S6,
        // Few executors share the program's code.
        target: Target::Ratio(1.25),
        trials: 1,
        method: alike(supervising::memory_per_task),
    },
    Row {
        name: "memory",
        sizes: &[1000],
        unit: "KiB",
        peer: Peer::S6,
        target: Target::Ratio(1.0),
        trials: 1,
        method: alike(supervising::memory_per_task),
    },
    Row {
        name: "agent",
        sizes: &[100],
        unit: "MiB",
        peer: Peer::Supervisord,
        target: Target::Ratio(0.5),
        trials: 1,
        method: alike(supervising::memory_of_daemon),
    },
    Row {
        name: "agent-checks",
        sizes: &[100],
        unit: "MiB",
        peer: Peer::Supervisord,
        target: Target::Ratio(0.5),
        trials: 1,
        method: Method::Apart {
            ours: supervising::memory_with_checks,
            peer: supervising::memory_of_daemon,
        },
    },
    Row {
        name: "idle",
        sizes: &[100],
        unit: "%",
        peer: Peer::S6,
        target: Target::Under(0.1),
        trials: 1,
        method: alike(supervising::idle_cpu),
    },
    Row {
        name: "start",
        sizes: &[1000],
        unit: "s",
        peer: Peer::S6,
        target: Target::Ratio(1.5),
        trials: 3,
        method: alike(supervising::start),
    },
    Row {
        name: "reattach",
        sizes: &[100],
        unit: "ms",
        peer: Peer::Nomad,
        target: Target::Ratio(0.05),
        trials: 1,
        method: alike(supervising::reattach),
    },
    Row {
        name: "replace",
        sizes: &[100],
        unit: "ms",
        peer: Peer::Pm2,
        target: Target::Ratio(1.0),
        trials: 1,
        method: alike(supervising::replace),
    },
    Row {
        name: "readopt",
        sizes: &[100],
        unit: "ms",
        peer: Peer::Pm2,
        target: Target::Ratio(1.0),
        trials: 1,
        // No peer adopts a task, so this is compared with the time to replace one.
        method: Method::Apart { ours: supervising::readopt, peer: supervising::replace },
    },
    logging("log-time", Peer::S6Log, supervising::log_time),
    logging("log-time", Peer::Nomad, supervising::log_time),
    logging("log-cpu", Peer::S6Log, supervising::log_cpu),
    logging("log-cpu", Peer::Nomad, supervising::log_cpu),
    as_driver("driver-memory", "KiB", 0.01, supervising::memory_of_helpers),
    as_driver("driver-idle", "%", 0.05, supervising::idle_cpu_of_helpers),
    Row { trials: 3, ..as_driver("driver-start", "s", 0.5, supervising::start_of_job) },
    Row {
        name: "doctor",
        sizes: &[10_000],
        unit: "ms",
        peer: Peer::Ps,
        target: Target::Ratio(0.5),
        trials: 1,
        method: Method::Together(reading::doctor),
    },
    Row {
        name: "leaders",
        sizes: &[10_000],
        unit: "ms",
        peer: Peer::Ps,
        target: Target::Ratio(0.7),
        trials: 1,
        method: Method::Together(reading::doctor_among_leaders),
    },
    Row {
        name: "status",
        sizes: &[100],
        unit: "ms",
        peer: Peer::Nomad,
        target: Target::Ratio(0.8),
        trials: 1,
        method: Method::Together(reading::status),
    },
    Row {
        name: "status-only",
        sizes: &[100],
        unit: "ms",
        peer: Peer::Nomad,
        target: Target::Ratio(0.33),
        trials: 1,
        method: Method::Together(reading::status_only),
    },
    Row {
        name: "containers",
        sizes: &[100],
        unit: "ms",
        peer: Peer::DockerAndNomad,
        target: Target::Ratio(1.0),
        trials: 1,
        method: Method::Together(reading::containers),
    },
    Row {
        name: "tui",
        sizes: &[10_000],
        unit: "ms",
        peer: Peer::Htop,
        target: Target::Ratio(0.25),
        trials: 1,
        method: Method::Together(reading::tui),
    },
    watch("watch-idle", "%", 0.5, watching::idle_cpu),
    watch("watch-memory", "MiB", 20.0, watching::memory),
    watch("watch-death", "ms", 1000.0, watching::death),
];
