//! Commands that are given no address.

use std::os::unix::fs::MetadataExt;

use opsctl::model::Signal;

use crate::agent::harness::{Agent, service};
use crate::support::isolated;
use crate::tui::terminal::Terminal;

#[test]
fn an_action_keeps_to_the_agent_that_it_asked_about() {
    isolated(|root| {
        // Root's default data folder is outside the lab.
        let lab = root.unprivileged();
        let lab = lab.with("XDG_STATE_HOME", lab.dir().display());
        let mut agent = Agent::start_in(&lab, lab.dir().join("opsctl"), &[]);
        agent.run(&service("web", "sleep 1000"));
        let user = lab.dir().join("opsctl").metadata().unwrap().uid();
        for words in ["job stop web --json", "alloc signal web -s CONT --json"] {
            agent.revive();
            crate::support::wait_until("the task", || agent.statuses("web") == ["running"]);
            let mut command = lab.command("setpriv");
            if root.is_root() {
                command.args([format!("--reuid={user}"), format!("--regid={user}")]);
                command.arg("--clear-groups");
            }
            command.arg(lab.program()).args(words.split(' '));
            let mut terminal = Terminal::start(&command, 400, 200);
            terminal.shows("[y/N]");
            agent.end(Signal::Kill);
            let exit = terminal.press("y\n").ends();
            let text = terminal.text();
            assert!(exit == 3 && text.contains("\"complete\": false"), "{exit}: {text}");
            assert!(!text.contains("no agent found"), "{text}");
        }
    });
}
