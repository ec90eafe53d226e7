//! A template's values, to and from JSON as Go writes it.

use gotmpl::Value;
use serde_json::Value as Json;

use super::arguments::{Outcome, list, map, mistyped, string};
use crate::model::text::html_safe_json;

/// Go reads every number of a JSON text as a float.
pub(super) fn parse(text: &str) -> Outcome {
    let json = serde_json::from_str(if text.is_empty() { "{}" } else { text });
    let json = json.map_err(|error| format!("its text is not JSON, at line {}", error.line()))?;
    Ok(to_value(&json, |number| Value::Float(number.as_f64().unwrap_or_default())))
}

/// For our own records, whose numbers are integers.
pub(super) fn record(record: impl serde::Serialize) -> Value {
    let json = serde_json::to_value(record).unwrap_or_default();
    to_value(&json, |number| Value::Int(number.as_i64().unwrap_or_default()))
}

fn to_value(json: &Json, number: fn(&serde_json::Number) -> Value) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(found) => number(found),
        Json::String(text) => string(text),
        Json::Array(items) => list(items.iter().map(|it| to_value(it, number))),
        Json::Object(members) => map(members.iter().map(|it| (&**it.0, to_value(it.1, number)))),
    }
}

pub(super) fn from_value(value: &Value) -> Outcome<Json> {
    Ok(match value {
        Value::Nil => Json::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => {
            (*number as i64).into()
        }
        Value::Float(number) => (*number).into(),
        Value::String(text) => (**text).into(),
        Value::List(items) => items.iter().map(from_value).collect::<Outcome<_>>()?,
        Value::Map(members) => {
            let member =
                |(key, value): (&std::sync::Arc<str>, _)| Ok((key.to_string(), from_value(value)?));
            Json::Object(members.iter().map(member).collect::<Outcome<_>>()?)
        }
        Value::Function(_) => return Err(mistyped("data", value)),
    })
}

pub(super) fn escaped(json: String) -> Value {
    string(html_safe_json(json))
}
