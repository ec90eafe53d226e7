//! Reads long maps in linear time.
//!
//! The parser compares each key of a map with all the keys before it. So it is given
//! `{a = 1, b = 2}` as `[a , 1, b , 2]`, which leaves every offset as it was, and the evaluator
//! knows such a list by the brace in the file. Where anything is in doubt, the file is parsed as it
//! is written.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use hcl::edit::expr::Expression;
use hcl::edit::parser;
use hcl::edit::structure::Body;
use hcl::edit::visit::{Visit, visit_expr};

use super::span;

/// Up to this many keys, the comparisons cost less than the rest of the parsing.
const LONG: usize = 128;
/// More than the parser allows.
const DEEPEST: usize = 200;

/// `None`: the text has no long map, or is not understood, or is not valid.
pub fn parse(text: &str) -> Option<Body> {
    parse_with(text, LONG)
}

fn parse_with(text: &str, long: usize) -> Option<Body> {
    let text = text.as_bytes();
    let mut scanner =
        Scanner { text, at: 0, long, rewritten: text.into(), lists: Lists::default() };
    scanner.skip_to(b"", 0);
    if scanner.lists.0.is_empty() {
        return None;
    }
    let body = parser::parse_body(str::from_utf8(&scanner.rewritten).ok()?).ok()?;
    scanner.lists.visit_body(&body);
    scanner.lists.0.is_empty().then_some(body)
}

/// The offset and the length of each list that was made, until the parser is seen to agree.
#[derive(Default)]
struct Lists(BTreeMap<usize, usize>);

impl Visit for Lists {
    fn visit_expr(&mut self, expr: &Expression) {
        if let Expression::Array(items) = expr
            && self.0.get(&span(expr).start) == Some(&items.len())
        {
            self.0.remove(&span(expr).start);
        }
        visit_expr(self, expr);
    }
}

/// Its methods give `None` at the end of the text.
struct Scanner<'t> {
    text: &'t [u8],
    at: usize,
    long: usize,
    rewritten: Vec<u8>,
    lists: Lists,
}

impl<'t> Scanner<'t> {
    fn rest(&self) -> &'t [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn take_while(&mut self, fits: impl Fn(u8) -> bool) -> &'t [u8] {
        let rest = self.rest();
        let length = rest.iter().take_while(|&&byte| fits(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// Goes to the first of `ends` that is not within something. A comment ends a line.
    fn skip_to(&mut self, ends: &[u8], depth: usize) -> Option<()> {
        loop {
            match self.rest() {
                _ if depth > DEEPEST => return None,
                [] => return None,
                [byte, ..] if ends.contains(byte) => return Some(()),
                [b'#', ..] | [b'/', b'/', ..] if ends.contains(&b'\n') => return Some(()),
                [b'"', ..] => self.quoted(depth + 1)?,
                [b'<', b'<', ..] => self.heredoc()?,
                [b'{', ..] if self.opens_map() => self.map(depth + 1)?,
                [b'{', ..] => self.enclosed(b'}', depth + 1)?,
                [b'[', ..] => self.enclosed(b']', depth + 1)?,
                [b'(', ..] => self.enclosed(b')', depth + 1)?,
                _ => self.at += self.comment()?.max(1),
            }
        }
    }

    /// The length of the comment that starts here, if one does.
    fn comment(&self) -> Option<usize> {
        match self.rest() {
            rest @ ([b'#', ..] | [b'/', b'/', ..]) => rest.iter().position(|&byte| byte == b'\n'),
            [b'/', b'*', rest @ ..] => Some(rest.windows(2).position(|pair| pair == b"*/")? + 4),
            _ => Some(0),
        }
    }

    fn enclosed(&mut self, close: u8, depth: usize) -> Option<()> {
        self.at += 1;
        self.skip_to(&[close], depth).map(|()| self.at += 1)
    }

    fn quoted(&mut self, depth: usize) -> Option<()> {
        self.at += 1;
        loop {
            match self.rest() {
                [] => return None,
                [b'"', ..] => break,
                [b'\\', ..] => self.at += 2,
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => self.at += 3,
                [b'$' | b'%', b'{', ..] => {
                    self.at += 1;
                    self.enclosed(b'}', depth)?;
                }
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Some(())
    }

    fn heredoc(&mut self) -> Option<()> {
        self.take_while(|byte| b"<-".contains(&byte));
        let delimiter = self.take_while(|byte| byte != b'\n');
        while !self.rest().is_empty() {
            self.at += 1;
            if self.take_while(|byte| byte != b'\n').trim_ascii() == delimiter {
                return Some(());
            }
        }
        None
    }

    /// Otherwise the brace opens a block, or the members of a type.
    fn opens_map(&self) -> bool {
        match self.text[..self.at].trim_ascii_end() {
            [function @ .., b'('] => !function.trim_ascii_end().ends_with(b"object"),
            [.., last] => b"=[,:?>".contains(last),
            [] => false,
        }
    }

    fn map(&mut self, depth: usize) -> Option<()> {
        let start = self.at;
        self.at += 1;
        let (mut keys, mut commas) = (HashSet::new(), Vec::<Range<usize>>::new());
        while self.next_item()? != b'}' {
            let key = self.plain_key().filter(|&key| keys.insert(key));
            self.take_while(|byte| b" \t".contains(&byte));
            if key.is_none() || !matches!(self.rest(), [b'=' | b':', ..]) {
                return self.skip_to(b"}", depth).map(|()| self.at += 1);
            }
            commas.push(self.at..self.at + 1);
            self.at += 1;
            self.skip_to(b",\n}", depth)?;
            if !self.rest().starts_with(b"}") {
                let end = self.at + self.comment()?.max(1);
                commas.push(self.at..end);
                self.at = end;
            }
        }
        if keys.len() > self.long {
            (self.rewritten[start], self.rewritten[self.at]) = (b'[', b']');
            for place in commas {
                self.rewritten[place.clone()].fill(b' ');
                self.rewritten[place.start] = b',';
            }
            self.lists.0.insert(start, 2 * keys.len());
        }
        self.at += 1;
        Some(())
    }

    /// Goes past spaces and comments, and gives the byte that is then next.
    fn next_item(&mut self) -> Option<u8> {
        loop {
            self.take_while(|byte| byte.is_ascii_whitespace());
            match self.comment()? {
                0 => return self.rest().first().copied(),
                length => self.at += length,
            }
        }
    }

    /// Takes a key that can be written in only one way, so that one which is repeated shows.
    fn plain_key(&mut self) -> Option<&'t [u8]> {
        match self.rest() {
            whole @ [b'"', inner @ ..] => {
                let length = inner.iter().position(|byte| b"\"\\$%\n".contains(byte))?;
                let key = whole.get(..length + 2).filter(|key| key.ends_with(b"\""))?;
                self.at += key.len();
                Some(key)
            }
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                Some(self.take_while(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::eval::Evaluator;
    use super::*;
    use crate::jobspec::Source;

    /// Treats every map as a long one. Says whether any was rewritten.
    fn reads_the_same(expression: &str) -> bool {
        let source = Source::from_bytes("f", format!("x = {expression}").as_bytes()).unwrap();
        let Some(rewritten) = parse_with(&source.text, 0) else { return false };
        let written = parser::parse_body(&source.text).expect(expression);
        let values = |body: &Body| -> Vec<_> {
            let values = body.attributes().map(|it| Evaluator::new(&source).eval(&it.value));
            values.map(|value| value.map_err(|fault| (fault.at, fault.message))).collect()
        };
        assert_eq!(values(&rewritten), values(&written), "{expression}");
        true
    }

    #[test]
    fn a_map_reads_the_same_as_a_list() {
        for expression in [
            "{a = 1, \"b c\": [2, {d = null}], true = 3, e = 1 == 2 ? 4 : 5,}",
            "{\n a = 1 # }, \"\n /* , */ b = \"},${upper(\"\\\"\")}$${\" // é\n\n c = (\n2)\n}",
            "merge({a = 1}, {for k, v in [1] : k => {b = v}}, {(\"c\") = {d = meta.e}})",
            "[<<E\n= {a = 1}\nE\n, {a = 1}[\"a\"]]",
            "{a = 1\n b = 1 / 0}",
        ] {
            assert!(reads_the_same(expression), "{expression}");
        }
    }

    #[test]
    fn what_is_not_valid_is_left_to_the_parser() {
        for expression in ["{a = 1, a = 2}", "{a = 1, b = }", "{a =\n1}", "{a = 1 b = 2}", "{a, 1}"]
        {
            assert!(!reads_the_same(expression), "{expression}");
        }
    }

    #[test]
    fn a_hundred_thousand_keys_are_read() {
        let items: String = (0..100_000).map(|key| format!("k{key:x}=1\n")).collect();
        let source = Source::from_bytes("f", format!("x = {{{items}}}").as_bytes()).unwrap();
        let body = parse(&source.text).unwrap();
        let value = Evaluator::new(&source).eval(&body.attributes().next().unwrap().value);
        assert_eq!(value.unwrap().members().unwrap().len(), 100_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000,
            rng_seed: RngSeed::Fixed(9),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_text_reads_differently(pieces in prop::collection::vec(prop::sample::select(&[
            "a = 1", "b = 2", "c = ", "\"d\": ", "e = {", "\n", "\n", ",", ",", " ", "}", "{", "[", "]",
            "\"", "${", "# ,\n", "/* = */", "<<E\n", "\nE\n", "1", "+", "?", ":", "=", "for", ".a",
        ][..]), 0..9)) {
            reads_the_same(&format!("{{{}}}", pieces.concat()));
        }
    }
}
