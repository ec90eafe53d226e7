//! Which listener keeps a task from its port.

use std::net::{TcpListener, UdpSocket};

use crate::support::{Nomad, Task, free_port, with_nomad};

#[test]
fn a_listener_is_blamed_only_for_the_address_and_port_that_the_task_needs() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let [port, reserved, mapped] = [(); 3].map(|()| free_port());
        let _elsewhere = TcpListener::bind(("127.0.0.2", port)).unwrap();
        let _datagrams = UdpSocket::bind(("127.0.0.1", port)).unwrap();
        let _culprit = TcpListener::bind(("127.0.0.1", mapped)).unwrap();
        let network = |port: String| format!("network {{\n port \"p\" {{\n{port}\n}}\n}}");
        let crashing =
            Task::of(lab, "crashing", "exit 1").in_group(&network(format!("static = {port}")));
        let blocked = Task::listener(lab, "blocked", mapped)
            .in_group(&network(format!("static = {reserved}\nto = {mapped}")));
        nomad.submit(&crashing.hcl());
        nomad.submit(&blocked.hcl());

        let node = &nomad.client.lab;
        node.found(&[], [("restart-loop", "crashing"), ("port-held", "blocked")]);
        let doctor = node.doctor();
        let blamed = doctor.findings().iter().filter(|it| it["code"] == "port-held");
        assert!(blamed.map(|it| &it["job"]).all(|job| job == "blocked"), "{:#}", doctor.document);
    });
}
