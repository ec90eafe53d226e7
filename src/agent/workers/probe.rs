//! One attempt of a check, over TCP, over HTTP or by a script.

use std::collections::BTreeMap;
use std::error::Error;
use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use reqwest::redirect::Policy;
use tokio::net::TcpStream;
use tokio::time::timeout;
use url::Url;

use crate::agent::exec;
use crate::agent::handle::Handle;
use crate::agent::instance::Instance;
use crate::agent::state::{CheckKey, RunKey};
use crate::model::CheckStatus;
use crate::model::job::{Check, HttpProbe, Probe};
use crate::os::{self, ExecStreams, Exit};
use crate::supervise;

/// Nomad keeps about as much of an answer.
const OUTPUT_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub(in crate::agent) struct Answer {
    pub status: CheckStatus,
    pub code: Option<u16>,
    /// It quotes nothing that the task has said.
    pub summary: String,
    pub output: String,
}

impl Answer {
    fn new(status: CheckStatus, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self { status, code: None, output: summary.clone(), summary }
    }
}

/// A check's probe, with its variables replaced.
pub(super) enum Target {
    Tcp(String, u16),
    Http(String, u16, HttpProbe),
    Script(RunKey, Vec<String>),
    Unusable(String),
}

impl Target {
    /// `None`: the check is no longer in the state.
    pub(super) fn of(handle: &Handle, key: &CheckKey) -> Option<(Check, Self)> {
        let state = handle.view();
        let allocation = state.allocations.get(&key.alloc)?;
        let (service, check) = state.group_of(allocation)?.checks().nth(key.index)?;
        let instance =
            Instance::in_state(&handle.setup, &state, allocation, check.task.as_deref())?;
        let address = instance.address(service, check.port.as_deref());
        let target = match (&check.probe, address) {
            (Probe::Script(words), _) => {
                let (alloc, task) = (key.alloc.clone(), instance.task.name.clone());
                let run = RunKey { alloc, task, id: key.runs.first()?.clone() };
                Self::Script(run, words.iter().map(|it| instance.replace(it)).collect())
            }
            (_, (_, None)) => Self::Unusable("the allocation has no such port".to_owned()),
            (Probe::Tcp, (host, Some(port))) => Self::Tcp(host, port),
            (Probe::Http(http), (host, Some(port))) => {
                let headers = http.headers.iter().map(|it| (it.0.clone(), instance.replace(&it.1)));
                let (path, headers) = (instance.replace(&http.path), headers.collect());
                Self::Http(host, port, HttpProbe { path, headers, ..http.clone() })
            }
        };
        Some((check.clone(), target))
    }
}

/// What makes one HTTP client differ from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ClientKind {
    is_https: bool,
    skips_verification: bool,
    /// A certificate's name, and the address that it stands for.
    alias: Option<(String, IpAddr)>,
}

/// All checks share their HTTP clients, since each costs memory.
#[derive(Clone, Default)]
pub(super) struct Prober(Arc<Mutex<BTreeMap<ClientKind, reqwest::Client>>>);

impl Prober {
    pub(super) async fn probe(&self, handle: &Handle, target: &Target, limit: Duration) -> Answer {
        let attempt = async {
            match target {
                Target::Tcp(host, port) => {
                    let connected = TcpStream::connect((host.as_str(), *port)).await;
                    connected.map(|_| Answer::new(CheckStatus::Success, "tcp ok"))
                }
                // The future is large, and most checks are waiting.
                Target::Http(host, port, http) => Box::pin(self.request(host, *port, http)).await,
                Target::Script(run, command) => Box::pin(script(handle, run, command)).await,
                Target::Unusable(why) => Err(io::Error::other(why.clone())),
            }
        };
        match timeout(limit, attempt).await {
            Ok(Ok(answer)) => answer,
            // The agent's own lack of descriptors or PIDs says nothing about the task.
            Ok(Err(error)) if os::is_shortage(&error) => {
                Answer::new(CheckStatus::Pending, format!("the agent cannot run it: {error}"))
            }
            Ok(Err(error)) => Answer::new(CheckStatus::Failure, error.to_string()),
            Err(_) => Answer::new(CheckStatus::Failure, format!("no answer within {limit:?}")),
        }
    }

    async fn request(&self, host: &str, port: u16, http: &HttpProbe) -> io::Result<Answer> {
        let ip = host.parse::<IpAddr>().ok();
        let alias = http.server_name.clone().zip(ip).filter(|_| http.is_https);
        let place = match (&alias, ip) {
            (Some((name, _)), _) => format!("{name}:{port}"),
            (None, Some(ip)) => SocketAddr::new(ip, port).to_string(),
            (None, None) => format!("{host}:{port}"),
        };
        let scheme = if http.is_https { "https" } else { "http" };
        let path = http.path.strip_prefix('/').unwrap_or(&http.path);
        let url = Url::parse(&format!("{scheme}://{place}/{path}")).map_err(io::Error::other)?;
        let HttpProbe { is_https, skips_verification, .. } = *http;
        let client = self.client(ClientKind { is_https, skips_verification, alias });
        let method = http.method.to_uppercase().parse().map_err(io::Error::other)?;
        let mut request = client.map_err(root_cause)?.request(method, url).body(http.body.clone());
        for (name, value) in &http.headers {
            request = request.header(name, value);
        }
        let mut response = request.send().await.map_err(root_cause)?;

        let (code, mut body) = (response.status().as_u16(), Vec::new());
        let status = if code < 400 { CheckStatus::Success } else { CheckStatus::Failure };
        while status == CheckStatus::Failure
            && body.len() < OUTPUT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk.iter().take(OUTPUT_BYTES - body.len()));
        }
        let output = match status {
            CheckStatus::Success => "http ok".to_owned(),
            _ => String::from_utf8_lossy(&body).into_owned(),
        };
        Ok(Answer { status, code: Some(code), summary: format!("HTTP {code}"), output })
    }

    fn client(&self, kind: ClientKind) -> reqwest::Result<reqwest::Client> {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = clients.get(&kind) {
            return Ok(known.clone());
        }
        // A task must not be able to send the agent's requests to another host or port.
        let redirects = Policy::custom(|next| match next.previous() {
            [first, ..] if first.origin() != next.url().origin() => next.stop(),
            earlier if earlier.len() > 10 => next.error("too many redirects"),
            _ => next.follow(),
        });
        // Each attempt makes a new connection, as a new user would.
        let mut builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        builder = builder.redirect(redirects).user_agent(crate::agent::USER_AGENT);
        builder = match kind.is_https {
            true => builder.tls_danger_accept_invalid_certs(kind.skips_verification),
            false => builder.tls_certs_only([]),
        };
        if let Some((name, ip)) = &kind.alias {
            builder = builder.resolve(name, SocketAddr::new(*ip, 0));
        }
        Ok(clients.entry(kind).insert_entry(builder.build()?).get().clone())
    }
}

/// As under Consul, the exit code 1 is a warning.
async fn script(handle: &Handle, run: &RunKey, command: &[String]) -> io::Result<Answer> {
    let exec = exec::start(&handle.setup, run, command, ExecStreams::Merged)?;
    let (exit, output) = supervise::exec::script(exec, pending()).await;
    let status = match exit {
        Exit::Code(0) => CheckStatus::Success,
        Exit::Code(1) => CheckStatus::Warning,
        _ => CheckStatus::Failure,
    };
    let (summary, said) = (exit.to_string(), String::from_utf8_lossy(&output));
    let output =
        if said.trim().is_empty() { summary.clone() } else { format!("{summary}: {said}") };
    Ok(Answer { status, code: None, summary, output })
}

/// The outer errors only repeat the address, which may hold a secret.
pub(super) fn root_cause(error: reqwest::Error) -> io::Error {
    let error = error.without_url();
    let root = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source()).last();
    let code = root.and_then(|it| it.downcast_ref::<io::Error>()?.raw_os_error());
    code.map_or_else(
        || io::Error::other(root.unwrap_or(&error).to_string()),
        io::Error::from_raw_os_error,
    )
}
