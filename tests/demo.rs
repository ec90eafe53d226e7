//! `opsctl demo`: real faults, and nothing left afterwards.

use std::fs;
use std::net::TcpListener;

use opsctl::model::{Identity, Pid, ProcessTree, Signal};
use opsctl::os;

use crate::agent::harness::{alive, wait_gone};
use crate::support::{Lab, identity_of, isolated, signal, wait_until};
use crate::tui::terminal::Terminal;

fn folders(lab: &Lab) -> Vec<String> {
    let names = fs::read_dir(lab.dir()).unwrap().map(|entry| entry.unwrap().file_name());
    names
        .map(|name| name.into_string().unwrap())
        .filter(|it| it.starts_with("opsctl-demo"))
        .collect()
}

/// Those whose program lies in a demo's folder.
fn processes(lab: &Lab) -> Vec<Identity> {
    let mut table = os::process_table().unwrap();
    table.iter_mut().for_each(|process| os::describe(process).unwrap());
    let prefix = format!("{}/opsctl-demo", lab.dir().display());
    table.retain(|it| it.command.first().is_some_and(|program| program.starts_with(&prefix)));
    table.iter().map(|process| process.identity).collect()
}

/// The screen, and the demo's process with all that it has started.
fn open(lab: &Lab) -> (Terminal, Vec<Identity>) {
    let mut screen = Terminal::start(&lab.opsctl_command(&["demo", "--refresh=200ms"]), 80, 24);
    screen.shows("2 incidents");
    let (table, demo) = (os::process_table().unwrap(), Pid(screen.pid()));
    let tree = ProcessTree::new(&table);
    let below = tree.descendants(demo).map(|(process, _)| process.identity);
    let all: Vec<_> = std::iter::once(identity_of(demo)).chain(below).collect();
    // Itself, the sandbox, the agent, its launcher, five executors, and the fifteen of the tasks.
    assert_eq!((alive(&all), folders(lab).len()), (24, 1));
    (screen, all)
}

#[test]
fn without_a_terminal_it_reports_repairs_and_ignores_the_users_agent() {
    isolated(|lab| {
        let users_agent = TcpListener::bind("127.0.0.1:0").unwrap();
        users_agent.set_nonblocking(true).unwrap();
        let address = users_agent.local_addr().unwrap();
        let lab = (lab.unprivileged().with("NOMAD_ADDR", address).with("OPSCTL_ADDR", address))
            .with("NOMAD_CACERT", "/missing")
            .with("NOMAD_NAMESPACE", "other");
        let mut command = lab.opsctl_command(&["demo"]);
        let finished = crate::support::Finished::of(command.env("PATH", "/missing")).exits(0);
        let (before, after) = finished.stdout.split_once("$ opsctl reap").unwrap();
        for finding in ["orphan-", "duplicate-", "dead-executor-", "critical: 2 incidents"] {
            assert!(before.contains(finding), "no {finding} in\n{before}");
        }
        assert!(after.contains("healthy: 0 incidents in 6 runs"), "{after}");
        assert!(users_agent.accept().is_err() && processes(&lab).is_empty());
        assert_eq!(fs::read_dir(lab.dir()).unwrap().count(), 0, "it left a file");
    });
}

#[test]
fn with_json_it_prints_one_document() {
    isolated(|lab| {
        let document = lab.opsctl(&["demo", "--json"]).exits(0).json();
        let count = |key: &str| document[key].as_array().unwrap().len();
        assert_eq!((count("found"), count("findings")), (5, 0));
        assert!(document["complete"] == true && document["outcome"]["changed"] == true);
    });
}

#[test]
fn a_newcomer_repairs_both_incidents_and_quits() {
    isolated(|lab| {
        let (mut screen, all) = open(lab);
        screen.press("r").confirm().shows("1 incident").press("na").confirm().shows("HEALTHY");
        assert_eq!(screen.press("\x03").ends(), 0);
        assert_eq!((alive(&all), processes(lab), folders(lab)), (0, vec![], vec![]));
    });
}

#[test]
fn nothing_is_left_after_a_closed_terminal_or_a_signal() {
    isolated(|lab| {
        for ending in [None, Some(Signal::Hup), Some(Signal::Kill)] {
            let (screen, all) = open(lab);
            match ending {
                None => drop(screen),
                Some(with) => signal(&all[0], with),
            }
            wait_gone(&all);
            assert_eq!((processes(lab), folders(lab)), (vec![], vec![]), "{ending:?}");
        }
    });
}

#[test]
fn nothing_is_left_after_ctrl_c_while_it_starts() {
    isolated(|lab| {
        let mut screen = Terminal::start(&lab.opsctl_command(&["demo"]), 80, 24);
        wait_until("the first task", || processes(lab).len() > 2);
        screen.press("\x03").ends();
        wait_until("the folder to go", || folders(lab).is_empty());
        assert_eq!(processes(lab), []);
    });
}

#[test]
fn an_unusable_temporary_folder_is_explained() {
    isolated(|lab| {
        lab.with("TMPDIR", lab.dir().join("missing").display())
            .opsctl(&["demo"])
            .exits(7)
            .says("TMPDIR");
    });
}
