//! Just enough HTTP to talk to an agent. The `nomad` command would cost more CPU than the node.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

const TIMEOUT: Option<Duration> = Some(Duration::from_secs(3));

#[derive(Clone)]
pub enum Endpoint {
    Loopback(u16),
    Socket(PathBuf),
}

impl Endpoint {
    /// As opsctl takes it.
    pub fn address(&self) -> String {
        match self {
            Self::Loopback(port) => format!("http://127.0.0.1:{port}"),
            Self::Socket(path) => format!("unix://{}", path.display()),
        }
    }

    pub fn get(&self, path: &str) -> io::Result<Value> {
        self.call("GET", path, &Value::Null)
    }

    /// Any status but 200 is an error.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> io::Result<Value> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request =
            format!("{method} /v1/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        let reply = match self {
            Self::Loopback(port) => {
                let stream = TcpStream::connect(("127.0.0.1", *port))?;
                stream.set_read_timeout(TIMEOUT)?;
                exchange(stream, &request)?
            }
            Self::Socket(path) => {
                let stream = UnixStream::connect(path)?;
                stream.set_read_timeout(TIMEOUT)?;
                exchange(stream, &request)?
            }
        };
        let (head, body) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        match head.split(' ').nth(1) {
            Some("200") if body.is_empty() => Ok(Value::Null),
            Some("200") => Ok(serde_json::from_str(body)?),
            status => Err(io::Error::other(format!("{}: {body}", status.unwrap_or(head)))),
        }
    }
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<String> {
    stream.write_all(request.as_bytes())?;
    io::read_to_string(stream)
}
