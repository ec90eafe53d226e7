//! The embedded agent: one node that runs Nomad's jobs and answers Nomad's API.
//!
//! `reconcile` makes the decisions, from the data in `state`. `control_loop` saves each one in the
//! `store` and then carries it out through executors. `api` and the `workers`, which run checks,
//! downloads and templates, reach both through a [`Handle`].

mod api;
mod control_loop;
mod exec;
mod facts;
mod handle;
mod instance;
mod launch;
mod layout;
mod log_reader;
mod log_writer;
mod offline;
mod reconcile;
mod recover;
mod state;
mod store;
mod workers;

use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tracing::{info, warn};

pub use self::api::Tcp;
pub use self::layout::StartError;
pub use self::log_writer::LogWriter;
pub use self::offline::{DataFolder, StoredLog};

use self::api::TcpServer;
use self::control_loop::ControlLoop;
use self::facts::Facts;
use self::handle::Handle;
use self::layout::Layout;
use self::reconcile::Request;
use crate::model::ContainmentKind;
use crate::model::job::Vars;
use crate::os::{self, ContainmentSource, Endpoint, Machine, Shutdown};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const USER_AGENT: &str = concat!("opsctl/", env!("CARGO_PKG_VERSION"));

pub struct Config {
    pub data_dir: PathBuf,
    /// The drain's deadline. `None`: tasks outlive the agent.
    pub drain_on_shutdown: Option<Duration>,
    pub node_name: Option<String>,
    pub meta: Vars,
    pub memory_mb: Option<u64>,
    pub task_ip: IpAddr,
    pub cgroups: bool,
    /// Where to listen besides the socket.
    pub tcp: Option<Tcp>,
}

/// What stays the same while one agent runs.
struct Setup {
    config: Config,
    layout: Layout,
    facts: Facts,
    /// The limit on descriptors that the agent was started with, which tasks also get.
    open_files: Option<u64>,
}

/// Whether the agent did all that it was asked to do before exiting.
pub enum ExitReason {
    Clean,
    /// It was to drain the node first, and tasks are still running.
    DrainUnfinished,
}

/// Runs until it is told to shut down.
pub async fn run(config: Config) -> Result<ExitReason, StartError> {
    let mut shutdown = Shutdown::listen().map_err(StartError::io("listen for signals"))?;
    let (layout, _lock) = Layout::claim(&config.data_dir).await?;
    let tcp = match &config.tcp {
        Some(tcp) => Some(TcpServer::bind(tcp, layout.root()).await?),
        None => None,
    };
    let boot = os::boot_id().map_err(StartError::io("read the boot id"))?;
    let (store, state) = recover::open(&layout, boot)?;
    let socket = layout.socket();
    let endpoint = Endpoint::bind(&socket);
    let endpoint = endpoint.map_err(StartError::io(format!("listen on {}", socket.display())))?;

    let open_files = os::raise_open_files();
    let setup = Arc::new(Setup { facts: facts(&config), config, layout, open_files });
    let (mut control_loop, handle) = ControlLoop::start(setup.clone(), store, state, boot).await;
    let router = api::router(handle.clone());
    let mut servers = JoinSet::new();
    if let Some(tcp) = tcp {
        info!(address = tcp.url, token_file = ?tcp.token_file, "the agent also listens on TCP");
        servers.spawn(tcp.serve(router.clone()));
    }
    servers.spawn(api::serve_socket(endpoint, router));
    servers.spawn(workers::run(handle.clone()));
    info!(
        version = VERSION,
        address = format!("unix://{}", socket.display()),
        node = handle.view().node.id.as_str(),
        containment = setup.facts.attributes[CONTAINMENT],
        runs = handle.view().runs().count(),
        "the agent is ready",
    );
    os::notify_ready();

    let reason = control_loop.run_until(until_shutdown(&handle, &mut shutdown)).await;
    servers.shutdown().await;
    let without_executor = handle.view().runs().filter(|(_, run)| run.executor.is_none()).count();
    match (without_executor, setup.facts.containment.kind()) {
        (0, _) => {}
        (runs, ContainmentKind::JobObject) => {
            warn!(runs, "runs that have no executor end with the agent")
        }
        (runs, _) => warn!(
            runs,
            "runs that have no executor wait for the next agent once their output pipes are full"
        ),
    }
    match handle.view().runs().count() {
        0 => info!("the agent has stopped; no task is running"),
        runs => {
            info!(runs, "the agent has stopped; its tasks keep running for the next to take over")
        }
    }
    Ok(reason)
}

async fn until_shutdown(handle: &Handle, shutdown: &mut Shutdown) -> ExitReason {
    shutdown.requested().await;
    let Some(deadline) = handle.setup.config.drain_on_shutdown else { return ExitReason::Clean };
    info!(?deadline, "draining the node; a second signal ends the wait");
    if let Err(refusal) = handle.submit(Request::DrainForShutdown(deadline)).await {
        warn!(error = refusal.to_string(), "cannot drain the node");
        return ExitReason::DrainUnfinished;
    }
    loop {
        const REPORT_EVERY: Duration = Duration::from_secs(5);
        os::notify_stopping(3 * REPORT_EVERY);
        tokio::select! {
            _ = handle.until(|state| state.node.draining().is_none()) => break,
            () = shutdown.requested() => break,
            () = tokio::time::sleep(REPORT_EVERY) => {}
        }
        for left in handle.view().allocations.values().filter(|allocation| !allocation.is_gone()) {
            let why = left.waiting.as_deref().unwrap_or("it may run until the deadline");
            info!(alloc = left.id.as_str(), name = left.name(), why, "the drain is waiting");
        }
    }
    let left = handle.view().runs().count();
    if left == 0 { ExitReason::Clean } else { ExitReason::DrainUnfinished }
}

/// The node attribute that says how runs are contained.
const CONTAINMENT: &str = "opsctl.containment";

fn facts(config: &Config) -> Facts {
    let machine = Machine::this();
    let containment = ContainmentSource::find(config.cgroups);
    let own = [
        ("driver.raw_exec", "1".to_owned()),
        ("opsctl.version", VERSION.to_owned()),
        (CONTAINMENT, containment.kind().to_string()),
        ("opsctl.memory_limits", containment.can_limit_memory().to_string()),
        ("unique.network.ip-address", config.task_ip.to_string()),
    ];
    let attributes = machine.attributes.into_iter().chain(own);
    Facts {
        name: config.node_name.clone().unwrap_or(machine.name),
        datacenter: "dc1".to_owned(),
        ip: config.task_ip,
        attributes: attributes.map(|(name, value)| (name.to_owned(), value)).collect(),
        meta: config.meta.clone(),
        memory_mb: config.memory_mb.unwrap_or(machine.memory_mb),
        containment,
        is_port_taken: |port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).is_err(),
    }
}
