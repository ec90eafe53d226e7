//! The TUI: the real binary in a pseudo-terminal.

mod cluster;
mod daily;
mod repairs;
mod screenshots;
mod svg;
pub mod terminal;
mod watching;

use opsctl::model::{Identity, Signal};

use self::terminal::Terminal;
use crate::agent::harness::{Agent, family};
use crate::support::{Lab, signal};

fn tui(lab: &Lab, flags: &[&str], columns: u16, rows: u16) -> Terminal {
    let command = lab.opsctl_command(&[&["tui", "--refresh", "200ms"], flags].concat());
    Terminal::start(&command, columns, rows)
}

/// Runs a task of three processes and kills its executor.
fn orphan(agent: &Agent, on_executor_loss: &str) -> [Identity; 3] {
    agent.run(&family(on_executor_loss));
    let processes = agent.family(0);
    signal(&agent.only_run().executor.unwrap(), Signal::Kill);
    processes
}
