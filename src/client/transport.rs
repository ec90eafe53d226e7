//! Requests: credentials, time limits, size limits, retries and paging.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::{Method, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use url::Url;

use super::limits::{self, Body, Budget};
use super::{Address, ClientError, Tls};
use crate::model::Problem;
use crate::os::{self, SocketRoute};

const ERROR_LIMIT: usize = 64 * 1024;
/// All the pages of a list may take as long as this many requests.
const TIMEOUTS_PER_LIST: u32 = 10;
const WAITS_WHEN_BUSY: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_secs(1)];

/// A client's settings, apart from the address. No `Debug`: it holds secrets.
#[derive(Clone)]
pub struct Settings {
    pub token: Option<String>,
    /// `user` or `user:password`, for a proxy in front of the agent.
    pub http_auth: Option<String>,
    pub region: Option<String>,
    pub namespace: Option<String>,
    pub tls: Tls,
    /// For one whole request.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            token: None,
            http_auth: None,
            region: None,
            namespace: None,
            tls: Tls::default(),
            timeout: Duration::from_secs(5),
        }
    }
}

/// Asked before every request that carries a secret; its refusal is the request's error.
type Gate = dyn Fn(&Client) -> Result<(), Problem> + Send + Sync;

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    address: Address,
    endpoints: Vec<SocketAddr>,
    token: Option<HeaderValue>,
    settings: Settings,
    gate: Option<Arc<Gate>>,
    /// The bytes of the replies that are arriving now.
    in_flight: Arc<AtomicUsize>,
    _route: Option<Arc<SocketRoute>>,
}

impl Client {
    pub fn new(address: Address, settings: Settings) -> Result<Self, ClientError> {
        // The agent is normally on this host, so a proxy from the environment would only be one
        // more party to see the token. So would the target of a redirect.
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(4)
            .user_agent(concat!("opsctl/", env!("CARGO_PKG_VERSION")));
        let (mut endpoints, mut route) = (Vec::new(), None);
        let mut base = match &address {
            Address::Socket(path) => {
                let found =
                    SocketRoute::to(path).map_err(|error| bad_setting("the address", error));
                builder = route.insert(Arc::new(found?)).lead(builder);
                Url::parse("http://localhost").map_err(|error| bad_setting("the address", error))?
            }
            Address::Web(url) => {
                endpoints = resolve(url, &address, settings.timeout)?;
                url.clone()
            }
        };
        if base.scheme() == "https" {
            builder = settings.tls.apply(builder)?;
            if let Some(name) = &settings.tls.server_name {
                base.set_host(Some(name)).map_err(|error| bad_setting("the server name", error))?;
            }
        } else {
            // Avoids loading the system's certificates, which a bare host may not even have.
            builder = builder.tls_certs_only([]);
        }
        // Resolved once, so that whoever checks `endpoints` checks where requests really go.
        if let Some(name) = base.domain().filter(|_| !endpoints.is_empty()) {
            builder = builder.resolve_to_addrs(name, &endpoints);
        }
        let token = settings.token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let token = token.map(secret_header).transpose()?;
        let http = builder.build().map_err(|error| bad_setting("the TLS configuration", error))?;
        Ok(Self {
            http,
            base,
            address,
            endpoints,
            token,
            settings,
            gate: None,
            in_flight: Arc::default(),
            _route: route,
        })
    }

    pub(crate) fn with_gate(
        self,
        gate: impl Fn(&Self) -> Result<(), Problem> + Send + Sync + 'static,
    ) -> Self {
        Self { gate: Some(Arc::new(gate)), ..self }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// What a web address resolved to.
    pub(crate) fn endpoints(&self) -> &[SocketAddr] {
        &self.endpoints
    }

    /// Whether the other side has to prove who it is.
    pub(crate) fn verifies_agent(&self) -> bool {
        self.base.scheme() == "https" && !self.settings.tls.skip_verify
    }

    /// The namespace that the user chose. No request carries it unless it is added.
    pub fn namespace(&self) -> Option<&str> {
        self.settings.namespace.as_deref()
    }

    /// Starts a request for `/v1/` and these segments, each of which is escaped.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        self.request_at(method, &[&["v1"], path].concat())
    }

    pub(super) fn request_at(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let name = format!("{}/{}", self.address, path.join("/"));
        let timeout = self.settings.timeout;
        let request = Request {
            client: self,
            method,
            url,
            name,
            body: None,
            timeout,
            scale: 1,
            is_websocket: false,
        };
        match &self.settings.region {
            Some(region) => request.query("region", region),
            None => request,
        }
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }
}

/// The system's resolver cannot be interrupted, so it runs on a thread that can be left behind.
fn resolve(url: &Url, address: &Address, limit: Duration) -> Result<Vec<SocketAddr>, ClientError> {
    let host = url.host_str().unwrap_or_default();
    let target = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    if let Ok(literal) = target.parse() {
        return Ok(vec![literal]);
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    os::spawn_or_run(move || drop(sender.send(target.to_socket_addrs())));
    let url = address.to_string();
    match receiver.recv_timeout(limit) {
        // With no endpoints reqwest would use its own resolver, which panics without a thread.
        Ok(Ok(endpoints)) if endpoints.len() > 0 => Ok(endpoints.collect()),
        Ok(Err(error)) => Err(ClientError::Unreachable { url, cause: error.to_string() }),
        _ => Err(ClientError::Unreachable { url, cause: "its name did not resolve".into() }),
    }
}

/// As much of an error's text as arrives, up to a limit. The status is an answer without it.
async fn start_of(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < ERROR_LIMIT
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}

fn secret_header(token: &str) -> Result<HeaderValue, ClientError> {
    let mut header =
        HeaderValue::from_str(token).map_err(|error| bad_setting("the token", error))?;
    header.set_sensitive(true);
    Ok(header)
}

fn bad_setting(what: &str, error: impl std::fmt::Display) -> ClientError {
    let hint = "check the flags and the NOMAD_* variables";
    ClientError::Settings(Problem::new(format!("{what} is not usable: {error}"), hint))
}

#[derive(Clone)]
#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    method: Method,
    url: Url,
    /// How errors name it: without the query, and without credentials.
    name: String,
    body: Option<Vec<u8>>,
    timeout: Duration,
    /// Multiplies the limits on a whole list.
    scale: u16,
    is_websocket: bool,
}

/// An answer, and the token of its next page if it has one.
struct Page<T> {
    value: T,
    next: Option<String>,
}

impl Request<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    pub fn body(self, body: &impl Serialize) -> Self {
        Self { body: serde_json::to_vec(body).ok(), ..self }
    }

    /// Allows more time than usual, for a request that waits by design.
    pub fn patient(self, extra: Duration) -> Self {
        Self { timeout: self.timeout.saturating_add(extra), ..self }
    }

    /// For a list of the whole cluster, which may be larger and slower than any of one node.
    pub(super) fn large(self) -> Self {
        Self { scale: 4, ..self }
    }

    /// An answer that comes in one piece.
    pub async fn json<T: DeserializeOwned>(self) -> Result<T, ClientError> {
        match self.page(&mut Budget::new(self.scale)).await? {
            Page { value, next: None } => Ok(value),
            Page { .. } => Err(self.foreign("it sends only a part of its answer")),
        }
    }

    /// The start of a list.
    pub(super) async fn first_page<T: DeserializeOwned>(self) -> Result<Vec<T>, ClientError> {
        Ok(self.page(&mut Budget::new(self.scale)).await?.value)
    }

    /// Every page of a list.
    pub async fn pages<T: DeserializeOwned>(self) -> Result<Vec<T>, ClientError> {
        let all = async {
            let (mut items, mut budget) = (Vec::new(), Budget::new(self.scale));
            let mut request = self.clone();
            loop {
                let page = request.page::<Vec<T>>(&mut budget).await?;
                items.extend(page.value);
                let Some(next) = page.next else { return Ok(items) };
                request = self.clone().query("next_token", &next);
            }
        };
        let limit = self.timeout.saturating_mul(TIMEOUTS_PER_LIST * u32::from(self.scale));
        let late = |_| self.excessive(format!("its list has not ended after {limit:?}"));
        tokio::time::timeout(limit, all).await.map_err(late)?
    }

    async fn page<T: DeserializeOwned>(&self, budget: &mut Budget) -> Result<Page<T>, ClientError> {
        let (headers, body) = self.whole().await?;
        // A token holds a job's id, which need not be ASCII.
        let next = headers.get("x-nomad-nexttoken").filter(|token| !token.is_empty());
        let next = next.map(|token| str::from_utf8(token.as_bytes())).transpose();
        let next = next.map_err(|_| self.foreign("its next-page token is not text"))?;
        budget.spend(&body, next).map_err(|cause| self.excessive(cause))?;
        let value = serde_json::from_slice(&body).map_err(|error| self.foreign(error))?;
        Ok(Page { value, next: next.map(str::to_owned) })
    }

    /// The body as it is; also for requests whose answer does not matter.
    pub async fn bytes(self) -> Result<Vec<u8>, ClientError> {
        Ok(self.whole().await?.1)
    }

    /// The index of the state that the answer shows.
    pub(super) async fn index(self) -> Result<u64, ClientError> {
        let (headers, _) = self.whole().await?;
        let index = headers.get("x-nomad-index").and_then(|it| it.to_str().ok()?.parse().ok());
        index.ok_or_else(|| self.foreign("its answer has no index"))
    }

    /// A successful response whose body the caller reads, with no limit on time or size.
    pub async fn stream(self) -> Result<Response, ClientError> {
        self.in_time(self.send()).await
    }

    /// The connection, once the agent has agreed to make it a WebSocket.
    pub(super) async fn websocket(self) -> Result<reqwest::Upgraded, ClientError> {
        let request = Self { is_websocket: true, ..self };
        let upgrade =
            async { request.send().await?.upgrade().await.map_err(|it| request.foreign(it)) };
        request.in_time(upgrade).await
    }

    async fn whole(&self) -> Result<(reqwest::header::HeaderMap, Vec<u8>), ClientError> {
        self.in_time(async {
            let response = self.send().await?;
            Ok((response.headers().clone(), self.read(response).await?))
        })
        .await
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, ClientError> {
        let late = |_| ClientError::TimedOut { url: self.name.clone(), waited: self.timeout };
        tokio::time::timeout(self.timeout, work).await.map_err(late)?
    }

    async fn send(&self) -> Result<Response, ClientError> {
        let mut waits = WAITS_WHEN_BUSY.into_iter();
        loop {
            let response = self.build()?.send().await.map_err(|error| self.broken(&error))?;
            let status = response.status();
            if status.is_success() || self.is_websocket && status == StatusCode::SWITCHING_PROTOCOLS
            {
                return Ok(response);
            }
            match waits.next().filter(|_| status == StatusCode::TOO_MANY_REQUESTS) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => {
                    let body = start_of(response).await;
                    return Err(ClientError::from_status(
                        self.name.clone(),
                        status.as_u16(),
                        &body,
                    ));
                }
            }
        }
    }

    fn build(&self) -> Result<reqwest::RequestBuilder, ClientError> {
        let Client { http, token, settings, gate, .. } = self.client;
        let has_secret =
            token.is_some() || settings.http_auth.is_some() || self.url.password().is_some();
        if let Some(gate) = gate.as_ref().filter(|_| has_secret) {
            gate(self.client).map_err(ClientError::Settings)?;
        }
        let mut request = http.request(self.method.clone(), self.url.clone());
        if let Some(token) = token {
            request = request.header("x-nomad-token", token);
        }
        if let Some(auth) = &settings.http_auth {
            let (user, password) = auth.split_once(':').unwrap_or((auth, ""));
            request = request.basic_auth(user, Some(password));
        }
        if self.is_websocket {
            request = request.header("connection", "Upgrade").header("upgrade", "websocket");
            request = request
                .header("sec-websocket-version", "13")
                .header("sec-websocket-key", generate_key());
        }
        if let Some(body) = &self.body {
            request = request.header("content-type", "application/json").body(body.clone());
        }
        Ok(request)
    }

    async fn read(&self, mut response: Response) -> Result<Vec<u8>, ClientError> {
        if response.content_length().is_some_and(|length| length > limits::BYTES as u64) {
            return Err(self.excessive(limits::over(limits::BYTES)));
        }
        let mut body = Body::new(&self.client.in_flight);
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(&error))? {
            body.push(&chunk).map_err(|cause| self.excessive(cause))?;
        }
        Ok(body.finish())
    }

    fn excessive(&self, cause: String) -> ClientError {
        ClientError::Excessive { url: self.name.clone(), cause }
    }

    fn broken(&self, error: &reqwest::Error) -> ClientError {
        ClientError::from_transport(self.name.clone(), error, self.timeout)
    }

    fn foreign(&self, cause: impl ToString) -> ClientError {
        let cause = crate::model::text::shorten(&cause.to_string(), 200).into_owned();
        ClientError::Foreign { url: self.name.clone(), cause }
    }
}
