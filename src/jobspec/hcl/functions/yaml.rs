//! `yamlencode`, in Nomad's style, which no YAML crate writes: every key and short string is quoted.

use super::{Value, ValueResult, check_size};

pub(super) fn encode(value: &Value) -> ValueResult<String> {
    let mut text = String::new();
    write(value, 0, &mut text)?;
    // A bare word at the top could go on, so the document is ended.
    if matches!(value, Value::Null | Value::Bool(_) | Value::Number(_)) {
        text += "...\n";
    }
    Ok(text)
}

/// The first line has been indented already. Further lines begin at `column`.
fn write(value: &Value, column: usize, out: &mut String) -> ValueResult<()> {
    check_size(out.len())?;
    let margin = |index: usize| " ".repeat(if index == 0 { 0 } else { column });
    match value {
        Value::List(items) | Value::Set(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                *out += &format!("{}- ", margin(index));
                write(item, column + 2, out)?;
            }
        }
        Value::Map(members) if !members.is_empty() => {
            for (index, (key, member)) in members.iter().enumerate() {
                let is_list = member.items().is_ok_and(|it| !it.is_empty());
                let is_map = member.members().is_ok_and(|it| !it.is_empty());
                let inner = if is_list { column } else { column + 2 };
                let gap = if is_list || is_map { format!("\n{:inner$}", "") } else { " ".into() };
                *out += &format!("{}{}:{gap}", margin(index), quoted(key));
                write(member, inner, out)?;
            }
        }
        Value::Text(text) if fits_a_block(text) => {
            *out += if text.ends_with('\n') { "|\n" } else { "|-\n" };
            for line in text.lines() {
                check_size(out.len())?;
                let indent = if line.is_empty() { 0 } else { column.max(2) };
                *out += &format!("{:indent$}{line}\n", "");
            }
        }
        Value::Text(text) => *out += &format!("{}\n", quoted(text)),
        _ => *out += &format!("{}\n", value.to_json()),
    }
    Ok(())
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if needs_escape(c) => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
