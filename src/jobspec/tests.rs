use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const WEB: &str = include_str!("../../fixtures/jobs/web.nomad.hcl");
const UPTIME: &str = include_str!("../../fixtures/jobs/uptime.json");
const LANGUAGE: &str = include_str!("../../fixtures/job-language/language.nomad.hcl");

fn source(text: impl AsRef<[u8]>) -> Source {
    Source::from_bytes("f", text.as_ref()).unwrap()
}

fn read(text: impl AsRef<[u8]>) -> Result<Loaded<Job>, Invalid> {
    load(&Source::from_bytes("f", text.as_ref())?, &Inputs::default(), "default")
}

/// A job with `top` on line 1 and `setting` on line 6, in its task.
fn job(top: &str, setting: &str) -> String {
    format!(
        "{top}\njob \"j\" {{\n group \"g\" {{\n task \"t\" {{\n driver = \"raw_exec\"\n{setting}\n \
         config {{ command = \"true\" }}\n}}\n}}\n}}\n"
    )
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for clean in [WEB, UPTIME] {
        let crlf = clean.replace('\n', "\r\n");
        let marked = format!("\u{feff}{crlf}");
        let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(bytes).collect()
        };
        for saved in [
            crlf.clone().into(),
            marked.clone().into(),
            format!("\u{feff}{marked}").into(),
            clean.replace('\n', "\r").into(),
            clean.replace('\n', "\r\r\n").into(),
            clean.trim_end().into(),
            utf16(&marked, u16::to_le_bytes),
            utf16(&marked, u16::to_be_bytes),
        ] {
            assert_eq!(read(saved).unwrap().job, read(clean).unwrap().job);
        }
    }
}

#[test]
fn a_legacy_encoding_is_refused_at_its_first_bad_byte() {
    let error = read(b"# one\n# caf\xe9\n").unwrap_err().to_string();
    assert_eq!(error, "f:2: this is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8");
    assert!(read(b"j\0o\0b\0").unwrap_err().to_string().starts_with("f:1: this is not UTF-8"));
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (top, setting, expected) in [
        (
            "",
            "kill_timout = 1",
            "f:6: `kill_timout` is not a setting of `task`; did you mean `kill_timeout`?",
        ),
        ("", "kill_timeout = 30", "f:6: `kill_timeout`: \"30\" is not a duration"),
        ("", "leader = yes", "f:6: `leader`: expected true or false, found \"${yes}\", which has"),
        ("", "user = var.nobody", "f:6: var.nobody is not declared"),
        ("", "user = bcrypt(\"x\")", "f:6: bcrypt: the embedded agent has no such function"),
        ("", "user = \"${USER:-me}\"", "f:6: this is not valid HCL"),
        ("", "user = file(\"/\")", "f:6: file: \"/\" is not a regular file"),
        ("", "user = 1234567890123456789", "f:6: this number is too large"),
        ("", "logs {}\nlogs {}", "f:7: `logs` is set twice"),
        (
            "",
            "user = <<A \nx\nA",
            "f:6: this is not valid HCL: expected newline (remove the spaces",
        ),
        ("", "logs = {}", "f:6: `logs`: this is a block"),
        (
            "",
            "service { nmae = \"x\" }",
            "f:6: `nmae` is not a setting of `service`; did you mean `name`?",
        ),
        ("", "affinity { wieght = 1 }", "f:6: `wieght` is not a setting of `affinity`"),
        ("", "user = cidrhost(\"10.0.0.0/30\", 4)", "f:6: cidrhost: the range has no such host"),
        ("", "user = cidrsubnet(\"::/0\", 129, 0)", "f:6: cidrsubnet: the range has too few"),
        ("", "vault {}", "f:6: group \"g\", task \"t\": `vault` is not supported"),
        ("", "artifact { source = \"x\" }", "f:6: group \"g\", task \"t\": this `artifact`"),
        ("", "resources {\nmemory = 1\n}", "f:7: group \"g\", task \"t\": `memory` must be"),
        ("", "meta {\non_executor_loss = 1\n}", "f:7: group \"g\", task \"t\": `on_executor_loss`"),
        ("", "dynamic \"env\" { for_each = [] }", "f:6: `dynamic \"name\"` holds"),
        ("variable \"v\" {}", "user = var.v", "f:1: variable \"v\" has no value: add --var v=..."),
        ("locals { a = local.a }", "", "f:1: local.a depends on itself"),
        ("region = \"eu\"", "", "f:1: only `job`, `variable`"),
        ("job \"other\" {}", "", "f:2: a file holds only one job"),
    ] {
        let Invalid(diagnostics) = read(job(top, setting)).expect_err(setting);
        let [only] = &diagnostics[..] else { panic!("{diagnostics:#?}") };
        assert!(only.to_string().starts_with(expected), "{only}\nis not\n{expected}");
    }
}

#[test]
fn what_is_ignored_is_named_with_its_line() {
    let loaded = read(job("", "service { name = \"x\" }\naffinity { weight = 1 }")).unwrap();
    let found: Vec<_> = loaded.warnings.iter().map(|warning| warning.line).collect();
    assert_eq!(found, [Some(6), Some(7)]);
}

#[test]
fn crlf_in_a_heredoc_and_a_repeated_key_are_named_for_both_agents() {
    let text = job("", "env = {\nA = 1\nA = <<E\nx\nE\nB = <<E\ny\nE\n}").replace('\n', "\r\n");
    let Loaded { job, warnings } = read(&text).unwrap();
    assert_eq!(job.groups[0].tasks[0].env["A"], "x\n");
    assert_eq!(make_portable(&source(&text), &Inputs::default()).unwrap().warnings.len(), 2);
    let [crlf, repeated] = [0, 1].map(|index| warnings[index].to_string());
    assert!(crlf.starts_with("f:8: this file has CRLF line ends") && warnings.len() == 2);
    assert_eq!(repeated, "f:8: this map has the key \"A\" twice; the last counts");
}

#[test]
fn an_ignored_block_may_be_as_loose_as_nomad_allows() {
    read(job("", "service {\ncheck { interval = 10000000000 }\n}")).unwrap();
    read(job("", "affinity {\nvalue = \"a\"\nregexp = \"b\"\n}")).unwrap();
}

#[test]
fn a_secret_is_known_at_every_level() {
    for block in ["job \"j\" {", "group \"g\" {", "task \"t\" {"] {
        let text =
            job("", "").replace(block, &format!("{block}\nsecret \"db\" {{ path = \"a\" }}"));
        assert!(read(text).unwrap_err().to_string().contains("`secret` is not supported"));
    }
}

#[test]
fn json_is_located_too_with_or_without_its_wrapper() {
    let docker = UPTIME.replace("raw_exec", "docker");
    assert_eq!(read(&docker).unwrap_err().0[0].line, Some(12));
    let bare = docker.replacen("\"Job\": {", "", 1);
    assert_eq!(read(bare.trim_end().trim_end_matches('}')).unwrap_err().0[0].line, Some(12));
    let twice = UPTIME.replace("\"Type\"", "\"ID\"");
    assert_eq!(read(twice).unwrap_err().to_string(), "f:4: \"ID\" is given twice");
}

#[test]
fn a_flag_beats_a_file_which_beats_the_environment_which_beats_the_default() {
    let declared = "variables {\n a = 0\n b = 0\n c = 0\n d = [0]\n}";
    let file = source(job(declared, "user = \"${var.a}${var.b}${var.c}${var.d[0]}\""));
    let inputs = Inputs {
        environment: pairs(&[("b", "1"), ("c", "1"), ("d", "[1]"), ("of_another_job", "1")]),
        files: vec![source("c = 9\nd = [2]\nspare = 1"), source(r#"{"c": 2}"#)],
        flags: pairs(&[("d", "[3]")]),
    };
    let loaded = load(&file, &inputs, "default").unwrap();
    assert_eq!(loaded.job.groups[0].tasks[0].user.as_deref(), Some("0123"));
    let warnings = Invalid(loaded.warnings).to_string();
    assert_eq!(warnings, "f:3: \"spare\" is ignored: the job declares no such variable");
}

#[test]
fn a_bad_value_for_a_variable_is_refused_for_both_agents() {
    for (flag, expected) in [
        (("instances", "many"), "f: --var instances: expected a number, found \"many\""),
        (("instanses", "1"), "f: --var instanses: the job declares no such variable"),
    ] {
        let inputs = Inputs { flags: pairs(&[flag]), ..Inputs::default() };
        assert_eq!(load(&source(WEB), &inputs, "default").unwrap_err().to_string(), expected);
        assert_eq!(make_portable(&source(WEB), &inputs).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_failed_validation_gives_its_own_message() {
    let top = "variable \"v\" {\ndefault = 1\nvalidation {\ncondition = var.v > 1\n\
               error_message = \"Too few.\"\n}\n}";
    let error = read(job(top, "")).unwrap_err().to_string();
    assert_eq!(error, "f:3: variable \"v\" is not valid: Too few.");
}

#[test]
fn the_namespace_of_the_file_beats_the_one_that_is_asked_for() {
    let namespace = |text| load(&source(text), &Inputs::default(), "asked").unwrap().job.namespace;
    assert_eq!(namespace(UPTIME.to_owned()), "asked");
    assert_eq!(namespace(UPTIME.replace("\"Type\"", "\"namespace\": \"own\", \"Type\"")), "own");
}

#[test]
fn a_small_file_cannot_cost_much() {
    let locals = |each: fn(usize) -> String| {
        format!("locals {{\n{}l300 = \"x\"\n}}", (0..300).map(each).collect::<String>())
    };
    let doubling =
        |n: usize| format!("l{n} = \"${{local.l{0}}}${{local.l{0}}}\"\n", (n + 1).max(260));
    let thrice = "[for a in range(999) : [for b in range(999) : [for c in range(999) : 1]]]";
    let dynamic = |name| format!("dynamic \"{name}\" {{\nfor_each = range(999)\ncontent {{\n");
    let blocks = ["service", "check"].map(dynamic).concat();
    for (top, setting, expected) in [
        (locals(doubling), String::new(), "limit of 32 MiB"),
        (locals(|n| format!("l{n} = local.l{}\n", n + 1)), String::new(), "limit of 200"),
        (String::new(), format!("user = try({thrice}, 1)"), "limit of 32 MiB"),
        (String::new(), blocks + &"}\n".repeat(4), "limit of 32 MiB"),
        (String::new(), "user = indent(9999999999, \"\\n\")".to_owned(), "limit of 4 MiB"),
        (String::new(), format!("user = {}", "[".repeat(100_000)), "nesting depth"),
        (String::new(), format!("user = {}1", "!".repeat(100_000)), "depth"),
        (String::new(), format!("user = {}1", "1 + ".repeat(100_000)), "at most 128"),
        (String::new(), "user = setproduct(range(999), range(999))".to_owned(), "limit of 4 MiB"),
        (String::new(), format!("env = {{\n{}}}", "A = 1\n".repeat(40)), "twice; remove one"),
        (String::new(), "a {\n".repeat(100_000), "nesting depth"),
    ] {
        let error = read(job(&top, &setting)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(read("[".repeat(100_000)).unwrap_err().to_string().contains("recursion limit"));
    assert!(source::read_limited(std::io::repeat(b' ')).is_err());
}

#[test]
fn a_large_map_is_read_and_a_huge_one_is_refused() {
    let lines = |count| (0..count).map(|key| format!("k{key:x}=1\n")).collect::<String>();
    let map = |count| read(job(&format!("locals {{\nm = {{{}}}\n}}", lines(count)), ""));
    map(8000).unwrap();
    read(job(&format!("locals {{\nm = <<E\n{}E\n}}", lines(49_000)), "")).unwrap();
    assert!(map(50_001).unwrap_err().to_string().contains("limit of 50000 keys"));
}

#[test]
fn keys_that_nomad_did_not_keep_are_found() {
    let sent = json!({"id": "j", "Typo": 1, "Unset": null, "TaskGroups": [{"Cuont": 2}]});
    let stored = json!({"ID": "j", "TaskGroups": [{"Count": 1}]});
    assert_eq!(ignored_keys(&sent, &stored), ["/TaskGroups/0/Cuont", "/Typo"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused_at_a_line_that_it_has(
        text in prop::sample::select(vec![LANGUAGE, WEB, UPTIME]),
        at: prop::sample::Index,
        cut in 0..6_usize,
        inserted in "[-\\[\\]{}()\"$%~.,*=0a\n]{0,2}",
    ) {
        let mut bytes = text.as_bytes().to_vec();
        let at = at.index(bytes.len() - cut);
        bytes.splice(at..at + cut, inserted.bytes());
        if let Err(Invalid(diagnostics)) = read(&bytes) {
            let lines = bytes.split(|&byte| byte == b'\n').count();
            prop_assert!(diagnostics.iter().any(|d| d.level == wire::Level::Error));
            prop_assert!(diagnostics.iter().all(|d| d.line.is_none_or(|line| line <= lines)));
        }
    }
}
