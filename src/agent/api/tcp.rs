//! The API over TCP: never without a token, and beyond loopback never without TLS.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{self, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use uuid::Uuid;

use super::connections::Connections;
use crate::agent::StartError;
use crate::os;

const MAX_CONNECTIONS: usize = 256;
/// For the TLS handshake, and then for the head of each request.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const TOKEN_LENGTHS: std::ops::RangeInclusive<usize> = 16..=1024;

/// The operator's settings for the TCP listener.
pub struct Tcp {
    pub address: SocketAddr,
    /// `None`: `agent.token` in the data folder, which is made if it is not there.
    pub token_file: Option<PathBuf>,
    /// The certificate chain and its key, as PEM files.
    pub tls: Option<(PathBuf, PathBuf)>,
}

pub(crate) struct TcpServer {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    token: Token,
    pub token_file: PathBuf,
    pub url: String,
}

impl TcpServer {
    pub(crate) async fn bind(tcp: &Tcp, data: &Path) -> Result<Self, StartError> {
        if tcp.tls.is_none() && !tcp.address.ip().to_canonical().is_loopback() {
            return Err(StartError::Setting {
                message: format!("{} is not a loopback address, so it needs TLS", tcp.address),
                hint: "add --tls-cert and --tls-key, or listen on 127.0.0.1",
            });
        }
        let tls = tcp.tls.as_ref().map(|(cert, key)| acceptor(cert, key)).transpose()?;
        let token_file = match &tcp.token_file {
            Some(path) => path.clone(),
            None => own_token_file(data).map_err(StartError::io("write agent.token"))?,
        };
        let token = Token::read(&token_file)?;
        let failed = || StartError::io(format!("listen on {}", tcp.address));
        let listener = TcpListener::bind(tcp.address).await.map_err(failed())?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().map_err(failed())?);
        Ok(Self { listener, tls, token, token_file, url })
    }

    /// Never returns. Dropping it closes every connection.
    pub(crate) async fn serve(self, router: Router) {
        let router = router.layer(middleware::from_fn_with_state(self.token, require_token));
        let mut connections = Connections::new(MAX_CONNECTIONS);
        loop {
            connections.make_room().await;
            let Ok((stream, _)) = self.listener.accept().await else {
                // The agent is probably out of descriptors.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let (tls, router) = (self.tls.clone(), router.clone());
            connections.spawn(|connection| async move {
                let Some(tls) = tls else {
                    return connection.serve(stream, router, Some(READ_TIMEOUT)).await;
                };
                if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, tls.accept(stream)).await {
                    connection.serve(stream, router, Some(READ_TIMEOUT)).await;
                }
            });
        }
    }
}

fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, StartError> {
    let unusable = |path: &Path, cause: &dyn std::fmt::Display| StartError::Setting {
        message: format!("cannot use {} for TLS: {cause}", path.display()),
        hint: "--tls-cert and --tls-key are a certificate and its own key, as PEM files",
    };
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.map_err(|cause| unusable(cert, &cause))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable(key, &cause))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret));
    Ok(Arc::new(config.map_err(|cause| unusable(cert, &cause))?).into())
}

fn own_token_file(data: &Path) -> io::Result<PathBuf> {
    let path = data.join("agent.token");
    if !fs::metadata(&path).is_ok_and(|file| file.len() > 0) {
        let mut file = os::create_file(&path, File::options().write(true), None)?;
        file.write_all(format!("{}\n", Uuid::new_v4()).as_bytes())?;
        file.sync_all()?;
    }
    Ok(path)
}

/// A digest, so that the time that a comparison takes says nothing about the token.
#[derive(Clone, Copy, PartialEq)]
struct Token([u8; 32]);

impl Token {
    fn of(text: &str) -> Self {
        Self(Sha256::digest(text).into())
    }

    fn read(path: &Path) -> Result<Self, StartError> {
        let unusable = |what: &str, hint| StartError::Setting {
            message: format!("the token file {} {what}", path.display()),
            hint,
        };
        let unreadable =
            |cause| unusable(&format!("cannot be read: {cause}"), "check --token-file");
        if os::is_open_to_all(path).map_err(unreadable)? {
            let hint = "whoever has the token can run commands as you; keep other users from it (chmod o-rw, or icacls)";
            return Err(unusable("is open to every user", hint));
        }
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(4096)));
        let text = text.map_err(unreadable)?;
        let token = text.trim_start_matches('\u{feff}').trim();
        if !TOKEN_LENGTHS.contains(&token.len()) || !token.bytes().all(|b| b.is_ascii_graphic()) {
            let what = "must hold one word of 16 to 1024 ASCII characters";
            return Err(unusable(what, "leave out --token-file, and the agent makes a token"));
        }
        Ok(Self::of(token))
    }

    fn offered(headers: &HeaderMap) -> Option<Self> {
        let text = |name| headers.get(name)?.to_str().ok();
        let bearer = || {
            text("authorization")?.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("bearer"))
        };
        text("x-nomad-token").or_else(|| Some(bearer()?.1)).map(str::trim).map(Self::of)
    }
}

async fn require_token(
    extract::State(token): extract::State<Token>,
    request: Request,
    next: Next,
) -> Response {
    if Token::offered(request.headers()) == Some(token) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, [(header::CONNECTION, "close")], "Permission denied").into_response()
}
