//! The difference between two jobs, in the form that Nomad gives it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::encode;
use crate::model::job::Job;

/// `old` is `None` for a job that is new.
pub(crate) fn diff(old: Option<&Job>, new: &Job) -> Value {
    let mut json = compare(old.map(encode).as_ref(), Some(&encode(new)), &["TaskGroups", "Tasks"]);
    json["ID"] = json!(new.id);
    json
}

/// `levels` are the keys of the named parts: first this object's, and then theirs.
fn compare(old: Option<&Value>, new: Option<&Value>, levels: &[&str]) -> Value {
    let settings = |object: Option<&Value>| {
        let mut flat = BTreeMap::new();
        let members = object.and_then(Value::as_object).into_iter().flatten();
        for (key, value) in members.filter(|it| levels.first() != Some(&it.0.as_str())) {
            flatten(key.clone(), value, &mut flat);
        }
        flat
    };
    let (before, after) = (settings(old), settings(new));
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let field = |name: &String| {
        let (old, new) = (before.get(name), after.get(name));
        let [old_text, new_text] = [old, new].map(|it| it.map_or("", String::as_str));
        (old != new).then(
            || json!({"Type": kind(old, new), "Name": name, "Old": old_text, "New": new_text}),
        )
    };
    let fields: Value = names.into_iter().filter_map(field).collect();
    let mut json = json!({"Type": kind(old, new), "Fields": fields});
    if let [key, deeper @ ..] = levels {
        let (before, after) = (parts(old, key), parts(new, key));
        let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let part = |name| {
            let mut json = compare(before.get(name).copied(), after.get(name).copied(), deeper);
            json["Name"] = json!(name);
            json
        };
        json[*key] = names.into_iter().map(part).collect();
    }
    json
}

fn parts<'a>(object: Option<&'a Value>, key: &str) -> BTreeMap<&'a str, &'a Value> {
    let parts = object.and_then(|it| it[key].as_array()).into_iter().flatten();
    parts.filter_map(|part| Some((part["Name"].as_str()?, part))).collect()
}

fn kind<T: PartialEq>(old: Option<T>, new: Option<T>) -> &'static str {
    match (old, new) {
        (None, _) => "Added",
        (_, None) => "Deleted",
        (old, new) if old == new => "None",
        _ => "Edited",
    }
}

fn flatten(path: String, value: &Value, flat: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::String(text) => _ = flat.insert(path, text.clone()),
        Value::Bool(_) | Value::Number(_) => _ = flat.insert(path, value.to_string()),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                flatten(format!("{path}[{index}]"), item, flat);
            }
        }
        Value::Object(members) => {
            let is_map = path == "Env" || path == "Meta";
            for (key, member) in members {
                let path = if is_map { format!("{path}[{key}]") } else { format!("{path}.{key}") };
                flatten(path, member, flat);
            }
        }
    }
}
