//! What no client's command shows of the embedded agent's API.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use opsctl::model::Signal;
use serde_json::{Value, json};

use crate::agent::harness::{Agent, batch, service, with};
use crate::support::{free_port, isolated};

/// The whole response to a request that has no body.
fn over_tcp(port: u16, request: &str, header: &str) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "{request} HTTP/1.0\r\n{header}\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn over_tcp_no_route_answers_without_the_token_which_outlives_the_agent() {
    isolated(|lab| {
        let port = free_port();
        let mut agent = Agent::start_with(lab, &["--listen", &format!("127.0.0.1:{port}")]);
        let token = lab.read("data/agent.token").trim().to_owned();
        agent.run(&service("web", "sleep 1000"));
        agent.end(Signal::Term);
        agent.revive();
        let wrong = format!("X-Nomad-Token: {}", &token[1..]);
        for request in ["DELETE /v1/job/web", "GET /v1/metrics", "GET /v1/opsctl/runs", "GET /none"]
        {
            for header in ["Accept: */*", "X-Nomad-Token:", &wrong] {
                assert!(over_tcp(port, request, header).starts_with("HTTP/1.0 403"), "{request}");
            }
        }
        for header in [format!("X-Nomad-Token: {token}"), format!("Authorization: Bearer {token}")]
        {
            assert!(over_tcp(port, "GET /v1/job/web", &header).contains("\"Stop\":false"));
        }
        assert!(!agent.log().contains(&token));
    });
}

#[test]
fn an_unsafe_listener_is_refused_before_anything_starts() {
    isolated(|lab| {
        for (name, text, mode) in [("short", "secret", 0o600), ("open", "0123456789abcdef", 0o644)]
        {
            fs::set_permissions(lab.write(name, text), Permissions::from_mode(mode)).unwrap();
        }
        for (flags, expected) in [
            ("0.0.0.0:0", "needs TLS"),
            ("127.0.0.1:0 --token-file short", "16 to 1024"),
            ("127.0.0.1:0 --token-file open", "open to every user"),
            ("127.0.0.1:0 --token-file none", "cannot be read"),
            ("127.0.0.1:0 --tls-cert short --tls-key short", "cannot use short for TLS"),
        ] {
            let line = format!("agent --data-dir data --listen {flags}");
            lab.opsctl(&line.split(' ').collect::<Vec<_>>()).exits(64).says(expected);
        }
    });
}

#[test]
fn a_blocking_query_answers_at_the_next_change_or_when_its_wait_ends() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let index = &agent.call("PUT", "system/gc", Value::Null)["Index"];
        assert_ne!(*index, 0, "an index of 0 would not block");
        std::thread::scope(|scope| {
            let blocked = scope.spawn(|| agent.get(&format!("jobs?index={index}")));
            assert_eq!(agent.get(&format!("jobs?index={index}&wait=300ms")), json!([]));
            agent.run(&batch("late", "true"));
            assert_eq!(blocked.join().unwrap()[0]["ID"], "late");
        });
    });
}

#[test]
fn a_request_that_cannot_be_honoured_is_refused_and_changes_nothing() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let job = || service("web", "sleep 1000");
        let padded = |bytes| with(job(), "Meta", json!({"a": "x".repeat(bytes)}));
        for (method, path, body, status, expected) in [
            ("PUT", "jobs", json!({}), 400, "a job must be an object"),
            ("PUT", "jobs", json!({"Job": with(job(), "Cuont", 2)}), 400, "\"Cuont\" is unknown"),
            ("PUT", "jobs", json!({"Job": padded(5 << 20)}), 400, "limit of 4 MiB"),
            (
                "PUT",
                "jobs",
                json!({"Job": with(padded(1 << 20), "Count", 99)}),
                400,
                "limit of 64 MiB",
            ),
            ("PUT", "jobs", json!("x".repeat((8 << 20) - 1)), 413, "length limit"),
            ("PUT", "jobs", json!({"Job": job(), "PreserveCounts": true}), 400, "does not support"),
            (
                "PUT",
                "jobs",
                json!({"Job": job(), "EnforceIndex": true, "JobModifyIndex": 9}),
                409,
                "9",
            ),
            ("PUT", "jobs?namespace=..", json!({"Job": job()}), 400, "a namespace is"),
            ("PUT", "jobs?region=eu", json!({"Job": job()}), 500, "No path to region"),
            ("PUT", "job/other", json!({"Job": job()}), 400, "not the one in the path"),
            ("GET", "allocations?filter=x", Value::Null, 400, "does not support filter"),
            ("GET", "jobs?index=1&wait=soon", Value::Null, 400, "not a duration"),
            ("GET", "volumes", Value::Null, 404, "does not serve /v1/volumes"),
        ] {
            let (got, text) = agent.try_call(method, path, &body).unwrap();
            assert!(got == status && text.contains(expected), "{path}: {got} {text}");
        }
        assert_eq!(agent.get("jobs?namespace=*"), json!([]));
    });
}

#[test]
fn a_followed_log_is_whole_across_rotation_and_ends_with_its_allocation() {
    isolated(|lab| {
        let agent = Agent::start(lab);
        let job = batch("count", "until [ -e $HOME/go ]; do sleep 0.05; done; seq 400000");
        agent.run(&with(job, "Tasks/0/LogConfig", json!({"MaxFileSizeMB": 1})));
        let id = agent.only_run().alloc_id;
        let expected: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
        let logs =
            |flags: &[&str]| agent.lab.opsctl(&[&["alloc", "logs", "count"], flags].concat());
        std::thread::scope(|scope| {
            let follower = scope.spawn(|| logs(&["-f"]));
            assert_eq!(logs(&[]).exits(0).stdout, "");
            lab.write("go", "");
            assert!(follower.join().unwrap().exits(0).stdout == expected);
        });
        assert!(agent.data.join(format!("alloc/{id}/alloc/logs/t.stdout.2")).exists());
        assert!(logs(&["-n", "300000"]).stdout == expected[expected.find("100001").unwrap()..]);
        let other = format!("client/fs/logs/{id}?task=../t&type=stdout");
        assert_eq!(agent.try_call("GET", &other, &Value::Null).unwrap().0, 400);
    });
}
