//! An engine that freezes, dies or restarts.

use opsctl::model::Signal;

use super::{Host, Service, answer_on, assert_about, assert_serves, with_arguments};
use crate::health::assert_says;
use crate::support::{is_alive, signal, wait_until, with_engine};

const IMPATIENT: &[&str] = &["--request-timeout=3s"];

fn restart_engine(host: &Host, flags: &[&str]) {
    let engine = host.engine.process();
    signal(&engine, Signal::Term);
    wait_until("the engine to end", || !is_alive(&engine));
    host.engine.start(flags);
}

#[test]
#[ignore = "takes long"]
fn a_frozen_engine_is_critical_and_its_containers_are_still_seen() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let [web] = host.run([Service::new("web").published_on(8080)]);
        let containerd = with_arguments(&["containerd", "--config"])[0];
        for daemon in [host.engine.process(), containerd] {
            signal(&daemon, Signal::Stop);
            let doctor = host.lab.diagnosed_with(IMPATIENT, &["engine-down"]);
            assert_says(
                doctor.finding("engine-down"),
                "critical",
                &format!("kill -CONT {}", daemon.pid),
            );
            assert_eq!(doctor.document["instances"][0]["pids"][0], web.main.pid.0);
            signal(&daemon, Signal::Cont);
            host.lab.assert_healthy();
        }
        let elsewhere = host.lab.doctor_with(&["--engine=/run/other.sock"]);
        assert_says(elsewhere.finding("engine-down"), "critical", "/run/other.sock");
    });
}

#[test]
#[ignore = "takes long"]
fn with_live_restore_a_container_is_taken_back_or_becomes_an_orphan() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        restart_engine(&host, &["--live-restore"]);
        let policy = |delay| {
            format!("restart {{\n attempts = 1\n delay = \"{delay}\"\n interval = \"1h\"\n}}")
        };
        let hasty = |service: Service| Service {
            group: format!("{}\n{}", service.group, policy("1s")),
            ..service
        };
        let [patient, twice, holder] = host.run([
            Service { group: policy("45s"), ..Service::new("patient") },
            hasty(Service::new("twice")),
            hasty(Service::new("holder").published_on(8080)),
        ]);
        host.kill_engine();

        let [_, orphan, _] =
            lab.found(&[], [("engine-down", ""), ("orphan", "twice"), ("orphan", "holder")]);
        assert_about(&orphan, &twice);
        assert_says(&orphan, "critical", "bring the container engine back");
        lab.opsctl(&["reap", orphan["id"].as_str().unwrap(), "--yes"]).exits(3);
        host.engine.start(&["--live-restore"]);

        let new = host.running("twice", &[&twice]);
        let [_, orphan] = lab.found(&[], [("duplicate", "twice"), ("orphan", "holder")]);
        assert_says(&orphan, "critical", "skips it until the agent restarts");
        lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(!host.has(&twice) && !host.has(&holder) && is_alive(&new.main));
        assert_serves(&host.running("holder", &[&holder]), 8080);
        assert_eq!(host.running("patient", &[]).id, patient.id);
        lab.diagnosed(&[]);
        assert!(is_alive(&patient.main));
    });
}

#[test]
#[ignore = "takes long"]
fn a_bridge_allocation_that_has_lost_its_network_is_replaced() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let service = Service::new("web").bridged_on(8080);
        let patient = "restart {\n attempts = 5\n delay = \"20s\"\n interval = \"1h\"\n}";
        let [old] =
            host.run([Service { group: format!("{}\n{patient}", service.group), ..service }]);
        // Without proxies the daemon holds the ports itself, which is no fault.
        restart_engine(&host, &["--userland-proxy=false"]);
        let cut_off = host.running("web", &[&old]);
        host.run([Service::new("direct").published_on(8081)]);

        let doctor = host.lab.diagnosed(&["network-broken"]);
        assert_eq!(doctor.codes().len(), 1);
        assert_says(
            doctor.finding("network-broken"),
            "critical",
            "web.main[0] has lost its network",
        );
        assert_eq!(answer_on(8080), None);
        host.lab.follow(doctor.finding("network-broken")).exits(0);
        let new = host.running("web", &[&old, &cut_off]);
        // Nomad sometimes fails to delete the old rules, and that is then a finding of its own.
        wait_until("the port to answer, or its rule to be blamed", || {
            answer_on(8080).as_ref() == Some(&new.alloc)
                || host.lab.doctor().document.to_string().contains("iptables -t nat -D")
        });
    });
}
