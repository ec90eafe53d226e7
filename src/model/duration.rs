//! Durations in Go's syntax, which job files, Nomad's API and our flags all use.

use std::time::Duration;

use jiff::Timestamp;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{b5}s", 1_000),
    ("\u{3bc}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write it like 500ms, 30s or 1h30m")]
pub struct BadDuration(pub String);

/// Takes `0`, or numbers that each have a unit. Like Go's, the result is under 292 years, so
/// adding it to a point in time cannot overflow.
pub fn parse(text: &str) -> Result<Duration, BadDuration> {
    let nanos = nanos(text.strip_prefix('+').unwrap_or(text));
    let nanos = nanos.and_then(|nanos| i64::try_from(nanos).ok());
    nanos
        .map(|n| Duration::from_nanos(n.unsigned_abs()))
        .ok_or_else(|| BadDuration(text.to_owned()))
}

/// Zero if `end` comes first, as it can when the two are from different clocks.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// The moment that is `span` before `time`.
pub fn before(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}

fn nanos(mut text: &str) -> Option<u128> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0u128;
    if text == "0" {
        return Some(0);
    }
    loop {
        let (number, rest) = text.split_at(text.find(|c| !in_number(c))?);
        let (unit, rest) = rest.split_at(rest.find(in_number).unwrap_or(rest.len()));
        let &(_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let fraction = fraction.get(..18).unwrap_or(fraction);
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total =
            total.checked_add(digits.checked_mul(scale)? / 10u128.pow(fraction.len() as u32))?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_go_accepts_is_accepted() {
        for (text, millis) in
            [("0", 0), (".5s", 500), ("30s1m", 90_000), ("1.5h30m", 7_200_000), ("2000\u{b5}s", 2)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn the_rest_is_refused() {
        for text in ["", "5", "s", "5 minutes", "1d", "-1s", "1.2.3s", "1m30", "9999999h"] {
            assert_eq!(parse(text), Err(BadDuration(text.to_owned())));
        }
    }
}
