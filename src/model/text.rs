//! Text for display: escapes text from other programs, and formats quantities.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

/// Replaces control characters, and those that reorder a line, with visible escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    replace(text, is_hazard, |c| c.escape_default().to_string())
}

/// As [`printable`], but line breaks and tabs stay: for logs, and for whole reports.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    replace(text, |c| is_hazard(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// As [`printable`], for a JSON text, whose value stays the same.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    replace(json, |c| is_hazard(c) && c != '\n', |c| format!("\\u{:04x}", u32::from(c)))
}

/// Whether a terminal would obey this character, and not just show it.
pub fn is_hazard(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders
}

fn replace(text: &str, needs_escape: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if needs_escape(c) {
            safe.push_str(&escape(c));
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// At most `limit` characters, the last three being dots if some were cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.chars().nth(limit).is_none() {
        return text.into();
    }
    text.chars().take(limit.saturating_sub(3)).chain("...".chars()).collect()
}

/// A command that a POSIX shell would split into exactly these words.
pub fn shell_words(words: &[impl AsRef<str>]) -> String {
    // A NUL is the only thing that it could refuse.
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
}

/// A Prometheus label set, with its values escaped.
pub fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value| printable(value).replace('\\', r"\\").replace('"', "\\\"");
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

/// The two largest units of a span: `42s`, `3m05s`, `2h10m`, `4d07h`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86400 => format!("{}h{:02}m", s / 3600, s % 3600 / 60),
        s => format!("{}d{:02}h", s / 86400, s % 86400 / 3600),
    }
}

/// `812 KiB`, `1.5 MiB`, `26 GiB`.
pub fn size(bytes: u64) -> String {
    let (mut value, mut unit) = (bytes as f64, "B");
    for larger in ["KiB", "MiB", "GiB", "TiB"] {
        if value >= 999.5 {
            (value, unit) = (value / 1024.0, larger);
        }
    }
    let decimals = usize::from(value < 9.95 && unit != "B");
    format!("{value:.decimals$} {unit}")
}

/// Escapes HTML's special characters as Go does, so that a job gives the same bytes on both agents.
pub(crate) fn html_safe_json(json: String) -> String {
    let special = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    special.iter().fold(json, |json, &c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

/// `1 process`, `3 processes`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// `4, 8, 15`; a long list ends in `and 20 more`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(8).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_obeys_gets_through() {
        assert_eq!(printable("a\x1b[2J\nb\u{9b}\u{202e}é"), r"a\u{1b}[2J\nb\u{9b}\u{202e}é");
        assert_eq!(printable_lines("a\tb\r\n"), "a\tb\\r\n");
        assert_eq!(printable_json("[\n\"\u{9b}\"]"), "[\n\"\\u009b\"]");
    }

    #[test]
    fn a_shell_sees_each_word_as_text() {
        let words = ["stop", "web[0]", "it's $(x)", "{a,b}", ""];
        assert_eq!(shell_words(&words), r#"stop 'web[0]' "it's "'$(x)' '{a,b}' ''"#);
    }

    #[test]
    fn a_name_cannot_end_its_label() {
        assert_eq!(labels(&[("job", "a\"} 1\n\\")]), r#"{job="a\"} 1\\n\\"}"#);
    }

    #[test]
    fn quantities_read_at_a_glance() {
        let spans = [59, 185, 7800, 370_800].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["59s", "3m05s", "2h10m", "4d07h"]);
        assert_eq!([0, 831_488, 1_572_864].map(size), ["0 B", "812 KiB", "1.5 MiB"]);
        assert_eq!([count(1, "process"), count(2, "process")], ["1 process", "2 processes"]);
        assert_eq!(list(1..=10), "1, 2, 3, 4, 5, 6, 7, 8 and 2 more");
        assert_eq!([shorten("abcdef", 6), shorten("abcdefg", 6)], ["abcdef", "abc..."]);
    }
}
