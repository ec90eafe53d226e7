//! Choosing the agent to talk to, and keeping secrets from another user who listens at its address.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use crate::client::{Address, Client, Settings};
use crate::model::{Problem, UserId};
use crate::os::{self, Listener};

const NOMAD_DEFAULT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 4646);

/// Which agent to talk to, and with what settings.
#[derive(Clone, Default)]
pub struct Target {
    /// `None`: whichever is on this host.
    pub address: Option<Address>,
    pub settings: Settings,
    /// A user, by name or number, who may run the agent besides root and the current one.
    pub agent_user: Option<String>,
    /// The socket of the container engine, if it is not to be found from the agent's settings.
    pub engine: Option<String>,
}

impl Target {
    /// Sends nothing yet.
    pub fn connect(&self) -> Result<Client, Problem> {
        let address = self.address.clone().map_or_else(discover, Ok)?;
        let agent_user = self.agent_user.clone();
        let client = Client::new(address, self.settings.clone())?;
        Ok(client.with_gate(move |client| refuse_other_users(client, agent_user.as_deref())))
    }
}

fn discover() -> Result<Address, Problem> {
    let path = os::default_data_dir().join("agent.sock");
    let has_embedded = os::socket_listener(&path).is_ok();
    let has_nomad = os::tcp_listener(NOMAD_DEFAULT).map_err(unreadable)?.is_some();
    let embedded = Address::Socket(path);
    let nomad = format!("http://{NOMAD_DEFAULT}");
    match (has_embedded, has_nomad) {
        (true, false) => Ok(embedded),
        (false, true) => nomad.parse().map_err(|error| Problem::new(format!("{error}"), "")),
        (true, true) => Err(Problem::new(
            format!(
                "two agents are on this host: Nomad at {nomad}, the embedded one at {embedded}"
            ),
            "name one with --address or OPSCTL_ADDR",
        )),
        (false, false) => Err(Problem::new(
            format!("no agent found: nothing listens on {nomad} (Nomad) or {embedded} (embedded)"),
            "name yours with --address or NOMAD_ADDR, run as the user of the embedded agent, \
             start one with `opsctl agent`, or try `opsctl demo`",
        )),
    }
}

/// The sockets on this host that the client's requests can end up at.
pub(crate) fn listeners(client: &Client) -> io::Result<Vec<Listener>> {
    match client.address() {
        // A socket that refuses this connection refuses the request too.
        Address::Socket(path) => Ok(os::socket_listener(path).into_iter().collect()),
        Address::Web(_) => client
            .endpoints()
            .iter()
            .copied()
            .filter_map(|it| os::tcp_listener(it).transpose())
            .collect(),
    }
}

fn unreadable(error: io::Error) -> Problem {
    let message = format!("cannot read this host's listening sockets: {error}");
    Problem::new(message, "check that /proc is mounted, and the limit on open files")
}

/// While an agent is down, any user can listen on its port and would receive the token.
fn refuse_other_users(client: &Client, agent_user: Option<&str>) -> Result<(), Problem> {
    if client.verifies_agent() {
        return Ok(());
    }
    let trusted = [UserId::ROOT, os::current_user()];
    for Listener { user, .. } in listeners(client).map_err(unreadable)? {
        if trusted.contains(&user) {
            continue;
        }
        let name = os::host().unwrap_or_default().user_name(user);
        if agent_user != Some(&name) && agent_user != Some(&user.0.to_string()) {
            return Err(Problem::new(
                format!("{} belongs to user {name}, so the token was not sent", client.address()),
                format!("if the agent does run as that user, pass --agent-user {name}"),
            ));
        }
    }
    Ok(())
}
