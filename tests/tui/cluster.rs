//! The TUI, pointed at a server.

use super::terminal::{ENTER, ESCAPE};
use super::tui;
use crate::fleet::servers::Servers;
use crate::support::{Nomad, Task, isolated, with_nomad};

#[test]
fn a_published_finding_leads_to_its_node_and_to_the_command_to_run_there() {
    with_nomad(|lab| {
        let (nomad, task) = (Nomad::start(lab), Task::plain(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        let screen = &mut tui(&nomad.server.lab, &[], 120, 36);
        screen.shows("UNKNOWN").shows("1 node · 1 unchecked").shows("has published nothing");

        let _watch = crate::watch::Watch::start(&nomad.client.lab, &["--publish"]);
        screen.shows("HEALTHY").shows("1 healthy");
        old.kill_executor();
        let new = task.run(2);
        screen.shows("CRITICAL").shows("runs twice").press(ENTER).shows("Allocations");
        screen.shows("published ").shows("✗ duplicate").press("r").shows("Run it on client");
        let text = screen.text();
        let id = text.split("opsctl reap ").last().unwrap().split_whitespace().next().unwrap();
        assert!(!old.is_gone() && !text.contains("Cancel"));
        nomad.client.lab.opsctl(&["reap", "--yes", id]).exits(0);
        assert!(old.is_gone() && new.is_whole());
        screen.press(ESCAPE).shows("HEALTHY").press(ESCAPE).shows("1 healthy");

        // On the node itself the cluster is a key away, and leads back to the live processes.
        let local = &mut tui(&nomad.client.lab, &[], 120, 36);
        local
            .shows("executor of web")
            .press("C")
            .shows("1 healthy")
            .press(ENTER)
            .shows("executor of web");
    });
}

#[test]
fn among_a_thousand_nodes_the_worst_come_first() {
    isolated(|lab| {
        let (_servers, address) = Servers::start();
        let screen = &mut tui(&lab.with("NOMAD_ADDR", address), &[], 80, 24);
        let text = screen.shows("1000 nodes · 1 critical · 2 unchecked · 997 healthy").text();
        let rows = text.lines().skip_while(|it| !it.contains("VERDICT")).skip(1).take(4);
        let names: Vec<_> = rows.map(|row| row.split_whitespace().nth(2).unwrap()).collect();
        assert_eq!(names, ["n777", "n0", "n1", "n10"]);
        screen.shows("998 instances for a count of 900").press("D").shows("open a node first");
        screen.press("/6m0\r\r").shows("UNKNOWN  n1 ").shows("its published report is 6m0");
        // This opsctl cannot read the stand-in's finding, which must not make the node look better.
        screen
            .press(ESCAPE)
            .shows("VERDICT")
            .press("g\r")
            .shows("CRITICAL  n777")
            .shows("orphan-1");
    });
}
