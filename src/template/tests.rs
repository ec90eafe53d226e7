//! `tests/jobs/parity.rs` compares the results with Nomad's.

use super::*;

fn delimiters() -> [String; 2] {
    ["{{", "}}"].map(Into::into)
}

fn rendered(text: &str) -> Result<String, String> {
    let files = [("key".to_owned(), "s3cret".to_owned())].into();
    render(Input { text: text.to_owned(), delimiters: delimiters(), files, ..Input::default() })
        .text
}

#[test]
fn the_comparison_with_nomad_uses_every_function() {
    let compared = include_str!("../../fixtures/parity/functions.tpl");
    let used = functions_used(compared, &delimiters()).unwrap();
    let all = functions::ALL.iter().map(|it| it.0).chain(inputs::ALL.iter().map(|it| it.0));
    // No value of a template can be called.
    assert_eq!(all.chain(BUILT_IN).filter(|it| !used.contains(*it)).collect::<Vec<_>>(), ["call"]);
}

#[test]
fn a_function_that_is_missing_is_refused_wherever_it_stands() {
    for (text, reason) in [
        (r#"{{ if false }}{{ key "a" }}{{ end }}"#, "needs Consul"),
        (r#"{{ define "a" }}{{ (secret "a").Data }}{{ end }}"#, "needs Vault"),
        (r#"{{ range 1 }}{{ else }}{{ 1 | nope }}{{ end }}"#, "no template function `nope`"),
    ] {
        assert!(check(text, &delimiters()).unwrap_err().contains(reason), "{text}");
    }
}

#[test]
fn no_error_quotes_a_file() {
    for action in [
        "parseInt .",
        "parseJSON .",
        "range .}}{{ end",
        ".Field",
        "index . .",
        "add . 1",
        "mustEnv .",
        "regexMatch (print . \"(\") .",
    ] {
        let error =
            rendered(&format!(r#"{{{{ with file "key" }}}}{{{{ {action} }}}}{{{{ end }}}}"#));
        assert!(!error.as_ref().unwrap_err().contains("s3cret"), "{error:?}");
    }
}

#[test]
fn endless_output_and_endless_recursion_are_errors() {
    assert!(
        rendered("{{ range 9999 }}{{ indent 9999 \"x\" }}{{ end }}").unwrap_err().contains("2 MiB")
    );
    let recursion = r#"{{ define "a" }}{{ executeTemplate "a" }}{{ end }}{{ template "a" }}"#;
    assert!(rendered(recursion).unwrap_err().contains("nested too deeply"));
}
