//! Just enough HTTP to ask an agent, at a cost that does not show in a figure.

use std::io::{Read, Write};

use serde_json::Value;

pub struct Reply {
    pub body: Value,
    /// For a blocking query.
    pub index: u64,
}

/// A GET, or with a body a PUT. `None`: the answer is not a 200.
pub fn call(mut stream: impl Read + Write, path: &str, body: Option<&Value>) -> Option<Reply> {
    let (method, body) = body.map_or(("GET", String::new()), |body| ("PUT", body.to_string()));
    let head = format!("{method} /v1/{path} HTTP/1.0\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let head = head.to_ascii_lowercase();
    head.split(' ').nth(1).filter(|status| *status == "200")?;
    let index = head.lines().find_map(|line| line.strip_prefix("x-nomad-index: ")?.parse().ok());
    Some(Reply { body: serde_json::from_str(body).ok()?, index: index.unwrap_or_default() })
}
