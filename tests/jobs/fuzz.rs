//! Damaged copies of the fixtures, given to the job-file reader and to the template renderer.
//!
//! `OPSCTL_FUZZ_SECONDS` makes a long trial of it. The last input is in `target/tmp/fuzz-*`.

use std::fs;
use std::time::{Duration, Instant};

use opsctl::jobspec::{self, Inputs, Source};
use opsctl::template::{self, Input};

use super::files::fixture;
use crate::drill::dice::Dice;

const PIECES: &str = "{{ }} {{- ${ } %{ ( ) [ ] { \" ` \\ \n , . $ $x := | -1 0 1e999 9223372036854775807 \
    -9223372036854775808 é \u{feff} \0 null nil true end else range %9999d %*.*f %[9]x <<E * ? / # L W - : =";

fn damaged(dice: &mut Dice, whole: &[String]) -> String {
    let words = |text: &'_ str| -> Vec<String> {
        text.split_inclusive(|c: char| !c.is_alphanumeric()).map(Into::into).collect()
    };
    let mut text = words(&dice.pick(whole));
    for _ in 0..=dice.below(3) {
        let at = dice.below(text.len());
        let piece = dice.pick(&PIECES.split(' ').collect::<Vec<_>>());
        let end = text[at].trim_start_matches(char::is_alphanumeric);
        text[at] = match dice.below(12) {
            0 | 1 => String::new(),
            2 => text[at..]
                .iter()
                .take(1 + dice.below(4))
                .cloned()
                .collect::<String>()
                .repeat(dice.below(3000)),
            3..6 => {
                let other = words(&dice.pick(whole));
                dice.pick(&other)
            }
            6..9 => format!("{piece}{end}"),
            _ => format!("{}{piece}", text[at]),
        };
    }
    text.concat()
}

/// `read` says whether it has accepted an input.
fn fuzz(name: &str, whole: &[String], read: impl Fn(&str) -> bool) {
    let seconds = std::env::var("OPSCTL_FUZZ_SECONDS").map_or(0, |it| it.parse().unwrap());
    let (began, mut dice, mut tried, mut accepted) = (Instant::now(), Dice(1), 0, 0);
    while tried < 200 || began.elapsed() < Duration::from_secs(seconds) {
        let text = damaged(&mut dice, whole);
        fs::write(format!("{}/fuzz-{name}", env!("CARGO_TARGET_TMPDIR")), &text).unwrap();
        (tried, accepted) = (tried + 1, accepted + usize::from(read(&text)));
    }
    println!("{name}: {accepted} of {tried} inputs were accepted");
    assert!(0 < accepted && accepted < tried);
}

#[test]
fn no_job_file_crashes_its_reader() {
    let examples = fs::read_dir(fixture("jobs")).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = examples.chain([fixture("job-language/language.nomad.hcl")]).collect();
    paths.sort();
    let whole: Vec<_> = paths.iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    fuzz("job", &whole, |text| {
        let source = Source::from_bytes("f", text.as_bytes());
        source.is_ok_and(|it| jobspec::load(&it, &Inputs::default(), "default").is_ok())
    });
}

#[test]
fn no_template_crashes_its_renderer() {
    let text = fs::read_to_string(fixture("parity/functions.tpl")).unwrap();
    let start = r#"{{ $words := split "," "a,b" }}{{ $data := parseJSON `{"a":{},"b":[1,2]}` }}"#;
    let whole: Vec<_> = text.lines().map(|line| format!("{start}{line}")).collect();
    fuzz("template", &whole, |text| {
        let delimiters = ["{{", "}}"].map(Into::into);
        template::render(Input { text: text.into(), delimiters, ..Input::default() }).text.is_ok()
    });
}
