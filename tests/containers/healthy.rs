//! What is no fault, and what is no victim.

use opsctl::model::Signal;

use super::{Host, Service, assert_about, assert_serves};
use crate::health::assert_says;
use crate::support::{is_alive, signal, wait_until, with_engine};

#[test]
fn a_container_is_a_run_and_a_persons_copy_of_it_is_not() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let lab = &host.lab;
        let mute = Service { task: "logs { disabled = true }", ..Service::new("mute") };
        let unread =
            Service { config: "logging { type = \"none\" }".into(), ..Service::new("unread") };
        let [web, bridged, ..] = host.run([
            Service::new("web").published_on(8080),
            Service::new("bridged").bridged_on(8081),
            mute,
            unread,
        ]);
        assert_serves(&web, 8080);
        assert_serves(&bridged, 8081);
        let doctor = lab.doctor_with(&["--save=node.json"]);
        assert_eq!((doctor.exit, doctor.findings()), (0, &[][..]));
        assert_eq!(doctor.document["unchecked"], serde_json::json!([]));
        assert!(!lab.read("node.json").contains("hunter2"));

        for source in [&[][..], &["--from=node.json"]] {
            let opsctl =
                |words: &[&str]| lab.opsctl(&[words, source, &["--json"]].concat()).exits(0).json();
            let run = &opsctl(&["alloc", "status", "web"])["allocations"][0]["tasks"][0]["runs"][0];
            assert_eq!(
                (&run["supervision"], &run["pid"]),
                (&"supervised".into(), &web.main.pid.0.into())
            );
            assert_eq!(run["container"]["id"], web.id);
            assert_eq!(run["container"]["shim_pid"], web.shim().pid.0);
            assert_eq!(run["loggers"].as_array().unwrap().len(), 2);
            let name = format!("web-{}", web.alloc);
            for (flag, subject, main) in [
                ("--container", &web.id[..8], &web),
                ("--container", &name, &web),
                ("--pid", &web.main.pid.to_string(), &web),
                ("--port", "8080", &web),
                ("--port", "8081", &bridged),
            ] {
                let first = &opsctl(&["explain", flag, subject])["processes"][0];
                assert_eq!(
                    (&first["pid"], &first["alloc_id"]),
                    (&main.main.pid.0.into(), &main.alloc.clone().into())
                );
            }
        }
        lab.opsctl(&["explain", "--port", "8080"]).says("forwards a port of the supervised run");
        lab.opsctl(&["explain", "--container", "nothing"]).exits(64);
        for process in [web.main, web.shim(), web.logger("docker_logger")] {
            lab.opsctl(&["reap", "--pid", &process.pid.to_string(), "--yes"]).exits(4);
        }

        // It has the label, the variables and the mounts, and a name that Nomad could have chosen.
        host.engine.cli(&["commit", "--pause=false", &web.id, "copy:lab"]);
        let name = format!("web2-{}", web.alloc);
        host.engine.cli(&[
            "run",
            "-d",
            "--name",
            &name,
            "--volumes-from",
            &web.id,
            "copy:lab",
            "sleep",
            "inf",
        ]);
        let copy = host.container(&name, "").unwrap();
        let [note] = lab.found(&[], [("foreign-container", "")]);
        assert_says(&note, "info", "will remove it in about");
        assert_about(&note, &copy);
        lab.follow(&note).exits(0).says("is not this agent's");

        lab.opsctl(&["doctor", "--save=before.json"]).exits(0);
        host.nomad.client.stop(Signal::Int);
        host.nomad.client.resume();
        lab.assert_healthy();
        let after = lab.opsctl(&["doctor", "--baseline=before.json", "--json"]).exits(0).json();
        let mut tasks = after["baseline"]["tasks"].as_array().unwrap().iter();
        assert!(tasks.all(|it| it["fate"] == "same-process" && it["detail"] == ""), "{after:#}");

        // Nomad notices each of these by itself.
        let mut web = web;
        for command in [&["stop"][..], &["rm", "-f"], &[]] {
            match command {
                [] => signal(&web.shim(), Signal::Kill),
                words => drop(host.engine.cli(&[words, &[&web.id]].concat())),
            }
            web = host.running("web", &[&web]);
            assert!(lab.doctor().exit <= 1);
        }

        lab.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(!is_alive(&web.main) && !is_alive(&bridged.main));
        wait_until("Nomad to remove its containers", || {
            host.engine.cli(&["ps", "-q"]).lines().count() == 1
        });
        lab.opsctl(&["reap", "--pid", &copy.main.pid.to_string(), "--yes"]).exits(4);
        lab.opsctl(&["reap", "--all", "--yes"]).exits(0);
        lab.assert_healthy();
        assert!(is_alive(&copy.main));
    });
}

#[test]
#[ignore = "takes long"]
fn two_clients_on_one_engine_are_warned_of_and_spare_each_other() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let [ours] = host.run([Service::new("ours")]);
        let second = host.nomad.add_client("second");
        let there = "constraint {\n attribute = \"${node.unique.name}\"\n value = \"second\"\n}";
        let theirs = Service::new("theirs").bridged_on(8080);
        let [theirs] = host.run([Service { task: there, ..theirs }]);

        for (node, other) in [(&host.lab, &theirs), (&second.lab, &ours)] {
            let doctor = node.diagnosed(&["shared-engine"]);
            assert_says(doctor.finding("shared-engine"), "warning", "enabled = false");
            assert_about(doctor.finding("shared-engine"), other);
        }
        // Its allocation is now gone, and its agent cannot stop it.
        second.stop(Signal::Kill);
        host.nomad.server.cli(&["job", "stop", "-purge", "-detach", "theirs"]).exits(0);
        host.lab.opsctl(&["reap", "--pid", &theirs.main.pid.to_string(), "--yes"]).exits(4);
        host.lab.opsctl(&["drain", "--force", "--reap", "--yes"]).exits(0);
        assert!(is_alive(&theirs.main) && !is_alive(&ours.main));
        assert_serves(&theirs, 8080);
    });
}

#[test]
#[ignore = "takes long"]
fn what_happens_while_the_agent_is_down_is_put_right_when_it_returns() {
    with_engine("docker", |lab| {
        let host = Host::start(lab);
        let [stopped, removed, unwanted, _] = host.run([
            Service::new("stopped"),
            Service::new("removed"),
            Service::new("unwanted"),
            // Nomad 1.11 fails this one, because it has not saved its network yet.
            Service::new("young").bridged_on(8080),
        ]);
        host.without_agent(|_| {
            let doctor = host.lab.doctor();
            assert_eq!((doctor.exit, doctor.codes()), (3, vec![]));
            host.lab.opsctl(&["reap", "--pid", &unwanted.main.pid.to_string(), "--yes"]).exits(3);
            host.engine.cli(&["stop", &stopped.id]);
            host.engine.cli(&["rm", "-f", &removed.id]);
            host.nomad.server.cli(&["job", "stop", "-purge", "-detach", "unwanted"]).exits(0);
        });
        host.running("stopped", &[&stopped]);
        host.running("removed", &[&removed]);
        wait_until("the purged job to end", || !is_alive(&unwanted.main));
        wait_until("the leaked helpers to be reaped", || {
            host.lab.opsctl(&["reap", "--all", "--yes"]);
            host.lab.doctor().exit == 0
        });
        assert_serves(&host.running("young", &[]), 8080);
    });
}
