//! Containers that their agent has lost.

use std::fs;

use opsctl::model::Signal;
use opsctl::os::Pinned;

use super::{Host, Service, answer_on, assert_about, assert_serves};
use crate::health::assert_says;
use crate::repair::reap::answered;
use crate::support::{Finished, Nomad, NomadOptions, is_alive, signal, wait_until, with_engine};

fn lose_state(host: &Host) {
    host.without_agent(|data| fs::remove_file(data.join("client/state.db")).unwrap());
}

#[test]
fn after_a_lost_state_containers_are_stopped_with_their_signal_and_removed() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        let volume = "mount {\n type = \"volume\"\n target = \"/data\"\n}".to_owned();
        let [only, twice, drained] = host.run([
            Service { task: "kill_signal = \"SIGINT\"", ..Service::new("only") },
            Service { config: volume, ..Service::new("twice") },
            Service::new("drained").bridged_on(8080),
        ]);
        let pause = host.container(&format!("nomad_init_{}", drained.alloc), "").unwrap();
        lose_state(&host);

        let [finding, _] = lab.found(&[], [("unmanaged", "only"), ("unmanaged", "twice")]);
        assert_about(&finding, &only);
        assert_says(
            &finding,
            "critical",
            "collector of dangling containers will remove it in about",
        );
        lab.opsctl(&["adopt", finding["id"].as_str().unwrap(), "--yes"])
            .exits(4)
            .says("cannot be adopted");
        lab.opsctl(&["reap", "--all", "--yes"]).exits(0).says("may be the only copy");
        let rename = |name: &str| drop(host.engine.cli(&["rename", &only.id, name]));
        let reap = ["reap", finding["id"].as_str().unwrap()];
        let (exit, shown) = answered(lab, &reap, || rename("kept"), "y");
        assert!(exit == 4 && shown.contains("no longer be proved"), "{shown}");
        rename(&format!("only-{}", only.alloc));
        assert!(is_alive(&only.main) && is_alive(&twice.main));
        let shared = format!("--pid=container:{}", only.id);
        let guest =
            host.engine.cli(&["run", "-d", &shared, "localhost/busybox:lab", "sleep", "1000"]);
        let warning = format!("also kills container {}", &guest[..12]);
        lab.follow(&finding).exits(0).says(&only.id).says("SIGINT").says(&warning);
        assert_eq!(host.file(&only, "ended"), "INT\n");
        assert!(!host.has(&only) && lab.read("audit.jsonl").contains(&only.id));
        let [missing] = lab.found(&[], [("missing-process", "only")]);
        lab.follow(&missing).exits(0);
        let new_only = host.running("only", &[&only]);

        lab.opsctl(&["alloc", "stop", &twice.alloc, "--yes"]).exits(5).says("live on");
        let new_twice = host.running("twice", &[&twice]);
        let [duplicate, orphan] = lab.found(&[], [("duplicate", "twice"), ("orphan", "twice")]);
        assert_about(&duplicate, &new_twice);
        assert_about(&orphan, &twice);
        assert!(!lab.follow(&orphan).exits(0).stdout.contains("also kills"));
        assert_eq!(host.file(&twice, "ended"), "TERM\n");
        assert!(!host.has(&twice) && is_alive(&new_twice.main) && is_alive(&new_only.main));
        assert_eq!(host.engine.cli(&["volume", "ls", "-q"]).lines().count(), 2);

        lab.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(!is_alive(&drained.main) && !is_alive(&pause.main));
        lab.diagnosed(&[]);
    });
}

#[test]
#[ignore = "takes long"]
fn nomads_collector_leaves_a_running_task_without_a_container() {
    with_engine("docker", |lab| {
        let host = Host::with_collector(lab, "period = \"5s\"\n creation_grace = \"1m\"");
        let [web] = host.run([Service::new("web")]);
        lose_state(&host);
        wait_until("the collector", || !is_alive(&web.main));
        let [missing] = host.lab.found(&[], [("missing-process", "web")]);
        assert_says(&missing, "critical", "no container of it runs");
        host.lab.follow(&missing).exits(0);
        host.running("web", &[&web]);
        host.lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
        host.lab.diagnosed(&[]);
    });
}

#[test]
#[ignore = "takes long"]
fn a_wiped_node_has_its_old_containers_and_their_firewall_rules_in_the_way() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        let [web, bridged] = host.run([
            Service::new("web").published_on(8080),
            Service::new("bridged").bridged_on(8081),
        ]);
        let pause = host.container(&format!("nomad_init_{}", bridged.alloc), "").unwrap();
        host.without_agent(|data| {
            let unmount =
                format!("grep -o ' {}/[^ ]*' /proc/mounts | xargs umount", data.display());
            Finished::of(lab.command("sh").args(["-c", &unmount])).exits(0);
            fs::remove_dir_all(data).unwrap();
        });
        let new = host.running("bridged", &[&bridged]);
        let [duplicate, held, rules] = lab.found(
            &[],
            [("duplicate", "bridged"), ("orphan", "web"), ("network-broken", "bridged")],
        );
        assert_about(&duplicate, &bridged);
        assert_about(&held, &web);
        assert_eq!(answer_on(8081), Some(bridged.alloc.clone()));

        lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
        assert!([&web, &bridged, &pause].iter().all(|it| !host.has(it) && !is_alive(&it.main)));
        assert_serves(&host.running("web", &[&web]), 8080);
        assert_eq!(answer_on(8081), None);
        lab.diagnosed(&["network-broken"]);

        let evidence = rules["evidence"].as_array().unwrap().iter().filter_map(|it| it.as_str());
        for command in evidence.filter(|line| line.starts_with("iptables")) {
            Finished::of(lab.command("sh").args(["-c", command])).exits(0);
        }
        assert_serves(&new, 8081);
        lab.diagnosed(&[]);
    });
}

#[test]
#[ignore = "takes long"]
fn a_pause_container_that_outlives_its_allocation_is_reaped() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let [web] = host.run([Service::new("web").bridged_on(8080)]);
        let pause = host.container(&format!("nomad_init_{}", web.alloc), "").unwrap();
        host.nomad.server.cli(&["job", "stop", "-detach", "web"]).exits(0);
        wait_until("Nomad to remove it", || !host.has(&pause));
        // Whether Nomad leaves one behind is a race, so this puts it back as it was.
        let (name, label) = (
            format!("nomad_init_{}", web.alloc),
            format!("com.hashicorp.nomad.alloc_id={}", web.alloc),
        );
        host.engine.cli(&[
            "run",
            "-d",
            "--restart=unless-stopped",
            "--network=none",
            "--name",
            &name,
            "--label",
            &label,
            "pause:lab",
        ]);
        let pause = host.container(&name, "").unwrap();

        let [leaked] = host.lab.found(&[], [("leaked-helper", "web")]);
        assert_about(&leaked, &pause);
        host.lab.follow(&leaked).exits(0);
        assert!(!host.has(&pause));
        host.lab.assert_healthy();

        // With its allocation gone, it could be any client's.
        host.nomad.purge_and_collect("web");
        host.engine.cli(&[
            "run",
            "-d",
            "--network=none",
            "--name",
            &name,
            "--label",
            &label,
            "pause:lab",
        ]);
        let [unproved] = host.lab.found(&[], [("leaked-helper", "")]);
        assert_says(&unproved, "warning", "docker rm -f");
        host.lab.opsctl(&["reap", unproved["id"].as_str().unwrap(), "--yes"]).exits(4);
    });
}

#[test]
#[ignore = "takes long"]
fn containers_that_outlive_a_draining_shutdown_are_reported() {
    with_engine("docker", |lab| {
        let engine = crate::support::Engine::of(lab).unwrap();
        let drains = "leave_on_interrupt = true\nclient {\n drain_on_shutdown {\n deadline = \"1s\"\n force = true\n}\n}\n";
        let client = format!("{}{drains}", engine.nomad_options("").client).leak();
        let nomad = Nomad::start_with(lab, NomadOptions { client, ..NomadOptions::default() });
        let host = Host { lab: nomad.client.lab.clone(), nomad, engine };
        let slow = Service {
            task: "kill_signal = \"SIGCONT\"\n kill_timeout = \"25s\"",
            ..Service::new("slow")
        };
        let [slow] = host.run([slow]);
        let (agent, node) = (host.nomad.client.process(), host.nomad.client.node_id());
        signal(&agent, Signal::Int);
        wait_until("the drain", || {
            host.nomad.server.api(&format!("node/{node}"))["LastDrain"]["Status"] == "complete"
        });
        // The agent may have left by now, or may wait for the task until systemd does this.
        if let Some(agent) = Pinned::open(&agent).unwrap() {
            agent.signal(Signal::Kill).unwrap();
        }

        let server = format!("--server=127.0.0.1:{}", host.nomad.server.port);
        let [finding] = host.lab.found(&[&server], [("drain-incomplete", "slow")]);
        assert_about(&finding, &slow);
        assert_says(&finding, "critical", "start the agent again");
        host.nomad.client.resume();
        wait_until("the agent to stop it, or to give it up", || {
            host.lab.opsctl(&["reap", "--all", "--yes"]);
            !is_alive(&slow.main)
        });
    });
}

#[test]
#[ignore = "takes long"]
fn with_the_agent_down_a_replaced_container_goes_with_its_pause_container() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let group = "network { mode = \"bridge\" }".to_owned();
        let [old] = host.run([Service { group, ..Service::new("web") }]);
        let pause = host.container(&format!("nomad_init_{}", old.alloc), "").unwrap();
        host.nomad.client.stop(Signal::Kill);
        let _other = host.nomad.add_client("other");
        let new = host.running("web", &[&old]);

        let server = format!("--server=127.0.0.1:{}", host.nomad.server.port);
        let [twice] = host.lab.found(&[&server], [("unwanted", "web")]);
        assert_about(&twice, &old);
        host.lab.follow(&twice).exits(0);
        assert!(!host.has(&old) && !host.has(&pause) && is_alive(&new.main));
    });
}
