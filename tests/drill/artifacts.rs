//! An artifact server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

/// Each round has a network of its own, so the port is free.
const ADDRESS: &str = "127.0.0.1:8080";

#[derive(Clone, Copy, Debug)]
pub enum Artifact {
    Served,
    NotFound,
    NeverAnswered,
}

impl Artifact {
    pub fn url(self) -> String {
        format!("http://{ADDRESS}/{self:?}")
    }
}

pub fn serve() {
    let listener = TcpListener::bind(ADDRESS).unwrap();
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let asks_for = |artifact: Artifact| head.contains(&format!(" /{artifact:?} "));
            if asks_for(Artifact::NeverAnswered) {
                unanswered.push(stream);
                continue;
            }
            let status = if asks_for(Artifact::Served) { "200 OK" } else { "404 Not Found" };
            let _ = write!(stream, "HTTP/1.0 {status}\r\nContent-Length: 0\r\n\r\n");
        }
    });
}
