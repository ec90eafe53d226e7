//! Functions on strings, and encodings.

use base64::Engine;
use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;
use md5::Md5;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex_lite::Regex;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use super::{BASE64, Value, ValueResult, check_size};
use crate::model::duration;
use crate::model::text::html_safe_json;

pub(super) fn call(name: &str, args: &[Value]) -> ValueResult<Option<Value>> {
    let text = |index: usize| args[index].to_text();
    Ok(Some(match (name, args.len()) {
        ("upper", 1) => text(0)?.to_uppercase().into(),
        ("lower", 1) => text(0)?.to_lowercase().into(),
        ("title", 1) => title(&text(0)?).into(),
        ("chomp", 1) => text(0)?.trim_end_matches(['\r', '\n']).into(),
        ("trimspace", 1) => text(0)?.trim().into(),
        ("trim", 2) => {
            let cut: std::collections::BTreeSet<_> = text(1)?.chars().collect();
            text(0)?.trim_matches(|c| cut.contains(&c)).into()
        }
        ("trimprefix", 2) => text(0)?.strip_prefix(&text(1)?).unwrap_or(&text(0)?).into(),
        ("trimsuffix", 2) => text(0)?.strip_suffix(&text(1)?).unwrap_or(&text(0)?).into(),
        ("strlen", 1) => text(0)?.chars().count().into(),
        ("strrev", 1) => text(0)?.chars().rev().collect::<String>().into(),
        ("substr", 3) => substring(&text(0)?, args[1].to_integer()?, args[2].to_integer()?).into(),
        ("split", 2) => match (text(0)?.as_str(), text(1)?) {
            ("", whole) => whole.chars().map(String::from).collect(),
            (separator, whole) => whole.split(separator).collect(),
        },
        ("join", 2..) => {
            let lists = args[1..].iter().map(Value::items).collect::<ValueResult<Vec<_>>>()?;
            let parts =
                lists.into_iter().flatten().map(Value::to_text).collect::<ValueResult<Vec<_>>>()?;
            check_size(parts.len().saturating_mul(text(0)?.len()))?;
            parts.join(&text(0)?).into()
        }
        ("replace", 3) => replace(&text(0)?, &text(1)?, &text(2)?)?.into(),
        ("indent", 2) => {
            let width = args[0].to_index()?;
            check_size(width)?;
            replace(&text(1)?, "\n", &format!("\n{}", " ".repeat(width)))?.into()
        }
        ("regex_replace", 3) => regex_replace(&text(0)?, &text(1)?, &text(2)?)?.into(),
        ("base64encode", 1) => BASE64.encode(text(0)?).into(),
        ("base64decode", 1) => {
            let decoded = BASE64.decode(text(0)?).ok().and_then(|b| String::from_utf8(b).ok());
            decoded.ok_or("this is not UTF-8 text in base64")?.into()
        }
        ("urlencode", 1) => url_encode(&text(0)?).into(),
        ("jsonencode", 1) => json_encode(&args[0]).into(),
        ("jsondecode", 1) => {
            Value::from_json(serde_json::from_str(&text(0)?).map_err(|cause| cause.to_string())?)?
        }
        ("sha256", 1) => hex::encode(Sha256::digest(text(0)?)).into(),
        ("sha512", 1) => hex::encode(Sha512::digest(text(0)?)).into(),
        ("sha1", 1) => hex::encode(Sha1::digest(text(0)?)).into(),
        ("md5", 1) => hex::encode(Md5::digest(text(0)?)).into(),
        ("uuidv4", 0) => Uuid::new_v4().to_string().into(),
        ("uuidv5", 2) => uuid_v5(&args[0], &text(1)?)?.to_string().into(),
        ("yamlencode", 1) => super::yaml::encode(&args[0])?.into(),
        ("timeadd", 2) => time_add(&args[0], &text(1)?)?.into(),
        _ => return Ok(None),
    }))
}

fn uuid_v5(namespace: &Value, name: &str) -> ValueResult<Uuid> {
    let namespace = match namespace.to_text()?.as_str() {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| namespace.is_not("dns, url, oid, x500 or a UUID"))?,
    };
    let hash = Sha1::new().chain_update(namespace).chain_update(name).finalize();
    Ok(uuid::Builder::from_sha1_bytes(std::array::from_fn(|at| hash[at])).into_uuid())
}

/// The result keeps the offset of `start`, and has whole seconds.
fn time_add(start: &Value, length: &str) -> ValueResult<String> {
    let text = start.to_text()?;
    let offset = Pieces::parse(&text).ok().and_then(|it| it.to_numeric_offset());
    let (time, offset) = (text.parse::<Timestamp>().ok().zip(offset))
        .ok_or_else(|| start.is_not("a time such as \"2030-01-31T12:00:00Z\""))?;
    let span =
        duration::parse(length.strip_prefix('-').unwrap_or(length)).map_err(|it| it.to_string())?;
    let sum = if length.starts_with('-') { time.checked_sub(span) } else { time.checked_add(span) };
    let sum = sum.map_err(|it| it.to_string())?.display_with_offset(offset);
    Ok(format!("{sum:.0}").replace("+00:00", "Z"))
}

fn title(text: &str) -> String {
    let mut in_word = false;
    let mut titled = String::new();
    for c in text.chars() {
        if in_word {
            titled.push(c);
        } else {
            titled.extend(c.to_uppercase());
        }
        in_word = c.is_alphanumeric() || c == '_';
    }
    titled
}

/// A negative offset counts from the end; a negative length takes the rest.
fn substring(text: &str, offset: i64, length: i64) -> String {
    let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let start = if offset < 0 { text.chars().count().saturating_sub(distance) } else { distance };
    text.chars().skip(start).take(usize::try_from(length).unwrap_or(usize::MAX)).collect()
}

fn replace(text: &str, from: &str, to: &str) -> ValueResult<String> {
    check_size(text.matches(from).count().saturating_mul(to.len()))?;
    Ok(text.replace(from, to))
}

fn regex_replace(text: &str, pattern: &str, replacement: &str) -> ValueResult<String> {
    // Each search may read all of the text, once for each byte of the pattern.
    const MAX_TEXT_BYTES: usize = 64 << 10;
    if text.len() > MAX_TEXT_BYTES || pattern.len() + replacement.len() > 1024 {
        return Err(
            "the limits are 64 KiB of text, and 1 KiB of pattern and replacement".to_owned()
        );
    }
    let regex =
        Regex::new(pattern).map_err(|cause| format!("the pattern is not valid: {cause}"))?;
    Ok(regex.replace_all(text, replacement).into_owned())
}

pub(super) fn base_name(path: &str) -> &str {
    let last = path.rsplit('/').find(|step| !step.is_empty());
    last.unwrap_or(if path.is_empty() { "." } else { "/" })
}

/// As Go's `path.Dir`, which also removes `.` and empty components, and resolves `..`.
pub(super) fn dir_name(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut steps = Vec::new();
    for step in path.rsplit_once('/').unwrap_or_default().0.split('/') {
        match step {
            "" | "." => {}
            ".." if !root.is_empty() || steps.last().is_some_and(|last| *last != "..") => {
                steps.pop();
            }
            _ => steps.push(step),
        }
    }
    if root.is_empty() && steps.is_empty() {
        ".".to_owned()
    } else {
        root.to_owned() + &steps.join("/")
    }
}

/// As Go's `QueryEscape`, which differs from `form_urlencoded` in `*` and `~`.
fn url_encode(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, ESCAPED).to_string().replace("%20", "+")
}

pub(super) fn json_encode(value: &Value) -> String {
    html_safe_json(value.to_json().to_string())
}
