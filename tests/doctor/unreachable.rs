//! Mocks, because no real agent can be made to answer like this.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use crate::support::{Lab, alone, free_port, isolated, isolated_as_root};

/// Answers every request with `reply`, and passes on the requests' heads.
fn serve(
    lab: &Lab,
    reply: impl Fn(&mut TcpStream) + Send + 'static,
) -> (Lab, u16, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, (sender, heads)) = (listener.local_addr().unwrap().port(), channel());
    std::thread::spawn(move || {
        for mut peer in listener.incoming().flatten() {
            let lines = BufReader::new(&peer).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect());
            reply(&mut peer);
        }
    });
    (lab.with("NOMAD_ADDR", format!("127.0.0.1:{port}")), port, heads)
}

fn saying(text: impl Into<String>) -> impl Fn(&mut TcpStream) {
    let text = text.into();
    move |peer| drop(peer.write_all(text.as_bytes()))
}

#[track_caller]
fn assert_blind(lab: &Lab, why: &str) {
    for command in [
        &["doctor"][..],
        &["alloc", "status"],
        &["reap", "--all", "--yes"],
        &["explain", "--port", "1"],
    ] {
        let finished = lab.opsctl(command).exits(3);
        assert!(!finished.says(why).says("hint: ").stderr.contains('\x1b'));
        let document = lab.opsctl(&[command, &["--json"]].concat()).json();
        assert!(
            document["error"]["message"].as_str().unwrap().contains(why)
                && document["complete"] == false
        );
    }
}

#[test]
fn an_agent_that_is_down_or_slow_is_named_with_what_to_try() {
    alone();
    isolated(|lab| {
        assert_blind(
            &lab.with("NOMAD_ADDR", format!("127.0.0.1:{}", free_port())),
            "Connection refused",
        );
        assert_blind(&lab.with("OPSCTL_ADDR", "unix://absent.sock"), "absent.sock");
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let slow = lab.with("NOMAD_ADDR", silent.local_addr().unwrap());
        assert_blind(&slow.with("OPSCTL_REQUEST_TIMEOUT", "100ms"), "did not answer");
        slow.opsctl(&["doctor", "--timeout=100ms"]).says("did not answer");
        lab.with("NOMAD_ADDR", "ftp://x")
            .opsctl(&["doctor", "--json"])
            .exits(64)
            .says("\"findings\": []");
    });
}

#[test]
fn what_is_not_an_agent_is_told_from_one() {
    alone();
    isolated(|lab| {
        let ok = "HTTP/1.1 200 OK\r\nConnection: close\r\n";
        for (reply, why) in [
            ("SSH-2.0-OpenSSH_9.2\r\n".to_owned(), "did not answer like an agent"),
            (format!("{ok}\r\n<html>"), "did not answer like an agent"),
            (format!("{ok}\r\n{{\"status\": \"up\"}}"), "missing field"),
            (format!("{ok}\r\n{{\"config\": {{\"Vers"), "EOF"),
            (format!("{ok}\r\n{}", "[".repeat(100_000)), "did not answer like an agent"),
            (format!("{ok}Content-Length: 99999999999\r\n\r\n"), "over 256 MiB"),
            (
                "HTTP/1.1 404 No\r\nConnection: close\r\n\r\n\x1b[2Jno such page".to_owned(),
                "no such page",
            ),
        ] {
            assert_blind(&serve(lab, saying(reply)).0, why);
        }
    });
}

#[test]
fn no_token_follows_a_redirect_and_a_busy_agent_is_asked_again() {
    isolated(|lab| {
        let (_, elsewhere, leaked) = serve(lab, saying(""));
        let redirect = format!(
            "HTTP/1.1 307 Go\r\nLocation: http://127.0.0.1:{elsewhere}/\r\nConnection: close\r\n\r\n"
        );
        let (node, _, heads) = serve(lab, saying(redirect));
        node.with("NOMAD_TOKEN", "secret")
            .opsctl(&["alloc", "status"])
            .exits(3)
            .says("redirects are not followed");
        assert!(heads.recv().unwrap().contains("secret") && leaked.try_recv().is_err());

        let (node, _, heads) = serve(lab, saying("HTTP/1.1 429 Busy\r\nConnection: close\r\n\r\n"));
        node.opsctl(&["alloc", "status"]).exits(3).says("too many connections");
        assert!(heads.try_iter().count() >= 4);
    });
}

#[test]
fn monitoring_hears_of_a_failure_in_its_own_format() {
    isolated(|lab| {
        let lab = lab.with("NOMAD_ADDR", "ftp://x");
        lab.write("node.prom", "opsctl_doctor_status 0\n");
        lab.opsctl(&["doctor", "--format=prometheus", "--output=node.prom", "--quiet"]).exits(64);
        assert!(lab.read("node.prom").contains("\nopsctl_doctor_status 3\n"));
        assert!(
            lab.opsctl(&["doctor", "--format=nagios"])
                .stdout
                .starts_with("OPSCTL UNKNOWN - NOMAD_ADDR")
        );
    });
}

#[test]
fn a_nagios_plugin_exits_3_for_wrong_usage_and_nothing_else_does() {
    alone();
    isolated(|lab| {
        let lab = lab.with("OPSCTL_ADDR", format!("unix://{}/none.sock", lab.dir().display()));
        let run = |lab: &Lab, words: &str| lab.opsctl(&words.split(' ').collect::<Vec<_>>());
        let unknown = |lab: &Lab, words: &str, cause: &str| {
            let said = run(lab, words).exits(3).stdout;
            let first = said.lines().next().unwrap_or_default();
            assert!(first.starts_with("OPSCTL UNKNOWN - ") && first.contains(cause), "{said}");
            assert_eq!(said.matches('|').count(), 1, "{said}");
        };
        for (words, cause) in [
            ("doctor --format nagios --tiemout 8s", "--tiemout"),
            ("doctor --timeout a|b --format=nagios", "--timeout"),
            ("--format nagios doctor", "--format"),
            ("--namespace job doctor --format nagios --fail-on new", "--baseline"),
            ("docter --format nagios", "docter"),
            ("doctor --format nagios --from none.json", "none.json"),
            ("doctor --format nagios --baseline none.json --quiet --output out", "none.json"),
            ("doctor --format nagios --output none/out", "none/out"),
        ] {
            unknown(&lab, words, cause);
        }
        unknown(&lab.with("OPSCTL_ADDR", "ftp://x"), "doctor --format nagios", "OPSCTL_ADDR");
        unknown(&lab.with("OPSCTL_READ_ONLY", "maybe"), "doctor --format nagios", "maybe");
        assert!(run(&lab, "doctor --format nagios --json -x").exits(3).json()["error"].is_object());

        run(&lab, "doctor --format nagios --help").exits(0).says("Usage:");
        for words in ["doctor -x", "doctor --from none.json", "reap --format nagios"] {
            assert_eq!(run(&lab, words).exits(64).stdout, "");
        }
    });
}

/// Only in a network of its own is the default port certain to be nobody's.
#[test]
fn with_no_address_it_says_what_it_tried_and_will_not_guess_between_two() {
    isolated_as_root(|lab| {
        let lab = lab.unprivileged();
        lab.opsctl(&["doctor"])
            .exits(3)
            .says("127.0.0.1:4646")
            .says("agent.sock")
            .says("opsctl demo");
        lab.spawn(&mut lab.opsctl_command(&["agent"]), "agent.log");
        crate::support::wait_until("the agent to be found", || lab.doctor().exit == 0);
        let _nomad = TcpListener::bind("127.0.0.1:4646").unwrap();
        lab.opsctl(&["doctor"]).exits(3).says("two agents").says("--address");
    });
}

#[test]
fn a_socket_with_a_long_path_is_reached_all_the_same() {
    isolated(|lab| {
        let data = lab.dir().join("long".repeat(40));
        crate::agent::harness::Agent::start_in(lab, data, &[]).lab.assert_healthy();
    });
}
