//! `format` and `formatlist`: the verbs `%v %s %q %t %d %b %o %x %X %f`, with the flags `-`, `+`
//! and `0`, a width, a precision and `[n]`.

use std::iter::Peekable;
use std::str::Chars;

use super::text::json_encode;
use super::{Value, ValueResult, check_size};

pub(super) fn call(name: &str, args: &[Value]) -> ValueResult<Option<Value>> {
    Ok(Some(match (name, args) {
        ("format", [pattern, args @ ..]) => {
            format(&pattern.to_text()?, &args.iter().collect::<Vec<_>>())?.into()
        }
        ("formatlist", [pattern, args @ ..]) => format_list(&pattern.to_text()?, args)?,
        _ => return Ok(None),
    }))
}

fn format_list(pattern: &str, args: &[Value]) -> ValueResult {
    let mut lengths = args.iter().filter_map(|arg| arg.items().ok()).map(<[_]>::len);
    let length = lengths.next().unwrap_or(1);
    if lengths.any(|other| other != length) {
        return Err("the lists differ in length".to_owned());
    }
    let mut bytes = 0;
    let line = |index: usize| {
        let row: Vec<_> =
            args.iter().map(|arg| arg.items().map_or(arg, |list| &list[index])).collect();
        let line = format(pattern, &row)?;
        bytes += line.len() + pattern.len() + row.len();
        check_size(bytes).map(|()| line)
    };
    (0..length).map(line).collect()
}

fn format(pattern: &str, args: &[&Value]) -> ValueResult<String> {
    let mut chars = pattern.chars().peekable();
    let (mut text, mut next, mut used) = (String::new(), 0, 0);
    while let Some(c) = chars.next() {
        if c != '%' || chars.next_if_eq(&'%').is_some() {
            text.push(c);
            continue;
        }
        let verb = Verb::parse(&mut chars)?;
        next = verb.position.unwrap_or(next + 1);
        used = used.max(next);
        let arg = next.checked_sub(1).and_then(|index| args.get(index));
        text += &verb.apply(arg.ok_or("there are too few arguments for the pattern")?)?;
        check_size(text.len())?;
    }
    if used < args.len() {
        return Err("there are too many arguments for the pattern".to_owned());
    }
    Ok(text)
}

struct Verb {
    flags: String,
    width: usize,
    precision: Option<usize>,
    /// Which argument to format, counted from 1.
    position: Option<usize>,
    letter: char,
}

impl Verb {
    fn parse(chars: &mut Peekable<Chars>) -> ValueResult<Self> {
        let number = |chars: &mut Peekable<Chars>| {
            let digits: String =
                std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
            let number = format!("0{digits}").parse().ok().filter(|number| *number <= 1000);
            number.ok_or("a width, precision or position is over 1000")
        };
        let flags = std::iter::from_fn(|| chars.next_if(|c| "-+0".contains(*c))).collect();
        let width = number(chars)?;
        let precision = chars.next_if_eq(&'.').map(|_| number(chars)).transpose()?;
        let position = chars.next_if_eq(&'[').map(|_| number(chars)).transpose()?;
        if position.is_some() {
            chars.next_if_eq(&']').ok_or("a `]` is missing in the pattern")?;
        }
        let letter = chars.next().ok_or("the pattern ends within a verb")?;
        Ok(Self { flags, width, precision, position, letter })
    }

    fn apply(&self, arg: &Value) -> ValueResult<String> {
        let whole = || arg.to_integer().map(i64::unsigned_abs);
        let cut = |text: String| text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        let body = match self.letter {
            'v' => arg.to_text().unwrap_or_else(|_| json_encode(arg)),
            's' => cut(arg.to_text()?),
            'q' => json_encode(&Value::Text(cut(arg.to_text()?))),
            't' => arg.to_bool()?.to_string(),
            'd' => whole()?.to_string(),
            'b' => format!("{:b}", whole()?),
            'o' => format!("{:o}", whole()?),
            'x' => format!("{:x}", whole()?),
            'X' => format!("{:X}", whole()?),
            'f' => format!("{:.*}", self.precision.unwrap_or(6), arg.to_number()?.abs()),
            other => return Err(format!("the verb %{} is not supported", other.escape_debug())),
        };
        let sign = match "dboxXf".contains(self.letter) {
            true if arg.to_number()? < 0.0 => "-",
            true if self.flags.contains('+') => "+",
            _ => "",
        };
        let missing = self.width.saturating_sub(sign.len() + body.chars().count());
        Ok(if self.flags.contains('-') {
            format!("{sign}{body}{}", " ".repeat(missing))
        } else if self.flags.contains('0') {
            format!("{sign}{}{body}", "0".repeat(missing))
        } else {
            format!("{}{sign}{body}", " ".repeat(missing))
        })
    }
}
