//! The job that runs `doctor` on the nodes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::model::NodeListing;
use crate::model::text::shell_words;

/// Always the same, because an ACL policy is attached to a job by its id.
pub const JOB_ID: &str = "opsctl-fleet-doctor";
pub(super) const TASK: &str = "doctor";
const CPU_MHZ: u32 = 50;
const MEMORY_MB: u32 = 128;

/// Which nodes. An empty list stands for all.
#[derive(Clone, Debug, Default)]
pub struct NodeFilter {
    pub datacenters: Vec<String>,
    pub pool: Option<String>,
    pub classes: Vec<String>,
}

impl NodeFilter {
    pub(crate) fn covers(&self, node: &NodeListing) -> bool {
        let among = |chosen: &[String], value| chosen.is_empty() || chosen.contains(value);
        among(&self.datacenters, &node.datacenter)
            && among(self.pool.as_slice(), &node.pool)
            && among(&self.classes, &node.class)
    }
}

#[derive(Clone, Debug)]
pub struct DoctorJob {
    pub namespace: String,
    pub filter: NodeFilter,
    /// Where the nodes have opsctl.
    pub program: String,
    /// How a task reaches its own node's agent.
    pub agent_address: String,
    /// The rules for `doctor --ignore`.
    pub ignore: Vec<String>,
    pub timeout: Duration,
    /// Names this run's group. Nomad does not run a job again that it has run before.
    pub nonce: String,
}

impl DoctorJob {
    pub(super) fn group(&self) -> String {
        format!("run-{}", self.nonce)
    }

    /// The flags of `fleet doctor` that choose the same nodes and the same program.
    pub(crate) fn flags(&self) -> impl Iterator<Item = String> {
        let NodeFilter { datacenters, pool, classes } = &self.filter;
        let program = std::slice::from_ref(&self.program);
        let flags = [
            ("datacenter", &datacenters[..]),
            ("pool", pool.as_slice()),
            ("class", classes),
            ("program", program),
            ("ignore", &self.ignore),
        ];
        flags
            .into_iter()
            .flat_map(|(flag, values)| values.iter().map(move |it| format!("--{flag}={it}")))
    }

    /// What an operator needs to know of [`Self::spec`] in order to agree to it.
    pub fn summary(&self) -> Vec<(&'static str, String)> {
        let NodeFilter { datacenters, pool, classes } = &self.filter;
        let chosen =
            [("datacenter", &datacenters[..]), ("pool", pool.as_slice()), ("class", classes)];
        let chosen = chosen.iter().filter(|(_, names)| !names.is_empty());
        let chosen: Vec<_> =
            chosen.map(|(kind, names)| format!("{kind} {}", names.join(" or "))).collect();
        let command = [vec![self.program.clone()], self.arguments()].concat();
        vec![
            ("job", format!("{JOB_ID}, sysbatch, in namespace {}", self.namespace)),
            ("nodes", if chosen.is_empty() { "all".to_owned() } else { chosen.join(", ") }),
            ("runs", shell_words(&command)),
            ("with", format!("raw_exec, {CPU_MHZ} MHz and {MEMORY_MB} MB, at the lowest priority")),
        ]
    }

    /// A node that cannot see everything in time should still report what it did see.
    fn node_timeout(&self) -> String {
        format!("{}s", (self.timeout / 2).as_secs().max(1))
    }

    fn arguments(&self) -> Vec<String> {
        let own = [
            "doctor",
            "--json",
            "--address",
            &self.agent_address,
            "--timeout",
            &self.node_timeout(),
        ];
        let ignore = self.ignore.iter().map(|rule| format!("--ignore={rule}"));
        own.map(str::to_owned).into_iter().chain(ignore).collect()
    }

    /// Nomad's JSON. It holds no token: the task uses the identity that Nomad gives it.
    pub fn spec(&self, now: Timestamp) -> Value {
        let NodeFilter { datacenters, pool, classes } = &self.filter;
        let of_class = (!classes.is_empty()).then(|| {
            let classes = classes.join(",");
            json!({"LTarget": "${node.class}", "Operand": "set_contains_any", "RTarget": classes})
        });
        let (arguments, limit) = (self.arguments(), self.node_timeout());
        let expires = now.checked_add(self.timeout.saturating_add(Duration::from_mins(1)));
        json!({
            "ID": JOB_ID,
            "Name": JOB_ID,
            "Namespace": self.namespace,
            "Type": "sysbatch",
            // The lowest, so that it never preempts the work that it came to look at.
            "Priority": 1,
            "Datacenters": if datacenters.is_empty() { json!(["*"]) } else { json!(datacenters) },
            "NodePool": pool.as_deref().unwrap_or("all"),
            "Constraints": of_class.as_slice(),
            "Meta": {"expires": expires.unwrap_or(Timestamp::MAX)},
            "TaskGroups": [{
                "Name": self.group(),
                "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
                "EphemeralDisk": {"SizeMB": 40},
                "Tasks": [{
                    "Name": TASK,
                    "Driver": "raw_exec",
                    "Config": {"command": self.program, "args": arguments},
                    "Env": {"OPSCTL_FLEET_RUN": self.nonce, "OPSCTL_REQUEST_TIMEOUT": limit},
                    "Identity": {"Env": true},
                    "Resources": {"CPU": CPU_MHZ, "MemoryMB": MEMORY_MB},
                    "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 16},
                }],
            }],
        })
    }
}
