//! Services and their checks.
//!
//! A check that cannot be run is a warning, and the job runs without it. Only with `check_restart`
//! is it an error, since the task would then behave differently.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::encode::{name, nanos};
use super::fields::{Fields, quote};
use crate::model::job::{Check, CheckRestart, Group, HttpProbe, OnUpdate, Probe, Service};

/// Nomad's limit on a check's interval and timeout.
const SHORTEST: Duration = Duration::from_secs(1);
const MAX_CHECKS: usize = 100;

const ON_UPDATE: [(&str, OnUpdate); 3] = [
    ("require_healthy", OnUpdate::RequireHealthy),
    ("ignore_warnings", OnUpdate::IgnoreWarnings),
    ("ignore", OnUpdate::Ignore),
];

/// Each block comes with the name of the task that it is in, if it is in one.
pub(super) fn list(
    blocks: Vec<(Option<String>, Fields)>,
    job: &str,
    group: &Group,
) -> Vec<Service> {
    let mut room = MAX_CHECKS;
    let decode = |(owner, fields)| decode(fields, owner, job, group, &mut room);
    let mut services: Vec<_> = blocks.into_iter().filter_map(decode).collect();
    // The JSON lists a service under its task, so this is the order in which it is read back.
    services
        .sort_by_key(|it| group.tasks.iter().position(|task| Some(&task.name) == it.task.as_ref()));
    services
}

fn decode(
    mut fields: Fields,
    owner: Option<String>,
    job: &str,
    group: &Group,
    room: &mut usize,
) -> Option<Service> {
    if fields.take("Connect").is_some_and(Value::is_object) {
        fields.error(
            "Connect",
            "`connect` is not supported by the embedded agent: there is no Consul",
        );
    }
    let restart = fields.object("CheckRestart").map(|it| check_restart(it, None));
    let checks = fields.objects("Checks");
    let (mut service, on_update) = fields.or_ignore("the `service` is ignored", |fields| {
        if fields.text("Provider").as_deref() != Some("nomad") {
            let what = "the service is not registered in Consul, and the agent runs its checks";
            fields.warn("", format!("{what}; set `provider = \"nomad\"` to say so"));
        }
        let base =
            [job, &group.name].into_iter().chain(owner.as_deref()).collect::<Vec<_>>().join("-");
        let names = [
            ("${JOB}", job),
            ("${TASKGROUP}", &group.name),
            ("${TASK}", owner.as_deref().unwrap_or_default()),
            ("${BASE}", &base),
        ];
        let name = fields.text("Name").unwrap_or_else(|| base.clone());
        let service = Service {
            name: names.iter().fold(name, |name, (variable, value)| name.replace(variable, value)),
            task: owner.or(task(fields, group)),
            port: port(fields, group),
            address: fields.text("Address"),
            tags: fields.texts("Tags"),
            checks: Vec::new(),
        };
        (service, fields.choice("OnUpdate", "on_update", &ON_UPDATE))
    })?;
    for mut fields in checks {
        let own = fields.object("CheckRestart").map(|it| check_restart(it, restart));
        let restart = own.or(restart).filter(|it| it.limit > 0);
        let mut read = |fields: &mut Fields| {
            match room.checked_sub(1) {
                Some(left) => *room = left,
                None => fields.error("", format!("a group has at most {MAX_CHECKS} checks")),
            }
            check(fields, &service, group, on_update, restart)
        };
        let check = match restart {
            Some(_) => Some(read(&mut fields)),
            None => fields.or_ignore("the `check` is not run", read),
        };
        service.checks.extend(check);
    }
    Some(service)
}

fn check(
    fields: &mut Fields,
    service: &Service,
    group: &Group,
    on_update: Option<OnUpdate>,
    restart: Option<CheckRestart>,
) -> Check {
    let [interval, timeout] =
        [("Interval", "interval"), ("Timeout", "timeout")].map(|(key, word)| {
            let time = fields.duration(key).unwrap_or_default();
            if time < SHORTEST {
                fields.error(key, format!("a check's `{word}` must be at least \"1s\""));
            }
            time
        });
    let mut threshold = |key, word| fields.number(key, word, 0..=u32::MAX).unwrap_or(0).max(1);
    let check = Check {
        successes_to_pass: threshold("SuccessBeforePassing", "success_before_passing"),
        failures_to_fail: threshold("FailuresBeforeCritical", "failures_before_critical"),
        name: fields.text("Name").unwrap_or_else(|| format!("service: {:?} check", service.name)),
        probe: probe(fields),
        task: task(fields, group).or_else(|| service.task.clone()),
        port: port(fields, group).or_else(|| service.port.clone()),
        interval,
        timeout,
        on_update: (fields.choice("OnUpdate", "on_update", &ON_UPDATE))
            .or(on_update)
            .unwrap_or(OnUpdate::RequireHealthy),
        restart,
    };
    match check.probe {
        Probe::Script(_) if check.task.is_none() => {
            fields.error("", "a script check needs a `task`")
        }
        Probe::Tcp | Probe::Http(_) if check.port.is_none() => {
            fields.error("", "it needs a `port`")
        }
        _ => {}
    }
    check
}

fn probe(fields: &mut Fields) -> Probe {
    match fields.text("Type").unwrap_or_default().to_lowercase().as_str() {
        "tcp" => Probe::Tcp,
        "http" => {
            let mut headers = fields.pairs("Header");
            headers.sort_by(|one, other| one.0.cmp(&other.0));
            let protocols = [("http", false), ("https", true)];
            Probe::Http(HttpProbe {
                is_https: fields.choice("Protocol", "protocol", &protocols).unwrap_or_default(),
                skips_verification: fields.flag("TLSSkipVerify").unwrap_or_default(),
                server_name: fields.text("TLSServerName"),
                method: fields.text("Method").unwrap_or_else(|| "GET".to_owned()),
                path: fields.text("Path").unwrap_or_else(|| "/".to_owned()),
                headers,
                body: fields.text("Body").unwrap_or_default(),
            })
        }
        "script" => {
            let command = fields.text("Command");
            if command.is_none() {
                fields.error("", "a script check needs a `command`");
            }
            Probe::Script(command.into_iter().chain(fields.texts("Args")).collect())
        }
        other => {
            let known = "the embedded agent has http, tcp and script checks";
            fields.error("Type", format!("{known}, not {}", quote(other)));
            Probe::Script(Vec::new())
        }
    }
}

/// A check's own block changes only the settings that it names.
fn check_restart(mut fields: Fields, base: Option<CheckRestart>) -> CheckRestart {
    let base = base.unwrap_or(CheckRestart { limit: 0, grace: SHORTEST, ignores_warnings: false });
    let limit = fields.number("Limit", "limit", 0..=u32::MAX).filter(|it| *it > 0);
    let restart = CheckRestart {
        limit: limit.unwrap_or(base.limit),
        grace: fields.duration("Grace").unwrap_or(base.grace),
        ignores_warnings: fields.flag("IgnoreWarnings") == Some(true) || base.ignores_warnings,
    };
    fields.finish(&[]);
    restart
}

fn task(fields: &mut Fields, group: &Group) -> Option<String> {
    let name = fields.text("TaskName")?;
    if group.task(&name).is_none() {
        fields.error("TaskName", format!("the group has no task {}", quote(&name)));
    }
    Some(name)
}

fn port(fields: &mut Fields, group: &Group) -> Option<String> {
    let label = fields.text("PortLabel")?;
    let is_known = group.ports.iter().any(|it| it.label == label) || label.parse::<u16>().is_ok();
    if !is_known && !label.contains("${") {
        fields.error("PortLabel", format!("the group's `network` has no port {}", quote(&label)));
    }
    Some(label)
}

/// The services of one task, or of the group itself.
pub(super) fn encode(group: &Group, task: Option<&str>) -> Value {
    let service = |service: &Service| {
        json!({
            "Name": service.name,
            "Provider": "nomad",
            "PortLabel": service.port,
            "Address": service.address,
            "Tags": service.tags,
            "Checks": service.checks.iter().map(encode_check).collect::<Value>(),
        })
    };
    group.services.iter().filter(|it| it.task.as_deref() == task).map(service).collect()
}

fn encode_check(check: &Check) -> Value {
    let mut json = match &check.probe {
        Probe::Tcp => json!({"Type": "tcp"}),
        Probe::Script(words) => {
            json!({"Type": "script", "Command": words.first(), "Args": words.get(1..)})
        }
        Probe::Http(http) => {
            let mut headers = BTreeMap::<_, Vec<_>>::new();
            http.headers.iter().for_each(|(name, it)| headers.entry(name).or_default().push(it));
            json!({
                "Type": "http",
                "Protocol": if http.is_https { "https" } else { "http" },
                "TLSSkipVerify": http.skips_verification,
                "TLSServerName": http.server_name,
                "Method": http.method,
                "Path": http.path,
                "Header": headers,
                "Body": http.body,
            })
        }
    };
    let restart = check.restart.map(|it| {
        json!({"Limit": it.limit, "Grace": nanos(it.grace), "IgnoreWarnings": it.ignores_warnings})
    });
    for (key, value) in [
        ("Name", json!(check.name)),
        ("TaskName", json!(check.task)),
        ("PortLabel", json!(check.port)),
        ("Interval", json!(nanos(check.interval))),
        ("Timeout", json!(nanos(check.timeout))),
        ("OnUpdate", json!(name(&ON_UPDATE, check.on_update))),
        ("SuccessBeforePassing", json!(check.successes_to_pass)),
        ("FailuresBeforeCritical", json!(check.failures_to_fail)),
        ("CheckRestart", json!(restart)),
    ] {
        json[key] = value;
    }
    json
}
