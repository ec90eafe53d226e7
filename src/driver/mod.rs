//! opsctl as a task driver of Nomad: its plugin protocol, served on top of `supervise`.
//!
//! The plugin holds nothing that matters. It ends with the agent, and the next one finds every run
//! in the data folder. `service` answers Nomad's calls, `tasks` decides which run each call means,
//! and `launch` turns Nomad's description of a task into an executor's spec.

mod api;
mod built_in;
mod census;
mod cgroups;
mod events;
mod exec;
mod forgotten;
mod grpc;
mod inspect;
mod launch;
mod proto;
mod rivals;
mod run;
mod service;
mod settings;
mod stats;
mod store;
mod tasks;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::serve::Listener;

pub use self::api::Route;
pub(crate) use self::census::Census;
pub(crate) use self::inspect::inspect;
use self::service::Plugin;
use crate::model::DriverName;
use crate::os::{self, Endpoint, Shutdown};

/// Nomad sets this for every plugin that it launches, and for none of its tasks.
const COOKIE_VARIABLE: &str = "NOMAD_PLUGIN_MAGIC_COOKIE";

pub fn is_launched_by_nomad() -> bool {
    std::env::var_os(COOKIE_VARIABLE).is_some()
}

/// Serves the agent that has launched this process, until it says to stop or ends.
pub async fn serve(route: Route) -> io::Result<()> {
    let agent = os::parent_process()?.ok_or_else(|| io::Error::other("its agent has ended"))?;
    // The plugin is in the agent's process group, so it gets the Ctrl-C that is meant for the agent.
    let _ignored = Shutdown::listen()?;
    let program = std::env::args_os().next().unwrap_or_default();
    let name = match Path::new(&program).file_name() {
        Some(name) if name == DriverName::RawExec.as_str() => DriverName::RawExec,
        _ => DriverName::Opsctl,
    };
    let plugin = Arc::new(Plugin::new(name, agent.identity(), route));

    let (socket, mut endpoint) = listen()?;
    // The versions of the handshake and of Nomad's protocol, and where to connect.
    writeln!(io::stdout(), "1|2|unix|{}|grpc", socket.display())?;
    loop {
        tokio::select! {
            (stream, ()) = endpoint.accept() => {
                let plugin = plugin.clone();
                tokio::spawn(grpc::serve(stream, move |call| plugin.clone().answer(call)));
            }
            () = os::exited(&agent) => return Ok(()),
            () = plugin.shut_down() => return Ok(()),
        }
    }
}

/// A plugin that cannot listen keeps its agent from starting, so several folders are tried.
fn listen() -> io::Result<(PathBuf, Endpoint)> {
    const LONGEST_SOCKET_PATH: usize = 107;
    let bind = |folder: &Path| {
        let socket = std::path::absolute(folder.join(format!("plugin-opsctl-{}", new_id())))?;
        match socket.as_os_str().len() {
            ..=LONGEST_SOCKET_PATH => Endpoint::bind_once(&socket).map(|it| (socket, it)),
            _ => Err(io::Error::other("the path of the temporary folder is too long for a socket")),
        }
    };
    let mut others = ["/tmp", "/run", "/dev/shm"].into_iter();
    bind(&std::env::temp_dir())
        .or_else(|error| others.find_map(|it| bind(it.as_ref()).ok()).ok_or(error))
}

/// Eight random hex digits.
fn new_id() -> String {
    format!("{:08x}", uuid::Uuid::new_v4().as_fields().0)
}
