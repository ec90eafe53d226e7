//! Each action, from the key to the processes.

use super::terminal::{ENTER, ESCAPE};
use super::{orphan, tui};
use crate::agent::harness::{Agent, alive, family};
use crate::support::{Nomad, Task, isolated, with_nomad};

#[test]
fn an_orphan_is_found_spared_by_cancel_and_then_reaped() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let mut screen = tui(&agent.lab, &[], 80, 24);
        screen.shows("HEALTHY");
        let old = orphan(&agent, "restart");
        let new = agent.family(1);
        screen.shows("CRITICAL").shows("runs twice");

        screen.press("r").shows("opsctl reap orphan-").shows(&format!("processes {}", old[0].pid));
        screen.press(ENTER).loses("Cancel");
        assert_eq!((alive(&old), &*lab.read("audit.jsonl")), (3, ""));

        screen.press("r").confirm();
        assert_eq!((alive(&old), alive(&new)), (0, 3));
        screen.shows("HEALTHY").loses("runs twice").press("5\r").shows("has cleared");
        assert_eq!(lab.read("audit.jsonl").lines().count(), 2);
        assert_eq!(screen.press("q").ends(), 0);
    });
}

#[test]
fn on_nomad_an_orphan_is_reaped_and_its_replacement_kept() {
    with_nomad(|lab| {
        let (nomad, task) = (Nomad::start(lab), Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        let mut screen = tui(&nomad.client.lab, &[], 160, 44);
        screen.shows("Nomad 1.").shows("executor of web").shows("logmon of");
        old.kill_executor();
        let new = task.run(2);
        screen.shows("runs twice").press("n3").shows("Restarting");
        screen.press("a").shows("▶ Cancel").loses("--replace").press(ENTER).loses("Cancel");
        screen.press("r").confirm();
        assert!(old.is_gone() && new.is_whole());
        screen.shows("HEALTHY");
    });
}

#[test]
fn an_orphan_is_adopted_with_the_mouse() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let processes = orphan(&agent, "hold");
        let mut screen = tui(&agent.lab, &[], 120, 36);
        screen.click("a adopt").shows("opsctl adopt orphan-").click("Adopt ]");
        screen.shows("Done and verified").click("Close ]").shows("HEALTHY");
        assert_eq!(agent.only_run().main, Some(processes[0]));
        assert_eq!((alive(&processes), agent.families().len()), (3, 1));
    });
}

#[test]
fn a_node_is_drained_and_the_drain_undone() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let processes = agent.family(0);
        let mut screen = tui(&agent.lab, &[], 80, 24);
        screen.shows("HEALTHY").press("D").shows("opsctl drain").confirm();
        assert_eq!(alive(&processes), 0);
        screen.shows("ineligible").shows("U undo drain").press("U").confirm().loses("ineligible");
        assert_eq!(alive(&agent.family(1)), 3);
    });
}

#[test]
fn a_task_is_restarted_and_its_allocation_stopped() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        agent.run(&family("adopt"));
        let first = agent.family(0);
        let mut screen = tui(&agent.lab, &[], 120, 36);
        screen.shows("HEALTHY").shows("1 running").press("jjR").shows("opsctl alloc restart");
        screen.confirm();
        let second = agent.family(1);
        assert_eq!((alive(&first), alive(&second)), (0, 3));
        screen.shows("1 restart").press("S").shows("opsctl alloc stop").confirm();
        assert_eq!(alive(&second), 0);
    });
}

#[test]
fn read_only_and_a_written_snapshot_show_the_orphan_and_change_nothing() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let processes = orphan(&agent, "hold");
        let mut live = tui(&agent.lab, &["--read-only"], 80, 24);
        live.shows("READ-ONLY").shows("✗ orphan").press("r").shows("opsctl is read-only");
        let text = live.press("w").shows("wrote opsctl-snapshot-").text();
        let file = text.split_whitespace().find(|word| word.ends_with(".json")).unwrap();

        let mut saved = tui(lab, &["--from", file], 80, 24);
        saved.shows("SNAPSHOT").shows("✗ orphan").press("r").shows("nothing can be changed");
        assert_eq!(saved.press(ESCAPE).press("q").ends(), 0);
        assert_eq!(lab.doctor_with(&["--from", file]).codes(), ["orphan", "dead-executor"]);
        assert_eq!(alive(&processes), 3);
    });
}
