//! `fleet doctor`.

mod real;
pub mod servers;
mod simulated;

use serde_json::Value;

/// Each node's status by its name.
fn statuses(document: &Value) -> Value {
    let nodes = document["nodes"].as_array().unwrap().iter();
    nodes.map(|node| (node["name"].as_str().unwrap(), node["status"].clone())).collect()
}

#[track_caller]
fn node<'a>(document: &'a Value, name: &str) -> &'a Value {
    document["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
}

#[track_caller]
fn assert_reason(document: &Value, name: &str, part: &str) {
    let node = node(document, name);
    assert!(node["reason"].as_str().is_some_and(|reason| reason.contains(part)), "{node:#}");
}
