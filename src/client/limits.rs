//! How much an agent or an engine may make opsctl hold. docs/nomad.md states these limits.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

/// After decompression. A thousand allocations with large inline templates stay well below this.
pub(super) const BYTES: usize = 256 << 20;
/// `{}` takes two bytes in a reply and hundreds once it is decoded, so bytes alone limit too little.
const CONTAINERS: usize = 1_000_000;
const VALUES: usize = 10_000_000;
const PAGES: usize = 1000;

/// A reply as it arrives. One client's replies share [`BYTES`], since it asks for several at once.
pub(super) struct Body<'a> {
    bytes: Vec<u8>,
    /// What this body has added to `in_flight`.
    counted: usize,
    in_flight: &'a AtomicUsize,
}

impl<'a> Body<'a> {
    pub(super) fn new(in_flight: &'a AtomicUsize) -> Self {
        Self { bytes: Vec::new(), counted: 0, in_flight }
    }

    pub(super) fn push(&mut self, chunk: &[u8]) -> Result<(), String> {
        self.counted += chunk.len();
        if self.in_flight.fetch_add(chunk.len(), Ordering::Relaxed) + chunk.len() > BYTES {
            return Err(over(BYTES));
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        self.in_flight.fetch_sub(self.counted, Ordering::Relaxed);
    }
}

pub(super) fn over(bytes: usize) -> String {
    format!("it sends over {} MiB", bytes >> 20)
}

/// What one answer has used so far, in all its pages.
#[derive(Default)]
pub(super) struct Budget {
    scale: usize,
    bytes: usize,
    containers: usize,
    values: usize,
    tokens: HashSet<String>,
}

impl Budget {
    /// Allows `scale` times the usual size.
    pub(super) fn new(scale: u16) -> Self {
        Self { scale: scale.into(), ..Self::default() }
    }

    /// Counts a page before it is decoded. `next` is the token of the page that follows.
    pub(super) fn spend(&mut self, json: &[u8], next: Option<&str>) -> Result<(), String> {
        if next.is_some_and(|token| !self.tokens.insert(token.to_owned())) {
            return Err("it repeats a next-page token, so its list has no end".to_owned());
        }
        if self.tokens.len() >= PAGES {
            return Err(format!("its list has more than {PAGES} pages"));
        }
        let [bytes, containers, values] = [BYTES, CONTAINERS, VALUES].map(|it| it * self.scale);
        self.bytes += json.len();
        if self.bytes > bytes {
            return Err(over(bytes));
        }
        // Most answers are too short to reach the other limits, and are spared the scan.
        if next.is_some() || self.bytes > 2 * containers {
            self.count(json);
        }
        if self.containers > containers {
            return Err(format!("it sends over {containers} JSON objects and arrays"));
        }
        if self.values > values {
            return Err(format!("it sends over {values} JSON values"));
        }
        Ok(())
    }

    fn count(&mut self, json: &[u8]) {
        let (mut in_string, mut is_escaped) = (false, false);
        for byte in json {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'"' => in_string = !in_string,
                _ if in_string => is_escaped = *byte == b'\\',
                b'{' | b'[' => self.containers += 1,
                b',' => self.values += 1,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_in_a_string_is_not_counted() {
        let mut budget = Budget::new(1);
        budget.spend(br#"[{"a": "{{ \"[,\\", "b": []}]"#, Some("next")).unwrap();
        assert_eq!((budget.containers, budget.values), (3, 1));
    }

    #[test]
    fn the_pages_of_a_list_share_each_limit() {
        let nearly_spent = |scale| {
            [
                (Budget { bytes: BYTES - 8, ..Budget::new(scale) }, "256 MiB"),
                (Budget { containers: CONTAINERS - 1, ..Budget::new(scale) }, "objects"),
                (Budget { values: VALUES - 1, ..Budget::new(scale) }, "values"),
            ]
        };
        for (mut budget, why) in nearly_spent(1) {
            budget.spend(b"[1,2]", Some("a")).unwrap();
            assert!(budget.spend(b"[3,4]", Some("b")).unwrap_err().contains(why));
        }
        for (mut budget, _) in nearly_spent(2) {
            budget.spend(b"[[1,2],[3,4]]", Some("a")).unwrap();
        }
    }

    #[test]
    fn replies_share_their_limit_only_while_they_arrive() {
        let in_flight = AtomicUsize::new(BYTES - 3);
        let mut first = Body::new(&in_flight);
        first.push(b"ab").unwrap();
        assert!(Body::new(&in_flight).push(b"cd").is_err());
        assert_eq!(first.finish(), b"ab");
        assert!(Body::new(&in_flight).push(b"cde").is_ok());
    }
}
