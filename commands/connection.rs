//! The flags and variables that say which agent to talk to, and how.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use opsctl::client::{Address, Settings, Tls};
use opsctl::model::duration;
use opsctl::survey::Target;

use super::Failure;

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options")]
pub(super) struct Connection {
    /// The agent: HOST:PORT, http://, https:// or unix:///PATH
    ///
    /// Defaults to OPSCTL_ADDR, then NOMAD_ADDR, then the agent found on this host. As for Nomad's
    /// own client, the rest comes from NOMAD_TOKEN, NOMAD_CACERT, NOMAD_CAPATH, NOMAD_CLIENT_CERT,
    /// NOMAD_CLIENT_KEY, NOMAD_TLS_SERVER_NAME, NOMAD_SKIP_VERIFY and NOMAD_HTTP_AUTH.
    #[arg(long, global = true)]
    address: Option<String>,

    /// The namespace of the job that is named. Diagnosis always covers them all
    #[arg(long, global = true, env = "NOMAD_NAMESPACE", hide_short_help = true)]
    namespace: Option<String>,

    /// The region to forward requests to
    #[arg(long, global = true, env = "NOMAD_REGION", hide_short_help = true)]
    region: Option<String>,

    /// How long one request may take
    #[arg(long, global = true, env = "OPSCTL_REQUEST_TIMEOUT", hide_short_help = true)]
    #[arg(value_name = "DURATION", default_value = "5s", value_parser = duration::parse)]
    request_timeout: Duration,

    /// Send the token to a local agent that runs as this user. Root and you are always trusted
    #[arg(long, global = true, env = "OPSCTL_AGENT_USER", hide_short_help = true)]
    #[arg(value_name = "USER")]
    agent_user: Option<String>,

    /// The container engine's socket, if it is not the one in the agent's settings
    #[arg(long, global = true, env = "OPSCTL_ENGINE", hide_short_help = true)]
    #[arg(value_name = "SOCKET", value_parser = engine_socket)]
    engine: Option<String>,
}

impl Connection {
    /// What a suggested command needs in order to reach the same agent.
    pub(super) fn flags(&self) -> Vec<String> {
        let address = self.address.as_ref().and_then(|text| text.parse::<Address>().ok());
        let flags =
            [("--address", address.map(|it| it.to_string())), ("--engine", self.engine.clone())];
        let given = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        given.flatten().collect()
    }

    /// The variables that give a child process the same connection. Unlike flags, they do not show
    /// other users a password in the address.
    pub(super) fn variables(&self) -> Vec<(&'static str, String)> {
        let variables = [
            ("OPSCTL_ADDR", self.address.clone()),
            ("NOMAD_REGION", self.region.clone()),
            ("OPSCTL_AGENT_USER", self.agent_user.clone()),
            ("OPSCTL_REQUEST_TIMEOUT", Some(format!("{:?}", self.request_timeout))),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// With this address, whatever was named.
    pub(super) fn at(&self, address: &Address) -> Self {
        Self { address: Some(address.to_string()), ..self.clone() }
    }

    pub(super) fn namespace(&self) -> Option<String> {
        self.namespace.clone().filter(|name| !name.is_empty())
    }

    pub(super) fn target(&self) -> Result<Target, Failure> {
        let named = [
            ("--address", self.address.clone()),
            ("OPSCTL_ADDR", variable("OPSCTL_ADDR")),
            ("NOMAD_ADDR", variable("NOMAD_ADDR")),
        ];
        let address = named.into_iter().find_map(|(source, text)| {
            let parsed =
                text?.parse().map_err(|error| format!("{source} is not an address: {error}"));
            Some(parsed.map_err(|message| Failure::usage(message, "correct or unset it")))
        });
        let skip_verify = switch(&variable("NOMAD_SKIP_VERIFY").unwrap_or_default())
            .map_err(|hint| Failure::usage("NOMAD_SKIP_VERIFY is neither on nor off", hint))?;
        let path = |name| variable(name).map(PathBuf::from);
        let chosen = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        Ok(Target {
            address: address.transpose()?,
            agent_user: chosen(&self.agent_user),
            engine: self.engine.clone(),
            settings: Settings {
                token: variable("NOMAD_TOKEN"),
                http_auth: variable("NOMAD_HTTP_AUTH"),
                region: chosen(&self.region),
                namespace: self.namespace(),
                timeout: self.request_timeout,
                tls: Tls {
                    ca_cert: path("NOMAD_CACERT"),
                    ca_path: path("NOMAD_CAPATH"),
                    client_cert: path("NOMAD_CLIENT_CERT"),
                    client_key: path("NOMAD_CLIENT_KEY"),
                    server_name: variable("NOMAD_TLS_SERVER_NAME"),
                    skip_verify,
                },
            },
        })
    }
}

fn engine_socket(text: &str) -> Result<String, &'static str> {
    match text.parse() {
        Ok(Address::Socket(path)) => Ok(path.display().to_string()),
        _ => Err("use /PATH or unix:///PATH"),
    }
}

/// Trimmed, because an environment file saved on Windows leaves a carriage return on each value.
fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads a variable that turns something on or off.
pub(super) fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.trim().to_ascii_lowercase() {
        "1" | "t" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "f" | "false" | "no" | "off" => Ok(false),
        _ => Err("use true or false"),
    }
}
