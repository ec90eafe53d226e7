//! The functions of Nomad's HCL that jobs commonly use, with Nomad's behaviour.

mod collections;
mod format;
mod network;
mod text;
mod yaml;

use std::fs::File;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::value::{Value, ValueResult, rounded};
use crate::jobspec::source::read_limited;
use crate::wire::job::quote;

/// The limit for a function whose result can be far larger than its arguments.
const MAX_RESULT_BYTES: usize = 4 << 20;

pub(super) fn call(name: &str, args: &[Value]) -> ValueResult {
    for family in [text::call, collections::call, format::call, network::call, numbers] {
        if let Some(value) = family(name, args)? {
            return Ok(value);
        }
    }
    Err(match args.len() {
        1 => "the embedded agent has no such function of 1 argument".to_owned(),
        count => format!("the embedded agent has no such function of {count} arguments"),
    })
}

/// The functions of paths and files, which Nomad's agent refuses to run; `None` for any other. As in
/// Nomad, a path is relative to the current folder, not to the job file.
pub(super) fn read(name: &str, args: &[Value]) -> Option<ValueResult> {
    let function: fn(&str) -> ValueResult = match name {
        "abspath" => |path| absolute(Path::new(path)).map(Value::Text),
        "basename" => |path| Ok(text::base_name(path).into()),
        "dirname" => |path| Ok(text::dir_name(path).into()),
        "pathexpand" => |path| expand_home(path).map(Value::Text),
        "fileexists" => |path| Ok(Path::new(&expand_home(path)?).is_file().into()),
        "filebase64" => |path| Ok(BASE64.encode(contents(path)?).into()),
        "file" => |path| {
            let text = String::from_utf8(contents(path)?);
            text.map(Value::Text).map_err(|_| format!("{} is not UTF-8 text", quote(path)))
        },
        _ => return None,
    };
    let [path] = args else { return None };
    Some(path.to_text().and_then(|path| function(&path)))
}

fn contents(given: &str) -> ValueResult<Vec<u8>> {
    let path = PathBuf::from(expand_home(given)?);
    // Opening a pipe would wait for ever.
    if path.exists() && !path.is_file() {
        return Err(format!("{} is not a regular file", quote(given)));
    }
    let bytes = File::open(path).and_then(read_limited);
    bytes.map_err(|cause| format!("cannot read {}: {cause}", quote(given)))
}

/// As in Go, `..` is resolved without looking at the disk.
fn absolute(path: &Path) -> ValueResult<String> {
    let whole = std::path::absolute(Path::new(".").join(path)).map_err(|it| it.to_string())?;
    let mut clean = PathBuf::new();
    for step in whole.components() {
        match step {
            Component::ParentDir => _ = clean.pop(),
            _ => clean.push(step),
        }
    }
    Ok(clean.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"))
}

fn expand_home(path: &str) -> ValueResult<String> {
    let Some(rest) = path.strip_prefix('~') else { return Ok(path.to_owned()) };
    if !rest.is_empty() && !rest.starts_with(std::path::is_separator) {
        return Err("another user's home cannot be expanded".to_owned());
    }
    let home = std::env::home_dir().ok_or("there is no home folder; set HOME")?;
    absolute(Path::new(&format!("{}{rest}", home.display())))
}

fn numbers(name: &str, args: &[Value]) -> ValueResult<Option<Value>> {
    let number = match (name, args) {
        ("abs", [n]) => n.to_number()?.abs(),
        ("ceil", [n]) => rounded(n.to_number()?).ceil(),
        ("floor", [n]) => rounded(n.to_number()?).floor(),
        ("signum", [n]) => n.to_integer()?.signum() as f64,
        ("pow", [base, power]) => base.to_number()?.powf(power.to_number()?),
        ("log", [n, base]) => n.to_number()?.ln() / base.to_number()?.ln(),
        ("max" | "min", [first, rest @ ..]) => {
            let pick = if name == "max" { f64::max } else { f64::min };
            rest.iter()
                .try_fold(first.to_number()?, |best, n| n.to_number().map(|n| pick(best, n)))?
        }
        ("parseint", [digits, base]) => {
            let radix = u32::try_from(base.to_index()?).ok().filter(|base| (2..=36).contains(base));
            let radix = radix.ok_or_else(|| base.is_not("a base from 2 to 36"))?;
            let parsed = i64::from_str_radix(&digits.to_text()?, radix);
            parsed.map_err(|_| digits.is_not(&format!("a number in base {radix}")))? as f64
        }
        _ => return Ok(None),
    };
    if !number.is_finite() {
        return Err("the result is not a finite number".to_owned());
    }
    Value::number(number).map(Some)
}

fn check_size(bytes: usize) -> ValueResult<()> {
    if bytes > MAX_RESULT_BYTES {
        return Err("the result is larger than the limit of 4 MiB".to_owned());
    }
    Ok(())
}
