//! Go's layouts for a time, which spell out 15:04:05 on Monday, 2 January 2006.

use jiff::Timestamp;

/// Each stands before those that it starts with. The time is always in UTC.
#[rustfmt::skip]
const PARTS: &[(&str, &str)] = &[
    ("January", "%B"), ("Jan", "%b"), ("Monday", "%A"), ("Mon", "%a"), ("MST", "UTC"),
    ("Z07:00", "Z"), ("Z0700", "Z"), ("-07:00", "+00:00"), ("-0700", "+0000"),
    (".000000000", ".%9f"), (".000000", ".%6f"), (".000", ".%3f"), ("PM", "%p"), ("pm", "%P"),
    ("2006", "%Y"), ("_2006", "_%Y"), ("_2", "%e"), ("002", "%j"), ("15", "%H"),
    ("01", "%m"), ("02", "%d"), ("03", "%I"), ("04", "%M"), ("05", "%S"), ("06", "%y"),
    ("1", "%-m"), ("2", "%-d"), ("3", "%-I"), ("4", "%-M"), ("5", "%-S"),
];

pub(super) fn in_layout(time: Timestamp, layout: &str) -> String {
    if layout == "unix" {
        return time.as_second().to_string();
    }
    let (mut text, mut rest) = (String::new(), layout.chars());
    loop {
        if let Some((part, format)) = PARTS.iter().find(|it| rest.as_str().starts_with(it.0)) {
            text += &time.strftime(format).to_string();
            rest = rest.as_str()[part.len()..].chars();
        } else if let Some(other) = rest.next() {
            text.push(other);
        } else {
            return text;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_reference_time_gives_its_own_layout() {
        let time = "2006-01-02T15:04:05Z".parse().unwrap();
        for layout in
            ["2006-01-02T15:04:05.000Z", "Monday, Jan 2 '06 at 3:4:5pm é %d", "b_20060102"]
        {
            assert_eq!(super::in_layout(time, layout), layout);
        }
    }
}
