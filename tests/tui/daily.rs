//! The keys for daily work, in one visit to a node of each agent.

use base64::prelude::{BASE64_STANDARD, Engine};
use opsctl::model::{Pid, Signal};

use super::terminal::{ENTER, ESCAPE, Terminal};
use super::tui;
use crate::agent::harness::{Agent, alive, family};
use crate::support::{Lab, Nomad, identity_of, isolated, signal, wait_until, with_nomad};

/// It logs to both streams, and says when it gets SIGUSR1.
const JOB: &str = r#"job "web" {
  group "g" {
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/bash"
        args    = ["-c", <<-SCRIPT
          trap 'echo got-usr1' USR1
          echo "needle $$"; printf '\033[32mgreen\033[0m\n'; seq 100; echo "last needle"; echo crashed >&2
          while true; do sleep 1000 & wait; done
          SCRIPT
        ]
      }
      env { DB_PASSWORD = "hunter2" }
      resources { memory = 77 }
    }
  }
}"#;

fn copied(screen: &Terminal) -> String {
    let received = String::from_utf8_lossy(&screen.received);
    let encoded = received.rsplit_once("\x1b]52;c;").unwrap().1.split('\x1b').next().unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

fn visit(lab: &Lab) {
    lab.opsctl(&["job", "run", lab.write("web.hcl", JOB).to_str().unwrap()]).exits(0);
    let screen = &mut tui(lab, &[], 120, 36);
    screen.shows("1 running").shows("  mem ").press("jj").shows("of 77M").shows("(PSS)");

    screen.press("y").shows("sent to the clipboard");
    let id = copied(screen);
    screen.press("c").shows("clipboard: opsctl");
    assert!(copied(screen).starts_with(&format!("opsctl alloc status {} ", &id[..8])));
    lab.opsctl(&["alloc", "status", &id]).says("web.g[0]");

    screen
        .press("6\r")
        .shows("ID web")
        .press("G")
        .shows("MemoryMB 77")
        .shows("DB_PASSWORD [redacted]");
    screen.press("2").shows("▎crashed").loses("green").press("/NEEDLE\r").shows("match 2/2");
    screen.press("N").shows("match 1/2").shows(" green").loses("last needle");
    let text = screen.text();
    let row = text.lines().position(|it| it.contains(" green")).unwrap() as u16;
    assert_eq!(screen.screen().cell(row, 2).unwrap().fgcolor(), vt100::Color::Idx(2));
    screen.press("n").shows("last needle").press(ESCAPE).loses("held");

    screen.press("K").shows("--signal=SIGHUP").press("6").shows("--signal=SIGUSR1").confirm();
    screen.shows("got-usr1").press(ESCAPE).shows("Allocations");

    screen.press("x").shows("A shell in task t").until("raw mode", |it| !it.is_restored());
    screen
        .press("echo in-$NOMAD_TASK_NAME $$ >$NOMAD_ALLOC_DIR/shell; cat $NOMAD_ALLOC_DIR/shell\r");
    let text = screen.shows("in-t ").text();
    let pid = text.split("in-t ").nth(1).unwrap().split_whitespace().next().unwrap();
    let shell = identity_of(Pid(pid.parse().unwrap()));
    screen.press("exit 3\r").shows("the shell ended with exit status: 3").shows("Allocations");
    assert_eq!(alive(&[shell]), 0);

    screen.press("J").shows("opsctl job stop --namespace default web").confirm();
    screen.shows("1 finished").shows("0 task processes");
    let audit = lab.read("audit.jsonl");
    assert!(
        ["\"signal\"", "\"exec\"", "\"stop\""].iter().all(|verb| audit.contains(verb)),
        "{audit}"
    );
    assert_eq!(screen.press("q").ends(), 0);
}

#[test]
fn a_task_is_read_signalled_entered_and_stopped() {
    isolated(|lab| visit(&Agent::start(lab).lab));
}

#[test]
fn on_nomad_a_task_is_read_signalled_entered_and_stopped() {
    with_nomad(|lab| visit(&Nomad::start(lab).client.lab));
}

#[test]
fn a_stop_spares_a_newer_job_and_sigterm_ends_an_open_shell() {
    isolated(|lab| {
        let lab = &Agent::start(lab).lab;
        let run = |job: &str| {
            lab.opsctl(&["job", "run", lab.write("web.hcl", job).to_str().unwrap()]).exits(0)
        };
        run(JOB);
        let screen = &mut tui(lab, &[], 120, 36);
        screen.shows("1 running").press("jjJ").shows("▶ Cancel");
        run(&JOB.replace("group \"g\" {", "group \"g\" {\ncount = 2"));
        screen.press("\t\r").shows("has changed since the plan").press(ENTER).shows("2 running");

        screen.press("x").shows("A shell in task t").until("raw mode", |it| !it.is_restored());
        screen.press("echo in-$NOMAD_TASK_NAME\r").shows("in-t");
        signal(&identity_of(Pid(screen.pid())), Signal::Term);
        screen.ends();
        assert!(screen.is_restored());
    });
}

#[test]
fn a_released_task_is_drawn_under_its_next_executor_and_a_drain_takes_options() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let processes = agent.family(0);
        let screen = &mut tui(&agent.lab, &[], 160, 45);
        let release = format!("opsctl release --pid {}", processes[0].pid);
        screen.shows("3 task processes").press("jjL").shows(&release).confirm().shows("✗ orphan");
        screen.press("nK").shows("cannot signal a stray").press("a").confirm().shows("HEALTHY");
        screen.until("the task under its executor", |it| {
            let text = it.text();
            let mut lines = text.lines().skip_while(|line| !line.contains("▾ opsctl executor of"));
            lines.nth(1).is_some_and(|line| line.contains(&format!(" {} ", processes[0].pid)))
        });
        assert_eq!(alive(&processes), 3);

        screen.press("D").shows("[1h]").press("1").click("leave system jobs");
        screen.shows("opsctl drain --force --ignore-system").press(ENTER).loses("Cancel");
        screen.press("D2").shows("--deadline=300s").confirm();
        wait_until("the task to end", || alive(&processes) == 0);
    });
}
