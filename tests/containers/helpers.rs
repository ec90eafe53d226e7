//! A container that Nomad calls running, while something that it needs is dead or frozen.

use opsctl::model::Signal;

use super::{Host, Service, answer_on, assert_about, assert_serves, with_arguments};
use crate::health::assert_says;
use crate::support::{Finished, is_alive, signal, with_engine};

#[test]
fn dead_loggers_and_proxies_a_pause_and_a_frozen_shim_are_found_and_cured() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        let names = ["logger", "logmon", "proxy", "paused", "shim"];
        let service = |name| match name {
            "proxy" => Service::new(name).published_on(8080),
            _ => Service::new(name),
        };
        let old = host.run(names.map(service));
        let [logger, logmon, _, paused, shim] = &old;
        let [bystander] = host.run([Service::new("bystander").published_on(8081)]);
        signal(&logger.logger("docker_logger"), Signal::Kill);
        signal(&logmon.logger("logmon"), Signal::Kill);
        with_arguments(&["-host-port", "8080"]).iter().for_each(|it| signal(it, Signal::Kill));
        host.engine.cli(&["pause", &paused.id]);
        signal(&shim.shim(), Signal::Stop);

        let codes = ["log-broken", "log-broken", "network-broken", "frozen", "dead-executor"];
        let findings = lab.found(&[], std::array::from_fn::<_, 5, _>(|at| (codes[at], names[at])));
        assert_says(&findings[0], "warning", "its docker_logger is gone");
        assert_says(&findings[1], "warning", "its logmon is gone");
        assert_says(&findings[2], "critical", "docker-proxy");
        assert_says(&findings[3], "critical", "docker unpause");
        assert_says(&findings[4], "critical", "the shim of shim");
        assert_eq!(answer_on(8080), None);
        lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!(old.iter().all(|it| is_alive(&it.main)));

        for ((finding, old), name) in findings.iter().zip(&old).zip(names) {
            assert_about(finding, old);
            lab.follow(finding).exits(0);
            host.assert_logs_grow(&host.running(name, &[old]), name);
            assert!(!is_alive(&old.main));
        }
        assert_serves(&host.running("proxy", &[]), 8080);
        lab.diagnosed(&[]);
        assert!(is_alive(&bystander.main));
    });
}

#[test]
#[ignore = "takes long"]
fn a_container_that_is_disconnected_or_has_lost_its_rules_is_found_and_cured() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let alone = Service { config: "network_mode = \"none\"".into(), ..Service::new("alone") };
        let [web, bridged, _] = host.run([
            Service::new("web").published_on(8080),
            Service::new("bridged").bridged_on(8081),
            alone,
        ]);
        host.lab.assert_healthy();
        host.engine.cli(&["network", "disconnect", "bridge", &web.id]);
        Finished::of(lab.command("iptables").args(["-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]))
            .exits(0);
        for finding in
            host.lab.found(&[], [("network-broken", "web"), ("network-broken", "bridged")])
        {
            host.lab.follow(&finding).exits(0);
        }
        assert_serves(&host.running("web", &[&web]), 8080);
        assert_serves(&host.running("bridged", &[&bridged]), 8081);
        host.lab.assert_healthy();
    });
}
