//! The arguments of a template function.
//!
//! No error quotes a value, because that may be a secret from a file.

use gotmpl::Value;

pub(super) type Outcome<T = Value> = Result<T, String>;

pub(super) fn exactly<const N: usize>(arguments: &[Value]) -> Outcome<&[Value; N]> {
    arguments.try_into().map_err(|_| format!("it takes {N} arguments, not {}", arguments.len()))
}

pub(super) fn texts<const N: usize>(arguments: &[Value]) -> Outcome<[&str; N]> {
    let all = exactly::<N>(arguments)?.iter().map(text).collect::<Outcome<Vec<_>>>()?;
    Ok(std::array::from_fn(|at| all[at]))
}

pub(super) fn text(value: &Value) -> Outcome<&str> {
    value.as_str().ok_or_else(|| mistyped("a string", value))
}

pub(super) fn integer(value: &Value) -> Outcome<i64> {
    match *value {
        Value::Int(number) => Ok(number),
        Value::Uint(number) => Ok(number.cast_signed()),
        _ => Err(mistyped("an integer", value)),
    }
}

pub(super) fn items(value: &Value) -> Outcome<&[Value]> {
    match value {
        Value::List(items) => Ok(items),
        Value::Nil => Ok(&[]),
        _ => Err(mistyped("a list", value)),
    }
}

pub(super) fn mistyped(expected: &str, found: &Value) -> String {
    format!("it needs {expected}, not a value of the type {}", found.type_name())
}

pub(super) fn string(text: impl AsRef<str>) -> Value {
    Value::String(text.as_ref().into())
}

pub(super) fn list(items: impl IntoIterator<Item = Value>) -> Value {
    Value::List(items.into_iter().collect())
}

pub(super) fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let entries = entries.into_iter().map(|(key, value)| (key.into(), value));
    Value::Map(std::sync::Arc::new(entries.collect()))
}
