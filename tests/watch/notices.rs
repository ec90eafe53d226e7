//! The manual's example of `--notify`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use opsctl::model::Signal;
use serde_json::Value;

use super::Watch;
use crate::agent::harness::{Agent, service, with};
use crate::repair::{Node, on_loss};
use crate::support::{Task, eventually, isolated};

/// The body of the next request, which is answered with `status`.
fn receive(webhook: &TcpListener, status: &str) -> Value {
    let (mut stream, _) = eventually("a request", || webhook.accept().ok());
    let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let body = lines.find(|line| line.starts_with('{')).unwrap();
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    serde_json::from_str(&body).unwrap()
}

#[test]
fn a_secret_in_a_tasks_event_reaches_neither_a_notice_nor_the_history() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let watch = Watch::start(&agent.lab, &[]);
        let job = service("web", "true");
        agent.run(&with(job, "Tasks/0/Config/work_dir", "/none/token=hunter2"));
        watch.notices(Some("web"), 1);
        watch.event("finding", "web");
        for text in [lab.read("notices"), agent.lab.opsctl(&["history", "--json"]).stdout] {
            assert!(text.contains("/none/token=") && !text.contains("hunter2"), "{text}");
        }
    });
}

#[test]
fn the_manuals_webhook_gets_an_incident_and_its_end_despite_a_failure() {
    isolated(|lab| {
        let manual = include_str!("../../docs/watch.md");
        let command = manual.split('\'').find(|it| it.starts_with("curl ")).unwrap();
        let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
        webhook.set_nonblocking(true).unwrap();
        let node = Node::embedded(lab);
        let url = format!("http://{}/", webhook.local_addr().unwrap());
        let lab = &node.lab.with("WEBHOOK_URL", url);
        let run = node.run(&on_loss(Task::plain(lab, "web"), "hold"));
        let watch = Watch::start(lab, &["--notify", command]);

        run.kill_executor();
        let new = receive(&webhook, "503 Service Unavailable");
        assert_eq!(receive(&webhook, "200 OK"), new);
        assert_eq!([&new["event"], &new["code"], &new["job"]], ["new", "orphan", "web"]);
        lab.opsctl(&["adopt", "--pid", &run.main().to_string(), "--yes"]).exits(0);
        let cleared = receive(&webhook, "200 OK");
        assert_eq!((&cleared["event"], &cleared["id"]), (&"cleared".into(), &new["id"]));
        watch.end(Signal::Term);
        assert!(webhook.accept().is_err());
    });
}
