//! What a watch ends without a person, and what it leaves.

use std::net::TcpStream;

use opsctl::model::Signal;

use super::{Watch, events};
use crate::repair::adopt::served_by;
use crate::repair::{Node, on_loss};
use crate::support::{Postgres, Task, free_port, isolated, wait_until, with_nomad};

fn static_port(task: Task, port: u16) -> Task {
    task.in_group(&format!("network {{\n port \"main\" {{ static = {port} }}\n}}"))
}

#[test]
fn on_nomads_default_policy_a_chosen_job_is_healed_and_another_only_reported() {
    if !Postgres::is_available() {
        return;
    }
    with_nomad(|lab| {
        let node = Node::nomad(lab);
        let (lab, [port, web_port]) = (&node.lab, [free_port(), free_port()]);
        let postgres = Postgres::create(lab, "db");
        let server = format!("{} -c listen_addresses=127.0.0.1 -p {port}", postgres.command());
        let db = Task::of(lab, "db", &format!("echo $$ >>\"$1\"; exec {server}"));
        let db = static_port(db, port).with_default_restarts();
        let web = static_port(Task::listener(lab, "web", web_port), web_port);
        let (old, other) = (node.run(&db), node.run(&web));
        postgres.wait_until_ready();
        let watch = Watch::start(lab, &["--heal", "db"]);

        old.kill_executor();
        other.kill_executor();
        wait_until("the orphan to end", || old.is_gone());
        assert_eq!(postgres.state(), "shut down");
        let new = db.run(2);
        wait_until("the replacement to serve", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        // Either of its findings can be confirmed first.
        let notices = watch.notices(Some("db"), 2).join(", ").replace("port-held", "orphan");
        assert_eq!(notices, "new orphan, cleared orphan");
        assert!(new.is_whole() && db.starts() == 2);
        assert_eq!(served_by(web_port), other.main());
        assert_eq!(watch.event("left-alone", "not chosen")["job"], "web");
        assert_eq!(watch.notices(Some("web"), 1).len(), 1);

        watch.event("repair", "; done");
        let story = lab.opsctl(&["history", "db", "--json"]).exits(0).json()["events"].take();
        let story = story.as_array().unwrap();
        let first = |kind: &str| story.iter().position(|it| it["kind"] == kind).unwrap();
        assert!(["start", "executor-died", "finding", "repair", "cleared"].map(first).is_sorted());
        assert!(story.iter().all(|it| it["job"] != "web"));
        assert_eq!(story[first("executor-died")]["cause"], "SIGKILL");
        assert_eq!(story[first("repair")]["action"], "reap");
        let snapshot = story[first("finding")]["snapshot"].as_str().unwrap();
        lab.opsctl(&["doctor", "--from", snapshot]).exits(2).says("its executor died: SIGKILL");
    });
}

#[test]
fn an_orphan_whose_port_fails_each_new_allocation_goes_before_the_next() {
    with_nomad(|lab| {
        let node = Node::nomad(lab);
        let (lab, port) = (&node.lab, free_port());
        let web = static_port(Task::listener(lab, "web", port), port);
        let web = web.with_default_restarts().in_group(
            "restart { attempts = 0 }\n reschedule {\n delay = \"5s\"\n delay_function = \"constant\"\n}",
        );
        let old = node.run(&web);
        let _watch = Watch::start(lab, &["--heal-all"]);
        old.kill_executor();
        wait_until("the orphan to end", || old.is_gone());
        wait_until("a replacement to serve", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    });
}

#[test]
fn a_dry_run_ends_nothing_and_a_spent_budget_outlasts_the_watch() {
    isolated(|lab| {
        let node = Node::embedded(lab);
        let lab = &node.lab;
        let [web, held] = [("web", "restart"), ("held", "hold")]
            .map(|(name, policy)| on_loss(Task::plain(lab, name), policy));
        let (first, only_copy) = (node.run(&web), node.run(&held));
        let watch = Watch::start(lab, &["--heal-all", "--read-only"]);
        first.kill_executor();
        only_copy.kill_executor();
        assert_eq!(watch.event("would-repair", &first.main().to_string())["job"], "web");
        watch.end(Signal::Term);
        assert!(first.is_whole());

        let flags = ["--heal-all", "--max-repairs=1", "--metrics-file=metrics"];
        let watch = Watch::start(lab, &flags);
        watch.event("repair", "; done");
        assert!(first.is_gone());
        watch.end(Signal::Kill);
        let watch = Watch::start(lab, &flags);
        let second = web.run(2);
        second.kill_executor();
        assert_eq!(watch.notices(None, 1), ["new healing-stopped"]);
        wait_until("the metric", || {
            lab.read("metrics").contains("\nopsctl_watch_healing_stopped 1\n")
        });
        assert!(lab.read("metrics").contains("\nopsctl_doctor_status 2\n"));
        assert!(second.is_whole() && only_copy.is_whole());
        assert_eq!((events(lab, "repair").len(), watch.notices(Some("held"), 1).len()), (1, 1));
    });
}
