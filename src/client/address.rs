//! Where an agent listens.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use url::Url;

use crate::model::path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Socket(PathBuf),
    /// `http` or `https`. It may hold a user and password, which are never shown.
    Web(Url),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; use HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix:///PATH")]
pub struct BadAddress(String);

impl FromStr for Address {
    type Err = BadAddress;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let url = match text.split_once("://") {
            Some(("unix", "")) => return Err(BadAddress("the path is empty".to_owned())),
            Some(("unix", path)) => return Ok(Self::Socket(path.into())),
            None if text.starts_with(['/', '.']) || path::is_windows(text) => {
                return Ok(Self::Socket(text.into()));
            }
            None => Url::parse(&format!("http://{text}")),
            Some(_) => Url::parse(text),
        };
        let url = url.map_err(|error| BadAddress(error.to_string()))?;
        match url.scheme() {
            "http" | "https" => Ok(Self::Web(url)),
            other => Err(BadAddress(format!("no agent speaks {other}"))),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(f, "unix://{}", path.display()),
            Self::Web(url) => {
                let origin = url.origin().ascii_serialization();
                write!(f, "{origin}{}", url.path().trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_form_is_understood_and_no_password_is_shown() {
        for (typed, shown) in [
            ("10.0.0.1:4646", "http://10.0.0.1:4646"),
            ("[::1]:4646\r\n", "http://[::1]:4646"),
            ("https://me:secret@nomad.test/under/", "https://nomad.test/under"),
            ("unix:///run/a b.sock", "unix:///run/a b.sock"),
            (r"C:\a b\agent.sock", r"unix://C:\a b\agent.sock"),
            ("/run/agent.sock", "unix:///run/agent.sock"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), shown);
        }
        for typed in ["", "unix://", "ftp://host", "host:port"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
