//! `opsctl agent`

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use opsctl::agent::{self, Config, ExitReason, LogWriter, StartError, Tcp};
use opsctl::model::duration;
use opsctl::os::{self, Service};

use super::context::block_on;
use super::{CommandResult, Context, Exit, Failure, assignment};

/// Run the embedded agent: one node that runs Nomad job files
///
/// It stays in the foreground and listens on DIR/agent.sock, for this user alone. SIGTERM and
/// Ctrl-C end the agent and leave its tasks running; the next agent on the same folder takes them
/// over. Its log goes to stderr, one JSON object to a line with --json.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to keep the state, the tasks' folders and the socket
    #[arg(long, value_name = "DIR", default_value_os_t = os::default_data_dir())]
    data_dir: PathBuf,

    /// Stop every task before exiting, giving batch work this long to finish
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    drain_on_shutdown: Option<Duration>,

    /// The node's name [default: the host's]
    #[arg(long, value_name = "NAME")]
    node_name: Option<String>,

    /// A value that jobs can read and require as ${meta.KEY}; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    meta: Vec<(String, String)>,

    /// The total memory that tasks may declare [default: all of the host's]
    #[arg(long, value_name = "MB")]
    memory: Option<u64>,

    /// The address that tasks find in NOMAD_IP_<port> and NOMAD_ADDR_<port>
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    task_ip: IpAddr,

    /// Use no cgroups, even where they are writable
    #[arg(long)]
    no_cgroups: bool,

    /// Run under the Windows service manager, and log to DIR/agent.log
    #[arg(long)]
    service: bool,

    /// Also listen on TCP, where every request needs the token. Beyond loopback it needs TLS
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,

    /// The file that holds the token [default: DIR/agent.token, made if it is not there]
    #[arg(long, value_name = "FILE", requires = "listen")]
    token_file: Option<PathBuf>,

    /// The certificate chain for --listen, as PEM
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,

    /// The certificate's key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub(super) fn run(args: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    if !args.service {
        return serve(args, context);
    }
    let service = Service::connect(&args.data_dir.join("agent.log")).map_err(|error| {
        Failure::usage(format!("cannot use --service: {error}"), "leave it out")
    })?;
    // The manager may end this process as soon as it is told, so the failure is logged first.
    let exit = serve(args, context).unwrap_or_else(|failure| context.console.failure(failure));
    service.finish(exit as u8);
    Ok(exit)
}

fn serve(args: Args, context: &Context) -> CommandResult {
    let writer = Arc::new(LogWriter::new(io::stderr(), context.console.json));
    let log = tracing_subscriber::fmt().with_writer(writer.clone()).with_target(false);
    match (context.console.json, log.log_internal_errors(false)) {
        (true, log) => log.json().flatten_event(true).init(),
        (false, log) => log.init(),
    }
    let config = Config {
        data_dir: args.data_dir,
        drain_on_shutdown: args.drain_on_shutdown,
        node_name: args.node_name,
        meta: args.meta.into_iter().collect(),
        memory_mb: args.memory,
        task_ip: args.task_ip,
        cgroups: !args.no_cgroups,
        tcp: args.listen.map(|address| Tcp {
            address,
            token_file: args.token_file,
            tls: args.tls_cert.zip(args.tls_key),
        }),
    };
    let reason = block_on(async { agent::run(config).await.map_err(failure) });
    writer.finish();
    Ok(match reason? {
        ExitReason::Clean => Exit::Ok,
        ExitReason::DrainUnfinished => Exit::Survived,
    })
}

fn failure(error: StartError) -> Failure {
    let exit = match error {
        StartError::Io { .. } => Exit::Failed,
        StartError::Setting { .. } => Exit::Usage,
        _ => Exit::Refused,
    };
    Failure::new(exit, error.to_string(), error.hint())
}
