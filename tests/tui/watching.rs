//! What happens to the screen: the agent, the terminal, signals, and others' text.

use opsctl::model::{Pid, Signal};
use serde_json::json;

use super::terminal::Terminal;
use super::tui;
use crate::agent::harness::{Agent, FAMILY, family, service, with};
use crate::driver::harness::Node;
use crate::support::{alone, identity_of, isolated, signal, with_nomad};

#[test]
fn the_processes_stay_live_while_the_agent_is_dead_or_frozen() {
    alone();
    isolated(|lab| {
        let mut agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let [_, child, daemon] = agent.family(0);
        let mut screen = tui(&agent.lab, &[], 160, 44);
        screen.shows("HEALTHY").shows("3 task processes");

        agent.end(Signal::Kill);
        screen.shows("UNKNOWN").shows("STALE").shows("g[0]");
        signal(&daemon, Signal::Kill);
        screen.shows("2 task processes").press("D").shows("while the agent does not answer");
        agent.revive();
        screen.shows("HEALTHY").loses("STALE");

        signal(&agent.process, Signal::Stop);
        screen.shows("STALE").shows("▲ stopped opsctl agent");
        signal(&child, Signal::Kill);
        screen.shows("1 task process");
        signal(&agent.process, Signal::Cont);
        screen.loses("STALE");
    });
}

#[test]
fn a_drivers_task_stays_in_view_while_nomad_hangs() {
    with_nomad(|lab| {
        let node = Node::start(lab);
        node.run(&service("web", FAMILY));
        let [_, child, _] = node.family(0);
        let mut screen = tui(&node.lab, &[], 160, 44);
        screen.shows("HEALTHY").shows("3 task processes");
        signal(&node.nomad.client.process(), Signal::Stop);
        screen.shows("STALE");
        signal(&child, Signal::Kill);
        screen.shows("1 run · 2 task processes");
    });
}

#[test]
fn the_layout_follows_the_size_of_the_terminal() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let mut screen = tui(&agent.lab, &[], 80, 24);
        screen.shows("HEALTHY").loses("PORTS");
        let has_keys_on_last_line =
            |it: &Terminal| it.text().lines().last().unwrap().contains("q quit");
        screen.resize(250, 70).until("the large layout", has_keys_on_last_line).shows("PORTS");
        screen.resize(30, 8).shows("opsctl needs 40x12");
        screen.resize(80, 24).until("the small layout", has_keys_on_last_line).shows("HEALTHY");
    });
}

#[test]
fn escapes_in_a_process_name_and_in_a_live_log_stay_text() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let name = "\x1b]0;owned\x07\x1b[2J\u{9b}日本";
        let script = r#"printf '%s\n' "$NAME"; until [ -e "$HOME/go" ]; do sleep 0.1; done
            echo second; echo trouble >&2; exec bash -c 'exec -a "$NAME" sleep 1000'"#;
        agent.run(&with(service("odd", script), "Tasks/0/Env", json!({ "NAME": name })));
        let mut screen = tui(&agent.lab, &[], 200, 40);
        let shown = r"\u{1b}]0;owned\u{7}\u{1b}[2J\u{9b}日本";
        screen.shows("1 running").press("j").shows(shown);
        lab.write("go", "");
        screen.shows("│ second").shows("│▎trouble").shows(&format!("{shown} 1000"));
        screen.press("e").shows("Logs: stderr").loses("│ second").shows("│▎trouble");
        let received = String::from_utf8_lossy(&screen.received);
        assert!(!received.contains(['\x07', '\u{9b}']) && !received.contains("\x1b]"));
    });
}

#[test]
fn the_terminal_is_restored_after_a_key_or_a_signal() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let keys = ["q", "\x03"].map(Ok);
        let signals = [Signal::Term, Signal::Int, Signal::Hup, Signal::Quit].map(Err);
        for ending in keys.into_iter().chain(signals) {
            let mut screen = tui(&agent.lab, &[], 80, 24);
            assert!(!screen.shows("HEALTHY").is_restored());
            match ending {
                Ok(key) => _ = screen.press(key),
                Err(with) => signal(&identity_of(Pid(screen.pid())), with),
            }
            assert_eq!((screen.ends(), screen.is_restored()), (0, true), "{ending:?}");
        }
    });
}

#[test]
#[cfg(debug_assertions)]
fn the_terminal_is_restored_before_a_panic_is_reported() {
    isolated(|lab| {
        let mut screen = tui(&Agent::start(lab).lab.with("OPSCTL_TEST_PANIC", 1), &[], 80, 24);
        assert_eq!((screen.ends(), screen.is_restored()), (101, true));
        screen.shows("a test asked for this panic");
    });
}

#[test]
fn a_suspended_screen_gives_the_terminal_to_the_shell_and_takes_it_back() {
    isolated(|lab| {
        let lab = Agent::start(lab).lab.with("PS1", "ready>");
        let mut shell =
            Terminal::start(lab.command("bash").args(["--norc", "--noediting"]), 80, 24);
        shell.shows("ready>").press(&format!("'{}' tui\r", lab.program().display()));
        shell.shows("HEALTHY").press("\x1a").shows("Stopped");
        assert!(shell.is_restored());
        shell.press("fg\r").shows("HEALTHY").press("?").shows("suspend, repaint");
    });
}

#[test]
fn no_color_and_a_plain_locale_get_neither_colour_nor_unicode() {
    isolated(|lab| {
        let lab = Agent::start(lab).lab.with("NO_COLOR", 1).with("LANG", "C");
        let mut screen = tui(&lab, &[], 120, 36);
        screen.shows("* HEALTHY");
        let received = String::from_utf8_lossy(&screen.received);
        assert!(received.is_ascii() && !received.contains("38;5;"));
    });
}

#[test]
fn without_a_terminal_it_says_what_to_run_instead() {
    isolated(|lab| {
        lab.opsctl(&["tui"]).exits(64).says("opsctl doctor");
        assert!(lab.opsctl(&["tui", "--json"]).exits(64).json()["error"].is_object());
    });
}
