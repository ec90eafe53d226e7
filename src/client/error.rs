//! Why a request failed.

use std::error::Error;
use std::time::Duration;

use crate::model::{Problem, text};
use crate::os;

/// Each variant names the request by its full address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Settings(Problem),
    #[error("cannot reach {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("no secure connection to {url}: {cause}")]
    Tls { url: String, cause: String },
    #[error("{url} did not answer within {waited:?}")]
    TimedOut { url: String, waited: Duration },
    #[error("{url} answered {status}: {body}")]
    Status { url: String, status: u16, body: String },
    #[error("{url} did not answer like an agent: {cause}")]
    Foreign { url: String, cause: String },
    /// The answer is past one of the client's limits, and none of it is used.
    #[error("gave up on {url}: {cause}")]
    Excessive { url: String, cause: String },
    /// This says nothing about the other side.
    #[error("opsctl has no descriptor left to ask {url}: {cause}")]
    NoDescriptor { url: String, cause: String },
}

impl ClientError {
    pub(super) fn from_transport(url: String, error: &reqwest::Error, waited: Duration) -> Self {
        let causes =
            std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| error.source());
        let root = causes.last();
        let cause = root.map(ToString::to_string).unwrap_or_default();
        // rustls's errors reach us inside I/O errors that hide their type.
        let about_tls = ["certificate", "fatal alert", "corrupt message", "tls"];
        if error.is_timeout() {
            Self::TimedOut { url, waited }
        } else if root.and_then(|it| it.downcast_ref()).is_some_and(os::is_out_of_descriptors) {
            Self::NoDescriptor { url, cause }
        } else if about_tls.iter().any(|word| cause.to_lowercase().contains(word)) {
            Self::Tls { url, cause }
        } else if error.is_connect() {
            Self::Unreachable { url, cause }
        } else {
            Self::Foreign { url, cause }
        }
    }

    pub(super) fn from_status(url: String, status: u16, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let body = body.split_whitespace().collect::<Vec<_>>().join(" ");
        Self::Status { url, status, body: text::shorten(&body, 600).into_owned() }
    }

    /// Only a 404 means that something is gone: ACLs hide things behind a 500.
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { status: 404, .. })
    }

    pub(crate) fn is_denied(&self) -> bool {
        matches!(self, Self::Status { status: 401 | 403, .. })
            || matches!(self, Self::Status { status: 500, body, .. }
                if body.contains("Permission denied") || body.contains("ACL token"))
    }

    pub fn hint(&self) -> &str {
        match self {
            Self::Settings(problem) => &problem.hint,
            _ if self.is_denied() => {
                "set NOMAD_TOKEN to an unexpired token with the rights listed in docs/nomad.md"
            }
            Self::Unreachable { cause, .. } if cause.contains("denied") => {
                "the embedded agent admits only its own user and root; run as one of them"
            }
            Self::Unreachable { .. } => {
                "check that the agent is running and that this is its address"
            }
            Self::Tls { cause, .. } if cause.contains("corrupt message") => {
                "this agent may have no TLS; start the address with http://"
            }
            Self::Tls { .. } => {
                "check NOMAD_CACERT, NOMAD_CLIENT_CERT, NOMAD_CLIENT_KEY and NOMAD_TLS_SERVER_NAME"
            }
            Self::TimedOut { .. } => {
                "the agent is frozen or overloaded; look at its process, or raise --request-timeout"
            }
            Self::Status { status: 400, body, .. } if body.contains("HTTPS") => {
                "this agent wants TLS; start the address with https://"
            }
            Self::Status { status: 300..400, .. } => {
                "redirects are not followed, so that the token goes nowhere else; name the agent itself"
            }
            Self::Status { status: 429, .. } => {
                "the agent has too many connections from this address; try again"
            }
            Self::Status { body, .. } if body.contains("Task not running") => {
                "it has stopped or is restarting; `opsctl alloc status` shows its state"
            }
            Self::Status { status: 500, body, .. } if body.contains("rpc error") => {
                "check that the agent can reach its servers"
            }
            Self::Status { status: 503, body, .. } if body.contains("cannot save its state") => {
                "free some space in the agent's data folder, or make it writable; the agent then recovers by itself"
            }
            Self::Status { .. } => "check the address, and look at the agent's log",
            Self::Foreign { .. } => "check that this is the address of a Nomad or opsctl agent",
            Self::Excessive { .. } => {
                "check the address, and any proxy in front of the agent; docs/nomad.md lists the limits"
            }
            Self::NoDescriptor { .. } => {
                "raise the limit on open files (ulimit -n), or end what holds the host's descriptors"
            }
        }
    }
}

impl From<ClientError> for Problem {
    fn from(error: ClientError) -> Self {
        Self::new(error.to_string(), error.hint())
    }
}
