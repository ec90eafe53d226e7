//! What a group offers on a port, and how to tell that it works.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    /// `None`: it is the whole group's.
    pub task: Option<String>,
    /// A label of one of the group's ports, or a number.
    pub port: Option<String>,
    /// `None`: the node's address.
    pub address: Option<String>,
    pub tags: Vec<String>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    /// Its own or else its service's, as is `port`.
    pub task: Option<String>,
    pub port: Option<String>,
    pub interval: Duration,
    pub timeout: Duration,
    pub on_update: OnUpdate,
    /// How many results in a row it takes to change the status. At least one.
    pub successes_to_pass: u32,
    pub failures_to_fail: u32,
    pub restart: Option<CheckRestart>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Tcp,
    Http(HttpProbe),
    /// The program and its arguments, which run inside the check's task.
    Script(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpProbe {
    pub is_https: bool,
    pub skips_verification: bool,
    /// The name that the certificate must have, if that is not the address.
    pub server_name: Option<String>,
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// What an allocation needs of a check in order to count as healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnUpdate {
    RequireHealthy,
    IgnoreWarnings,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRestart {
    /// After this many failures in a row the task is restarted.
    pub limit: u32,
    /// Failures this soon after the task's start do not count.
    pub grace: Duration,
    pub ignores_warnings: bool,
}
