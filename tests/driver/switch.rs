//! The driver takes the name `raw_exec` under running tasks.

use std::fs;

use opsctl::model::Signal;

use super::harness::{Node, events_of, link_plugin, plugin_block, processes};
use crate::agent::harness::{FAMILY, alive, batch, kill, service, with};
use crate::support::{wait_until, with_nomad_as_root};

#[test]
fn no_task_of_the_built_in_driver_is_duplicated_or_repeated_and_no_helper_is_left() {
    // Without cgroups, Nomad's own driver loses the daemon.
    with_nomad_as_root(|lab| {
        let node = Node::without_plugin(lab, "raw_exec", "");
        let work = |name: &str| {
            let script = r#"echo $NOMAD_JOB_ID >>"$HOME/starts"; until [ -e "$HOME/go-$NOMAD_JOB_ID" ]; do sleep 0.02; done; echo done; exit 3"#;
            node.run(&with(batch(name, script), "RestartPolicy/Attempts", 0));
            node.running(name)
        };
        node.run(&service("web", FAMILY));
        let (web, first) = (node.running("web"), node.family(0));
        let [early, late, orphan] = ["early", "late", "orphan"].map(work);

        node.nomad.client.stop(Signal::Int);
        lab.write("go-early", "");
        wait_until("the early work", || node.stdout(&early) == "done\n");
        kill(&processes(|it| {
            it.command.len() == 3 && it.command[1] == "executor" && it.command[2].contains(&orphan)
        }));
        link_plugin(lab, "raw_exec");
        fs::write(lab.dir().join("client.d/plugin.hcl"), plugin_block(lab, "raw_exec", ""))
            .unwrap();
        node.nomad.client.resume();
        wait_until("the takeover", || {
            ["web", "late", "orphan"].iter().all(|job| node.events(job).contains("Adopted"))
        });
        // The next plugin gets the built-in driver's handles again.
        node.restart_agent(|| {});

        lab.write("go-late", "");
        for job in ["early", "late"] {
            let events = events_of(&node.finished(job));
            assert!(events.contains("Terminated: Exit Code: 3\n"), "{job}: {events}");
        }
        assert_eq!(node.stdout(&late), "done\n");
        node.stop("orphan");
        node.finished("orphan");
        assert_eq!((alive(&first), lab.read("starts").lines().count()), (3, 3));

        node.cli(&["alloc", "restart", &web]).exits(0);
        node.family(1);
        assert_eq!((alive(&first), &*lab.read("overlaps")), (0, ""));
        let is_nomads = |words: &[String]| {
            words.len() > 1 && words[0].ends_with("nomad") && words[1] != "agent"
        };
        assert_eq!(
            processes(|it| is_nomads(&it.command) || it.command_line().contains("go-$")),
            []
        );
    });
}
