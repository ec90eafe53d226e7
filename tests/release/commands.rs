//! The released commands and flags, with their short forms, values, defaults and variables.

use regex_lite::Regex;

use super::contract::Contract;
use super::record::{self, subject};
use crate::support::{Lab, isolated};

/// Help does not list these, but running agents and the jobs that `adopt` has registered use them.
const HIDDEN: [&str; 3] = ["executor", "stand-in", "tap"];

/// Values that a flag must accept, by the name that its help gives to the value.
fn samples(value_name: &str) -> &'static [&'static str] {
    match value_name {
        "DURATION" => &["500ms", "1.5s", "1h30m"],
        "N" | "MB" | "LINES" => &["7"],
        "SIGNAL" => &["SIGHUP", "HUP"],
        "VERSION" => &["1.11.3", "v1.11.3", "1.11.3+ent", "1.11.0-rc.1"],
        "CODE[:JOB]" => &["orphan", "orphan:web,dead-executor"],
        "KEY=VALUE" | "NAME=VALUE" => &["a=b"],
        "IP" => &["127.0.0.1", "::1"],
        "IP:PORT" => &["127.0.0.1:4646"],
        "ADDRESS" => &["127.0.0.1:4646", "https://127.0.0.1:4646", "unix:///run/agent.sock"],
        _ => &["word"],
    }
}

fn ask_for_help(lab: &Lab, command: &str, flag: Option<&str>) -> crate::support::Finished {
    let words = command.split(' ').skip(1).chain(flag).chain(["--help"]);
    // The harness sets this variable, and help would show its value.
    lab.with("OPSCTL_AUDIT_LOG", "").opsctl(&words.collect::<Vec<_>>())
}

/// Adds what the help of `command` and of its subcommands promises.
fn read_help(lab: &Lab, command: &str, contract: &mut Contract) {
    let help = ask_for_help(lab, command, None).exits(0).stdout;
    let all = |pattern: &str, text: &str| -> Vec<String> {
        let pattern = Regex::new(pattern).unwrap();
        pattern.captures_iter(text).map(|found| found[1].to_owned()).collect()
    };
    contract.add(command, "exists");
    for variable in all(r"\b((?:NOMAD|OPSCTL)_[A-Z_]+)", &help) {
        if command == "opsctl" {
            contract.add(command, format!("reads {variable}"));
        }
    }
    let heading = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)(?: <([^>]+)>)?").unwrap();
    let mut descriptions = heading.split(&help).skip(1);
    for found in heading.captures_iter(&help) {
        let (long, description) = (&found[2], descriptions.next().unwrap());
        let mut values = all(r"(?m)^ +- ([\w-]+):", description);
        let listed = all(r"\[possible values: ([^\]]+)\]", description);
        values.extend(listed.iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()));
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        for flag in found.get(1).map(|short| short.as_str()).into_iter().chain([long]) {
            match found.get(3).map(|name| samples(name.as_str())) {
                None => contract.add(command, format!("accepts {flag}")),
                Some(samples) => {
                    for value in if values.is_empty() { samples } else { &values } {
                        contract.add(command, format!("accepts {flag}={value}"));
                    }
                }
            }
        }
        // A default within a sentence is prose. One on a line of its own comes from the parser.
        let default = all(r"(?m)^ +\[default: ([^\] ]+)\]$", description);
        // The default folder depends on the user.
        for value in default.iter().filter(|_| long != "--data-dir") {
            contract.add(command, format!("default {long}={value}"));
        }
        for variable in all(r"\[env: (\w+)", description) {
            contract.add(command, format!("variable {long}={variable}"));
        }
    }
    let listing = help.split_once("\nCommands:\n").map_or("", |(_, rest)| rest);
    let mut subcommands = all(r"(?m)^  ([\w-]+)", listing.split("\n\n").next().unwrap());
    subcommands.extend(HIDDEN.iter().filter(|_| command == "opsctl").map(ToString::to_string));
    for name in subcommands.iter().filter(|name| *name != "help") {
        read_help(lab, &format!("{command} {name}"), contract);
    }
}

#[test]
fn every_released_command_and_flag_is_accepted() {
    isolated(|lab| {
        let lab = &subject(lab);
        let mut current = Contract::default();
        read_help(lab, "opsctl", &mut current);
        if record::program().is_some() {
            return current.check("commands.txt");
        }
        // The parser decides what is accepted, not the help. It checks each word before `--help`.
        ask_for_help(lab, "opsctl doctor", Some("--timeout=soon")).exits(64);
        let released = Contract::released("commands.txt");
        current.cases.values_mut().for_each(|facts| facts.retain(|it| !it.starts_with("accepts")));
        for (command, facts) in &released.cases {
            for flag in facts.iter().filter_map(|fact| fact.strip_prefix("accepts ")) {
                if ask_for_help(lab, command, Some(flag)).code == Some(0) {
                    current.add(command, format!("accepts {flag}"));
                }
            }
        }
        released.assert_kept_by(&current);
    });
}
