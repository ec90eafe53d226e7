//! Answers that never end, or that grow as they are unpacked. Mocks, with a cap on opsctl's memory.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::support::{Finished, Lab, isolated};

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n";
const AGENT: &str = r#"{"config": {"Version": {"Version": "1.11.3"}}, "stats": {}, "member": {}}"#;
const JOB: &str =
    r#"{"ID": "web", "Namespace": "default", "Type": "service", "Status": "running"}"#;

/// Runs `job status` on an agent that lists its jobs with `list`, which is given the request's token.
fn job_status(
    lab: &Lab,
    list: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + 'static,
) -> Finished {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = lab.with("NOMAD_ADDR", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut peer in listener.incoming().flatten() {
            let lines = BufReader::new(&peer).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let token = head.split_once("next_token=").and_then(|it| it.1.split(' ').next());
            let _ = match head.starts_with("GET /v1/jobs") {
                true => list(token.unwrap_or_default(), &mut peer),
                false => peer.write_all(format!("{OK}\r\n{AGENT}").as_bytes()),
            };
        }
    });
    let mut command = lab.command("prlimit");
    command.args(["--data=700000000", "--cpu=60"]).arg(lab.program()).args(["job", "status"]);
    Finished::of(&mut command)
}

fn page(peer: &mut TcpStream, next: impl AsRef<[u8]>) -> io::Result<()> {
    let (head, body) = (format!("{OK}X-Nomad-NextToken: "), format!("\r\n\r\n[{JOB}]"));
    peer.write_all(&[head.as_bytes(), next.as_ref(), body.as_bytes()].concat())
}

#[track_caller]
fn assert_refused(finished: Finished, why: &str) {
    assert_eq!(finished.exits(3).says("/jobs").says(why).stdout, "", "a part was taken as whole");
}

#[test]
fn a_list_whose_pages_do_not_end_is_an_error() {
    isolated(|lab| {
        let number = |token: &str| token.parse().unwrap_or(0) + 1;
        assert_refused(job_status(lab, |_, peer| page(peer, "same")), "repeats a next-page token");
        let cycling = job_status(lab, move |it, peer| page(peer, (number(it) % 3).to_string()));
        assert_refused(cycling, "repeats a next-page token");
        let counting = job_status(lab, move |it, peer| page(peer, number(it).to_string()));
        assert_refused(counting, "more than 1000 pages");
    });
}

#[test]
fn a_list_whose_pages_trickle_in_has_one_time_limit() {
    isolated(|lab| {
        let slow = job_status(&lab.with("OPSCTL_REQUEST_TIMEOUT", "300ms"), |token, peer| {
            std::thread::sleep(Duration::from_millis(10));
            page(peer, format!("{token}x"))
        });
        // On a busy host, one request may run out of time first.
        assert!(slow.stderr.contains("not ended after 3s") || slow.stderr.contains("within 300ms"));
        slow.exits(3);
    });
}

#[test]
fn a_token_that_is_not_ascii_does_not_end_the_list() {
    isolated(|lab| {
        let listed =
            job_status(lab, |it, peer| page(peer, if it.is_empty() { "café" } else { "" }));
        assert_eq!(listed.exits(0).stdout.matches("\nweb ").count(), 2);
        assert_refused(job_status(lab, |_, peer| page(peer, b"\xff")), "token is not text");
    });
}

#[test]
fn a_body_without_an_end_is_an_error() {
    isolated(|lab| {
        let endless = |head: &'static str| {
            job_status(lab, move |_, peer| {
                peer.write_all(format!("{head}\r\n").as_bytes())?;
                io::copy(&mut io::repeat(b'x'), &mut io::BufWriter::with_capacity(1 << 20, peer))
                    .map(drop)
            })
        };
        assert_refused(endless(OK), "over 256 MiB");
        assert_refused(endless("HTTP/1.1 500 No\r\n"), "answered 500: xxx");
    });
}

#[test]
fn a_gzip_bomb_is_an_error() {
    isolated(|lab| {
        // One block with the fixed codes of RFC 1951: an `x`, then "repeat it 258 times" for ever.
        let bits = "010".to_owned() + "10101000" + &"1100010100000".repeat(8 * 1024 + 1);
        let byte = |bits: &[u8]| bits.iter().rev().fold(0, |byte, bit| byte << 1 | (bit & 1));
        let bytes: Vec<u8> = bits.as_bytes().chunks_exact(8).map(byte).collect();
        let bomb = job_status(lab, move |_, peer| {
            peer.write_all(format!("{OK}Content-Encoding: gzip\r\n\r\n").as_bytes())?;
            peer.write_all(&[b"\x1f\x8b\x08\0\0\0\0\0\0\xff", &bytes[..2]].concat())?;
            loop {
                peer.write_all(&bytes[2..][..13 * 1024])?;
            }
        });
        assert_refused(bomb, "over 256 MiB");
    });
}

#[test]
fn a_short_body_that_decodes_to_gigabytes_is_an_error() {
    isolated(|lab| {
        let body = format!("{OK}\r\n[{}{{}}]", "{},".repeat(5_000_000));
        assert_refused(job_status(lab, move |_, peer| peer.write_all(body.as_bytes())), "objects");
    });
}
