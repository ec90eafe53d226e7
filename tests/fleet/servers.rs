//! A stand-in for servers with more nodes than one machine can run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

pub const NODES: usize = 1000;
const INSTANCES: usize = 20;
/// What a server takes to get a log from a node.
const LATENCY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Servers {
    pub job: Mutex<Value>,
    lists: AtomicUsize,
    pub logs: AtomicUsize,
    open: AtomicUsize,
    pub most_open: AtomicUsize,
}

impl Servers {
    pub fn start() -> (Arc<Self>, SocketAddr) {
        let (servers, listener) =
            (Arc::new(Self::default()), TcpListener::bind("127.0.0.1:0").unwrap());
        let (shared, address) = (servers.clone(), listener.local_addr().unwrap());
        thread::spawn(move || {
            for stream in listener.incoming() {
                let servers = shared.clone();
                thread::spawn(move || servers.serve(stream.unwrap()));
            }
        });
        (servers, address)
    }

    fn serve(&self, stream: TcpStream) {
        self.most_open.fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        let mut reader = BufReader::new(&stream);
        loop {
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let Some(request) = head.first() else { break };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
            reader.read_exact(&mut body).unwrap();
            let words: Vec<_> = request.split([' ', '?']).collect();
            let answer = self.answer(words[0], words[1].trim_start_matches("/v1/"), &body);
            let (status, text) = (if answer.is_null() { 404 } else { 200 }, answer.to_string());
            let reply =
                format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n\r\n{text}", text.len());
            let _ = (&stream).write_all(reply.as_bytes());
        }
        self.open.fetch_sub(1, SeqCst);
    }

    fn answer(&self, method: &str, path: &str, body: &[u8]) -> Value {
        let job = || self.job.lock().unwrap();
        match (method, &path.split('/').collect::<Vec<_>>()[..]) {
            (_, ["agent", "self"]) => {
                json!({"config": {"Version": {"Version": "1.11.3"}}, "stats": {}})
            }
            (_, ["agent", "members"]) => json!({"ServerRegion": "global", "Members": []}),
            (_, ["node", node]) => listing(node.parse().unwrap()),
            (_, ["allocations"] | ["node", _, "allocations"]) => json!([]),
            (_, ["nodes"]) => (0..NODES).map(listing).collect(),
            ("PUT", ["jobs"]) => {
                *job() = serde_json::from_slice::<Value>(body).unwrap()["Job"].take();
                json!({"EvalID": "e"})
            }
            ("GET", ["job", _]) => job().clone(),
            ("DELETE", ["job", _]) => json!({"was": job().take()}),
            (_, ["evaluation", _]) => json!({"Status": "complete"}),
            (_, ["job", _, "allocations"]) => {
                let (round, group) =
                    (self.lists.fetch_add(1, SeqCst), job()["TaskGroups"][0]["Name"].clone());
                (2..NODES).map(|node| allocation(node, &group, node % 2 <= round)).collect()
            }
            (_, ["client", "fs", "logs", node]) => {
                self.logs.fetch_add(1, SeqCst);
                thread::sleep(LATENCY);
                report(node.parse().unwrap())
            }
            (_, ["var", "opsctl", "nodes", node]) => {
                thread::sleep(LATENCY);
                let (node, now) = (node.parse().unwrap(), jiff::Timestamp::now());
                let written = if node == 1 { now - Duration::from_mins(6) } else { now };
                json!({"Items": {"report": report(node).to_string()}, "ModifyTime": written.as_nanosecond() as i64})
            }
            _ => panic!("{method} {path}"),
        }
    }
}

fn listing(node: usize) -> Value {
    json!({
        "ID": node.to_string(), "Name": format!("n{node}"), "Datacenter": "dc1", "Version": "1.11.3",
        "Status": if node == 0 { "down" } else { "ready" }, "SchedulingEligibility": "eligible",
        "Drivers": {"raw_exec": {"Healthy": true}},
    })
}

fn allocation(node: usize, group: &Value, is_finished: bool) -> Value {
    json!({
        "ID": node.to_string(), "NodeID": node.to_string(), "Name": "", "Namespace": "default",
        "JobID": "", "TaskGroup": group, "DesiredStatus": "run",
        "ClientStatus": if is_finished { "complete" } else { "running" },
    })
}

/// Each job has one instance on every node, and the first job asks for fewer.
fn report(node: usize) -> Value {
    let instance = |job| {
        json!({
            "alloc_id": format!("{job}-{node}"), "namespace": "default", "job": format!("j{job}"),
            "name": format!("j{job}.g[{node}]"), "type": "service", "standing": "wanted",
            "count": if job == 0 { 900 } else { NODES }, "pids": [100 + job],
        })
    };
    let orphan =
        json!({"id": "orphan-1", "code": "orphan", "severity": "critical", "summary": "-"});
    json!({
        "schema": 1, "complete": true, "unchecked": [],
        "findings": if node == 777 { vec![orphan] } else { vec![] },
        "instances": (0..INSTANCES).map(instance).collect::<Value>(),
    })
}
