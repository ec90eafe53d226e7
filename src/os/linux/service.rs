//! What a restart of the agent depends on: its systemd unit, its disks and its executors' sockets.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::host::current_user;
use crate::model::{Disk, Pid, Process, Unit, duration};

const PROPERTIES: &str = "--property=MainPID,KillMode,KillSignal,RestartKillSignal,\
                          TimeoutStopUSec,Type,PrivateTmp,ExecStop,NeedDaemonReload";

/// The service whose main process is `agent` or the script that started it. Being in a service's
/// cgroup is not enough: an agent that was started by hand is in the cgroup of sshd or cron.
pub(crate) fn unit_of(agent: &Process) -> io::Result<Option<Unit>> {
    let service = agent.cgroups.iter().find_map(|path| service_in(path));
    let Some((name, is_users)) = service.filter(|_| Path::new("/run/systemd/system").exists())
    else {
        return Ok(None);
    };
    let mut command = Command::new("systemctl");
    if is_users {
        command.arg("--user");
        if agent.user != current_user() {
            command.arg(format!("--machine={}@.host", agent.user.0));
        }
    }
    let output = command.args(["show", PROPERTIES, "--", name]).stdin(Stdio::null()).output();
    let output = output.map_err(|error| io::Error::other(format!("systemctl: {error}")))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("systemctl show {name}: {}", said.trim())));
    }
    let (main, unit) = parse_unit(name, &String::from_utf8_lossy(&output.stdout))
        .ok_or_else(|| io::Error::other(format!("cannot parse `systemctl show {name}`")))?;
    Ok([agent.pid(), agent.parent].contains(&main).then_some(unit))
}

/// The innermost service of a cgroup path, and whether a user's own manager runs it.
fn service_in(cgroup: &str) -> Option<(&str, bool)> {
    let name = cgroup.rsplit('/').find(|part| part.ends_with(".service"))?;
    (!name.starts_with("user@")).then(|| (name, cgroup.contains("/user@")))
}

fn parse_unit(name: &str, shown: &str) -> Option<(Pid, Unit)> {
    let pairs = || shown.lines().filter_map(|line| line.split_once('='));
    let values: HashMap<_, _> = pairs().collect();
    let value = |key| values.get(key).copied();
    let unit = Unit {
        name: name.to_owned(),
        kill_mode: value("KillMode")?.to_owned(),
        kill_signal: value("RestartKillSignal").or(value("KillSignal"))?.parse().ok()?,
        stop_timeout: match value("TimeoutStopUSec")? {
            "infinity" | "0" => None,
            span => Some(parse_span(span)?),
        },
        notifies: value("Type")?.starts_with("notify"),
        private_tmp: value("PrivateTmp").is_some_and(|it| it != "no"),
        drains_on_stop: pairs().any(|(key, line)| key == "ExecStop" && line.contains("drain")),
        is_stale: value("NeedDaemonReload") == Some("yes"),
    };
    Some((value("MainPID")?.parse().ok()?, unit))
}

/// Parses a time span as systemd prints it: `1h 2min 3.5s`.
fn parse_span(text: &str) -> Option<Duration> {
    let long = [("y", 8766), ("month", 730), ("w", 168), ("d", 24)];
    text.split(' ').try_fold(Duration::ZERO, |sum, part| {
        let hours = long.iter().find_map(|(unit, hours)| {
            Some(u64::from(part.strip_suffix(unit)?.parse::<u16>().ok()?) * hours)
        });
        let short = || duration::parse(&part.replace("min", "m")).ok();
        sum.checked_add(hours.map(Duration::from_hours).or_else(short)?)
    })
}

/// The file system at `path`, as that process sees it.
pub(crate) fn disk(pid: Pid, path: &str) -> io::Result<Disk> {
    let found = rustix::fs::statvfs(format!("/proc/{pid}/root{path}"))?;
    Ok(Disk {
        path: path.to_owned(),
        free_bytes: found.f_bavail.saturating_mul(found.f_frsize),
        free_inodes: (found.f_files > 0).then_some(found.f_favail),
    })
}

/// Whether `path` exists as that process sees it. The process may have a private `/tmp`.
pub(crate) fn exists_for(pid: Pid, path: &str) -> io::Result<bool> {
    std::fs::exists(format!("/proc/{pid}/root{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_names_its_innermost_service() {
        assert_eq!(service_in("/system.slice/nomad.service/sub"), Some(("nomad.service", false)));
        let users = "/user.slice/user-1000.slice/user@1000.service/app.slice";
        assert_eq!(service_in(&format!("{users}/a.service")), Some(("a.service", true)));
        assert_eq!(service_in(&format!("{users}/terminal.scope")), None);
    }

    #[test]
    fn a_unit_is_read_from_what_systemctl_shows() {
        let shown = "Type=simple\nTimeoutStopUSec=1d 1h 1min 1.500000s\nMainPID=412\n\
                     ExecStop={ path=/usr/bin/nomad ; argv[]=/usr/bin/nomad node drain -self }\n\
                     ExecStop={ path=/bin/true }\nPrivateTmp=no\nKillMode=mixed\nKillSignal=15\n\
                     RestartKillSignal=2\nNeedDaemonReload=no\n";
        let expected = Unit {
            name: "nomad.service".into(),
            kill_mode: "mixed".into(),
            kill_signal: 2,
            stop_timeout: Some(Duration::from_millis(90_061_500)),
            drains_on_stop: true,
            ..Unit::default()
        };
        assert_eq!(parse_unit("nomad.service", shown), Some((Pid(412), expected)));
        assert_eq!(parse_unit("nomad.service", &shown.replace("1d", "soon")), None);
    }
}
