//! The functions whose result depends on their arguments alone. The value from a pipe comes last.

use std::collections::BTreeMap;
use std::str::FromStr;

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use gotmpl::Value;
use regex_lite::Regex;
use sha2::Digest;

use super::arguments::{
    Outcome, exactly, integer, items, list, map, mistyped, string, text, texts,
};
use super::{LIMIT_BYTES, json};

const LONGEST_LOOP: i64 = 100_000;

type Function = fn(&[Value]) -> Outcome;

pub(super) const ALL: &[(&str, Function)] = &[
    ("add", |it| arithmetic(it, |a, b| Some(a.wrapping_add(b)), Some(|a, b| a + b))),
    ("base64Decode", |it| decode(&STANDARD, it)),
    ("base64Encode", |it| texts(it).map(|[text]| string(STANDARD.encode(text)))),
    ("base64URLDecode", |it| decode(&URL_SAFE, it)),
    ("base64URLEncode", |it| texts(it).map(|[text]| string(URL_SAFE.encode(text)))),
    ("byTag", by_tag),
    ("contains", |it| exactly(it).map(|[part, whole]| Value::Bool(holds(whole, part)))),
    ("containsAll", |it| contained(it, |found, all| found == all)),
    ("containsAny", |it| contained(it, |found, _| found > 0)),
    ("containsNone", |it| contained(it, |found, _| found == 0)),
    ("containsNotAll", |it| contained(it, |found, all| found < all)),
    ("divide", |it| arithmetic(it, i64::checked_div, Some(|a, b| a / b))),
    ("in", |it| exactly(it).map(|[whole, part]| Value::Bool(holds(whole, part)))),
    ("indent", indent),
    ("join", join),
    ("loop", count_up),
    ("maximum", |it| choose(it, |a, b| a > b)),
    ("md5sum", |it| texts(it).map(|[text]| string(hex::encode(md5::Md5::digest(text))))),
    ("minimum", |it| choose(it, |a, b| a < b)),
    ("modulo", |it| arithmetic(it, i64::checked_rem, None)),
    ("multiply", |it| arithmetic(it, |a, b| Some(a.wrapping_mul(b)), Some(|a, b| a * b))),
    ("parseBool", parse_bool),
    ("parseFloat", |it| parse(it).map(Value::Float)),
    ("parseInt", |it| parse(it).map(Value::Int)),
    ("parseJSON", |it| texts(it).and_then(|[text]| json::parse(text))),
    ("parseUint", |it| parse(it).map(Value::Uint)),
    ("regexMatch", |it| {
        texts(it).and_then(|[it, text]| Ok(Value::Bool(regex(it)?.is_match(text))))
    }),
    ("regexReplaceAll", |it| {
        texts(it)
            .and_then(|[pattern, new, text]| Ok(string(regex(pattern)?.replace_all(text, new))))
    }),
    ("replaceAll", |it| texts(it).map(|[old, new, text]| string(text.replace(old, new)))),
    ("sha256Hex", |it| texts(it).map(|[text]| string(hex::encode(sha2::Sha256::digest(text))))),
    ("split", |it| texts(it).map(|[at, text]| list(split(text.trim(), at).map(string)))),
    ("splitToMap", split_to_map),
    ("subtract", |it| arithmetic(it, |a, b| Some(a.wrapping_sub(b)), Some(|a, b| a - b))),
    ("toJSON", |it| to_json(it).map(|json| json::escaped(json.to_string()))),
    ("toJSONPretty", |it| to_json(it).map(|json| json::escaped(format!("{json:#}")))),
    ("toLower", |it| texts(it).map(|[text]| string(text.to_lowercase()))),
    ("toTitle", |it| texts(it).map(|[text]| string(title(text)))),
    ("toUnescapedJSON", |it| to_json(it).map(|json| string(json.to_string()))),
    ("toUpper", |it| texts(it).map(|[text]| string(text.to_uppercase()))),
    ("trim", |it| texts(it).map(|[set, text]| string(text.trim_matches(|c| set.contains(c))))),
    ("trimPrefix", |it| texts(it).map(|[start, it]| string(it.strip_prefix(start).unwrap_or(it)))),
    ("trimSpace", |it| texts(it).map(|[text]| string(text.trim()))),
    ("trimSuffix", |it| texts(it).map(|[end, it]| string(it.strip_suffix(end).unwrap_or(it)))),
];

/// `10 | subtract 3` is 7, so the first operand is the last argument.
fn arithmetic(
    arguments: &[Value],
    on_integers: fn(i64, i64) -> Option<i64>,
    on_floats: Option<fn(f64, f64) -> f64>,
) -> Outcome {
    let [b, a] = exactly(arguments)?;
    let has_float = matches!(a, Value::Float(_)) || matches!(b, Value::Float(_));
    match on_floats.filter(|_| has_float) {
        Some(operation) => Ok(Value::Float(operation(number(a)?, number(b)?))),
        None => {
            let result = on_integers(integer(a)?, integer(b)?);
            result.map(Value::Int).ok_or_else(|| "it would divide by zero".to_owned())
        }
    }
}

fn number(value: &Value) -> Outcome<f64> {
    match *value {
        Value::Float(number) => Ok(number),
        _ => integer(value).map(|it| it as f64).map_err(|_| mistyped("a number", value)),
    }
}

fn choose(arguments: &[Value], is_better: fn(f64, f64) -> bool) -> Outcome {
    let [b, a] = exactly(arguments)?;
    Ok(if is_better(number(a)?, number(b)?) { a } else { b }.clone())
}

fn decode(alphabet: &GeneralPurpose, arguments: &[Value]) -> Outcome {
    let [text] = texts(arguments)?;
    let bytes = alphabet.decode(text.replace(['\r', '\n'], "")).map_err(|_| "it is not base64")?;
    Ok(string(String::from_utf8(bytes).map_err(|_| "the result is not UTF-8 text")?))
}

fn by_tag(arguments: &[Value]) -> Outcome {
    let [services] = exactly(arguments)?;
    let mut tagged = BTreeMap::<&str, Vec<Value>>::new();
    for service in items(services)? {
        for tag in items(service.field("Tags").ok_or("it needs services")?)? {
            tagged.entry(text(tag)?).or_default().push(service.clone());
        }
    }
    Ok(map(tagged.into_iter().map(|(tag, services)| (tag, list(services)))))
}

fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::List(items), _) => items.contains(part),
        (Value::String(whole), Value::String(part)) => whole.contains(&**part),
        _ => false,
    }
}

/// `judge` gets how many of the parts are found, and how many there are.
fn contained(arguments: &[Value], judge: fn(usize, usize) -> bool) -> Outcome {
    let [parts, whole] = exactly(arguments)?;
    let parts = items(parts)?;
    Ok(Value::Bool(judge(parts.iter().filter(|it| holds(whole, it)).count(), parts.len())))
}

fn indent(arguments: &[Value]) -> Outcome {
    let [width, lines] = exactly(arguments)?;
    let width = usize::try_from(integer(width)?).ok().filter(|it| *it <= LIMIT_BYTES);
    let margin = " ".repeat(width.ok_or("its width is negative or too large")?);
    let lines = text(lines)?.split_inclusive('\n');
    Ok(string(lines.flat_map(|it| [if it == "\n" { "" } else { &margin }, it]).collect::<String>()))
}

fn join(arguments: &[Value]) -> Outcome {
    let [separator, parts] = exactly(arguments)?;
    let parts = items(parts)?.iter().map(text).collect::<Outcome<Vec<_>>>()?;
    Ok(string(parts.join(text(separator)?)))
}

fn count_up(arguments: &[Value]) -> Outcome {
    let bound = |it: &Value| integer(it).or_else(|_| parse(std::slice::from_ref(it)));
    let (start, end) = match arguments {
        [end] => (0, bound(end)?),
        _ => exactly(arguments).and_then(|[start, end]| Ok((bound(start)?, bound(end)?)))?,
    };
    match end.saturating_sub(start) {
        ..=LONGEST_LOOP => Ok(list((start..end).map(Value::Int))),
        _ => Err(format!("it counts to {LONGEST_LOOP} at most")),
    }
}

/// Empty text is zero.
fn parse<T: FromStr + Default>(arguments: &[Value]) -> Outcome<T> {
    match texts(arguments)? {
        [""] => Ok(T::default()),
        [text] => text.parse().map_err(|_| "its text is no such number".to_owned()),
    }
}

fn parse_bool(arguments: &[Value]) -> Outcome {
    match texts(arguments)? {
        ["1" | "t" | "T" | "true" | "TRUE" | "True"] => Ok(Value::Bool(true)),
        ["" | "0" | "f" | "F" | "false" | "FALSE" | "False"] => Ok(Value::Bool(false)),
        _ => Err("its text is neither true nor false".to_owned()),
    }
}

fn regex(pattern: &str) -> Outcome<Regex> {
    Regex::new(pattern).map_err(|_| "its pattern is not valid".to_owned())
}

/// Empty text has no parts, and an empty separator parts the characters.
fn split<'a>(text: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(separator)
        .filter(move |it| !(text.is_empty() || separator.is_empty() && it.is_empty()))
}

fn split_to_map(arguments: &[Value]) -> Outcome {
    let [between, within, text] = texts(arguments)?;
    let pairs = split(text.trim(), between).filter_map(|it| it.split_once(within));
    Ok(map(pairs.map(|(key, value)| (key, string(value)))))
}

fn to_json(arguments: &[Value]) -> Outcome<serde_json::Value> {
    exactly(arguments).and_then(|[value]| json::from_value(value))
}

/// As in Unicode's rules, an apostrophe, a dot, a colon or an underscore does not end a word.
fn title(text: &str) -> String {
    let mut is_in_word = false;
    let capitalise = |c: char| {
        let is_first = !is_in_word && c.is_alphabetic();
        is_in_word = c.is_alphabetic() || is_in_word && (c.is_numeric() || "'.:_".contains(c));
        if is_first { c.to_uppercase().to_string() } else { c.to_string() }
    };
    text.chars().map(capitalise).collect()
}
