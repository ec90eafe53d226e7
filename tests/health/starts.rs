//! Starts that never succeed, and stops that never end.

use std::io::{Read, Write};
use std::net::TcpListener;

use super::{assert_says, hook};
use crate::repair::Node;
use crate::support::{Nomad, Task, free_port, isolated, wait_until, with_nomad};

const SOON: &str = "--pending-after=2s";

fn artifact(server: &TcpListener) -> String {
    format!("artifact {{ source = \"http://{}/app.txt\" }}", server.local_addr().unwrap())
}

#[test]
fn a_task_that_never_comes_up_is_reported_with_what_it_waits_for() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let [refusing, silent] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let template = "template {\n data = \"{{ with nomadVar \\\"nomad/jobs/unset\\\" }}{{ .a }}{{ end }}\"\n destination = \"local/a\"\n}";
        let check = format!(
            "network {{\n port \"http\" {{ static = {} }}\n}}\n service {{\n provider = \"nomad\"\n name = \"sick\"\n port = \"http\"\n \
             check {{\n type = \"tcp\"\n interval = \"1s\"\n timeout = \"1s\"\n check_restart {{\n limit = 1\n grace = \"1s\"\n}}\n}}\n}}",
            free_port()
        );
        for task in [
            Task::plain(lab, "absent").in_task(&artifact(&refusing)),
            Task::plain(lab, "slow").in_task(&artifact(&silent)),
            Task::plain(lab, "unset").in_task(template),
            Task::plain(lab, "sick").in_group(&check),
        ] {
            nomad.submit(&task.hcl().replace("\"200ms\"", "\"1s\""));
        }
        std::thread::spawn(move || {
            for mut peer in refusing.incoming().flatten() {
                let _ = peer.read(&mut [0; 4096]);
                let _ = peer.write_all(b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n");
            }
        });

        let wanted = [
            ("restart-loop", "absent"),
            ("stuck-pending", "slow"),
            ("stuck-pending", "unset"),
            ("restart-loop", "sick"),
        ];
        let findings = nomad.client.lab.found(&[SOON], wanted);
        for (finding, cause) in
            findings.iter().zip(["404", "artifact", "nomad/jobs/unset", "healthcheck"])
        {
            assert_says(finding, "warning", cause);
            assert_eq!(finding["next"][2], "status", "a replacement would fare no better");
        }
    });
}

fn hooks_that_hang_are_warnings(node: &Node) {
    let lab = &node.lab;
    let hang = format!("while [ ! -e {}/go ]; do sleep 0.1; done", lab.dir().display());
    node.submit(&Task::plain(lab, "early").in_group(&hook("prestart", &hang)));
    node.run(&Task::plain(lab, "late").in_group(&hook("poststop", &hang)));
    let [early] = lab.found(&[SOON], [("stuck-pending", "early")]);
    assert_says(&early, "warning", "prestart task");
    assert_eq!(lab.doctor_with(&[SOON]).codes(), ["stuck-pending"]);

    lab.opsctl(&["drain", "--force", "--yes", "--timeout=1s"]).exits(6);
    let [late] = lab.found(&[SOON], [("stuck-stopping", "late")]);
    assert_says(&late, "warning", "poststop task");
    assert_eq!(lab.doctor_with(&[SOON]).exit, 1);
    lab.write("go", "");
    wait_until("the drain to end", || lab.doctor_with(&[SOON]).exit == 0);
}

#[test]
fn hooks_that_hang_are_warnings_on_nomad() {
    with_nomad(|lab| hooks_that_hang_are_warnings(&Node::nomad(lab)));
}

#[test]
fn hooks_that_hang_are_warnings_on_the_embedded_agent() {
    isolated(|lab| hooks_that_hang_are_warnings(&Node::embedded(lab)));
}

#[test]
fn a_stalled_drain_says_what_nomad_is_waiting_for() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let healthy_after = |time| format!("update {{\n min_healthy_time = \"{time}\"\n}}");
        nomad.submit(&Task::plain(lab, "young").in_group(&healthy_after("4m")).hcl());
        nomad.submit(&Task::plain(lab, "pair").count(2).in_group(&healthy_after("100ms")).hcl());
        wait_until("a deployment", || {
            nomad.server.api("job/pair/deployment")["Status"] == "successful"
        });
        nomad.client.cli(&["node", "drain", "-self", "-enable", "-detach", "-yes"]).exits(0);

        let node = &nomad.client.lab;
        let [young, pair] =
            node.found(&[SOON], [("drain-incomplete", "young"), ("drain-incomplete", "pair")]);
        assert_says(&young, "warning", "it has no health yet");
        assert_says(&pair, "warning", "evaluation is blocked");
        node.opsctl(&["job", "status", "pair"]).exits(0).says("cannot be placed");
    });
}
