//! Network interfaces, and the firewall rules with which CNI forwards ports.

use std::process::{Command, Stdio};
use std::{fs, io};

use crate::model::{Forward, Pid, Protocol};

const CHAIN: &str = "CNI-HOSTPORT-DNAT";

/// The names of the interfaces in this process's network namespace.
pub(crate) fn interfaces(pid: Pid) -> io::Result<Vec<String>> {
    let table = fs::read(format!("/proc/{pid}/net/dev"))?;
    let name = |line: &str| Some(line.split_once(':')?.0.trim().to_owned());
    Ok(String::from_utf8_lossy(&table).lines().filter_map(name).collect())
}

/// In the order in which they are tried. `NotFound`: iptables is not installed.
///
/// The kernel has two interfaces for these rules, and only the program knows which this host uses.
pub(crate) fn forwards() -> io::Result<Vec<Forward>> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    // Under cron even root has neither.
    path.push(if path.is_empty() { "/usr/sbin:/sbin" } else { ":/usr/sbin:/sbin" });
    let mut command = Command::new("iptables-save");
    let output = command.args(["-t", "nat"]).env("PATH", path).stdin(Stdio::null()).output()?;
    let [rules, complaint] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    // If the rules are in iptables-legacy, iptables-save prints only a warning and exits 0.
    if !output.status.success() || (!rules.contains(CHAIN) && complaint.contains("iptables-legacy"))
    {
        return Err(io::Error::other(complaint.trim().to_owned()));
    }
    Ok(rules.lines().filter_map(parse_forward).collect())
}

fn parse_forward(line: &str) -> Option<Forward> {
    let rule = shlex::split(line.strip_prefix("-A ")?.strip_prefix(CHAIN)?.strip_prefix(' ')?)?;
    let value = |option: &str| rule.iter().skip_while(|word| *word != option).nth(1);
    // `dnat name: "nomad" id: "ALLOC"`
    let alloc = value("--comment")?.split_once(" id: ")?.1.trim_matches('"').into();
    let protocol = match value("-p")?.as_str() {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        _ => return None,
    };
    let ports = value("--dports")?.split(',').filter_map(|port| port.parse().ok()).collect();
    let command = ["iptables", "-t", "nat", "-D", CHAIN].map(str::to_owned);
    Some(Forward { alloc, protocol, ports, deletion: [&command[..], &rule].concat() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_allocation_its_ports_and_the_command_that_deletes_it() {
        let rule = r#"-p udp -m comment --comment "dnat name: \"nomad\" id: \"a-1\"" -m multiport --dports 80,81 -j CNI-DN-0"#;
        let forward = parse_forward(&format!("-A {CHAIN} {rule}")).unwrap();
        assert_eq!((forward.alloc.as_str(), forward.protocol), ("a-1", Protocol::Udp));
        assert_eq!(forward.ports, [80, 81]);
        assert_eq!(forward.deletion[10], r#"dnat name: "nomad" id: "a-1""#);
        assert_eq!(parse_forward(&format!("-A {CHAIN}2 {rule}")), None);
    }
}
