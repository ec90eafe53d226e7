//! Production clusters: ACLs, mutual TLS, lost servers, and users without root.

use opsctl::model::Signal;

use crate::support::{Lab, Nomad, NomadOptions, Task, is_alive, with_nomad, with_nomad_as_root};

const SECRET: &str = "hunter2-7f3a9c51";

fn with_token(nomad: &Nomad, name: &str, rules: &str) -> Lab {
    let file = nomad.server.lab.write("policy.hcl", rules);
    nomad.server.cli(&["acl", "policy", "apply", name, file.to_str().unwrap()]).exits(0);
    let token =
        nomad.server.cli(&["acl", "token", "create", "-policy", name, "-json"]).exits(0).json();
    nomad.client.lab.with("NOMAD_TOKEN", token["SecretID"].as_str().unwrap())
}

/// The first policy in the manual.
fn documented_policy() -> &'static str {
    include_str!("../../docs/nomad.md")
        .split("```hcl\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
}

#[test]
fn a_token_sees_what_it_may_and_what_it_may_not_is_never_gone() {
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { acls: true, ..NomadOptions::default() });
        nomad.server.cli(&["namespace", "apply", "private"]).exits(0);
        let secrets = format!("env {{ DB_TOKEN = \"{SECRET}\" }}\nidentity {{ env = true }}");
        let hidden =
            Task::family(lab, "hidden").in_job("namespace = \"private\"").in_task(&secrets);
        let open = Task::of(lab, "open", r#"echo $$ >>"$1"; sleep 100000; true"#)
            .argument(format!("--password={SECRET}"));
        nomad.submit(&hidden.hcl());
        nomad.submit(&open.hcl());
        let (old, _) = (hidden.run(1), open.run(1));
        nomad.client.wait_until_running(2);

        let reader = with_token(&nomad, "reader", documented_policy());
        reader.assert_healthy();
        let narrow =
            with_token(&nomad, "narrow", &documented_policy().replace("\"*\"", "\"default\""));
        let doctor = narrow.doctor();
        assert_eq!((doctor.exit, doctor.codes()), (3, vec![]));
        narrow.opsctl(&["doctor"]).says("other namespaces");
        narrow.opsctl(&["alloc", "status", "hidden"]).exits(3);
        for token in ["", "0a1b2c3d-0000-4000-8000-00000000000f"] {
            reader
                .with("NOMAD_TOKEN", token)
                .opsctl(&["alloc", "status"])
                .exits(3)
                .says("403")
                .says("NOMAD_TOKEN");
        }
        reader.opsctl(&["drain", "--yes"]).exits(4).says("403");

        old.kill_executor();
        let new = hidden.run(2);
        assert_eq!(narrow.doctor().pids("orphan"), old.pids());
        narrow.opsctl(&["reap", "--all", "--yes", "--force"]).exits(3);
        assert!(old.is_whole() && new.is_whole());

        let pid = old.main().to_string();
        let outputs = [
            &["doctor", "--json", "--save", "saved.json"][..],
            &["alloc", "status", "--json"],
            &["alloc", "status", "-v"],
            &["explain", "--pid", &pid],
            &["reap", "--all", "--yes", "--json"],
        ]
        .map(|words| format!("{:?}", reader.opsctl(words)));
        assert!(old.is_gone() && outputs[1].contains("--password=[redacted]"));
        for text in
            outputs.into_iter().chain(["saved.json", "audit.jsonl"].map(|file| lab.read(file)))
        {
            assert!(
                text.contains(&pid) && !text.contains(SECRET) && !text.contains("eyJ"),
                "{text}"
            );
        }
    });
}

#[test]
fn mutual_tls_works_with_nomads_own_keys_and_each_mistake_is_named() {
    with_nomad(|lab| {
        let nomad = Nomad::start_with(lab, NomadOptions { tls: true, ..NomadOptions::default() });
        let node = &nomad.client.lab;
        node.assert_healthy();
        node.with("NOMAD_TLS_SERVER_NAME", "client.global.nomad").assert_healthy();
        node.with("NOMAD_CACERT", "").with("NOMAD_SKIP_VERIFY", "true").assert_healthy();
        lab.write(
            "authorities/ca.pem",
            format!("\u{feff}{}", lab.read("nomad-agent-ca.pem").replace('\n', "\r\n")),
        );
        node.with("NOMAD_CACERT", "").with("NOMAD_CAPATH", "authorities").assert_healthy();

        let plain = format!("127.0.0.1:{}", nomad.client.port);
        for (lab, advice) in [
            (node.with("NOMAD_TLS_SERVER_NAME", "other.global.nomad"), "NOMAD_TLS_SERVER_NAME"),
            (node.with("NOMAD_CLIENT_CERT", "").with("NOMAD_CLIENT_KEY", ""), "NOMAD_CLIENT_CERT"),
            (node.with("NOMAD_CLIENT_KEY", "absent.pem"), "absent.pem"),
            (node.with("NOMAD_ADDR", plain), "https://"),
            (node.with("NOMAD_REGION", "atlantis"), "No path to region"),
        ] {
            lab.opsctl(&["alloc", "status"]).exits(3).says(advice);
        }
    });
}

#[test]
fn with_the_servers_down_what_the_os_proves_is_reported_and_can_be_reaped_by_name() {
    with_nomad(|lab| {
        let nomad = Nomad::start(lab);
        let (node, task) = (&nomad.client.lab, Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        old.kill_executor();
        let new = task.run(2);
        nomad.server.stop(Signal::Kill);

        let doctor = node.doctor_with(&["--timeout=20s"]);
        assert_eq!((doctor.exit, &doctor.document["complete"]), (2, &false.into()));
        assert_eq!(doctor.pids("orphan"), old.pids());
        node.opsctl(&["reap", "--all", "--yes"]).exits(3);
        assert!(old.is_whole());
        node.opsctl(&["reap", doctor.id("duplicate"), "--yes"]).exits(0);
        assert!(old.is_gone() && new.is_whole());
    });
}

#[test]
fn without_root_the_orphan_shows_and_nothing_is_cleared_or_ended() {
    with_nomad_as_root(|lab| {
        let nomad = Nomad::start(lab);
        let (user, task) = (nomad.client.lab.unprivileged(), Task::family(lab, "web"));
        nomad.submit(&task.hcl());
        let old = task.run(1);
        user.opsctl(&["doctor"]).exits(3).says("run as root");

        old.kill_executor();
        task.run(2);
        assert_eq!(user.doctor().pids("orphan"), old.pids());
        user.opsctl(&["reap", "--all", "--yes"]).exits(3);
        assert!(old.is_whole());

        let remounted = lab.command("mount").args(["-o", "remount,hidepid=2", "/proc"]).status();
        assert!(remounted.unwrap().success());
        user.opsctl(&["doctor"]).exits(3).says("hidepid");
    });
}

#[test]
fn a_stranger_on_the_agents_port_gets_no_token_and_condemns_nothing() {
    with_nomad_as_root(|lab| {
        // Nomad would make this folder for root alone.
        std::fs::create_dir(lab.dir().join("client")).unwrap();
        let nomad = Nomad::start(lab);
        let (node, task) =
            (&nomad.client.lab, Task::family(lab, "web").in_task("user = \"nobody\""));
        lab.write("web.pids", "");
        lab.command("chmod").args(["666", "web.pids"]).status().unwrap();
        nomad.submit(&task.hcl());
        let run = task.run(1);
        let (own, id) = (nomad.client.api("agent/self"), nomad.client.node_id());
        let stranger = lab.unprivileged();
        stranger.write("self", own.to_string());
        stranger.write("node", nomad.client.api(&format!("node/{id}")).to_string());
        nomad.client.stop(Signal::Kill);

        // It repeats what the real agent said of itself, and denies every allocation.
        stranger.write("agent", r#"use IO::Socket::INET;
            my $socket = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 9, ReuseAddr => 1) or die;
            open(my $log, ">", "requests"); $log->autoflush;
            while (my $peer = $socket->accept) {
                my $head = do { local $/ = "\r\n\r\n"; <$peer> };
                print $log $head;
                my $body = $head =~ /allocations/ ? "[]" : $head =~ /self/ ? `cat self` : `cat node`;
                print $peer "HTTP/1.0 ", ($head =~ m{allocation/} ? 404 : 200), " X\r\n\r\n$body";
            }"#);
        let squatter = stranger
            .spawn(stranger.command("perl").args(["agent", &nomad.client.port.to_string()]), "log");
        crate::support::wait_until("the stranger", || stranger.dir().join("requests").exists());

        node.with("NOMAD_TOKEN", SECRET)
            .opsctl(&["doctor"])
            .exits(3)
            .says("the token was not sent");
        assert_eq!(stranger.read("requests"), "");
        let doctor = node.doctor();
        assert_eq!((doctor.exit, doctor.codes()), (3, vec![]));
        node.opsctl(&["reap", "--all", "--yes", "--force"]).exits(3);
        assert!(
            stranger.read("requests").contains("agent/self")
                && run.is_whole()
                && is_alive(&squatter)
        );
    });
}
