//! The rules of `docs/architecture.md`, whose table of folders this reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

struct Folder {
    path: String,
    is_pure: bool,
    may_use: BTreeSet<String>,
}

fn root() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

fn folders() -> Vec<Folder> {
    let manual = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let folder = |line: &str| {
        let [_, path, job, may_use, _] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Folder {
            path: path.trim().strip_prefix('`')?.strip_suffix('`')?.to_owned(),
            is_pure: job.contains("No I/O"),
            may_use: may_use.split([',', ' ']).map(str::to_owned).collect(),
        })
    };
    manual.lines().filter_map(folder).collect()
}

/// Each file below the folder, without its comments and its tests.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let (mut waiting, mut found) = (vec![root().join(folder)], Vec::new());
    while let Some(path) = waiting.pop() {
        if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") {
            continue;
        }
        waiting.extend(fs::read_dir(&path).into_iter().flatten().map(|it| it.unwrap().path()));
        let text = fs::read_to_string(&path).unwrap_or_default();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        found.push((path, code.join("\n")));
    }
    assert!(found.iter().any(|(_, code)| !code.is_empty()), "{folder} has no sources");
    found
}

/// Each match's first group, with its file.
fn matches(folder: &str, pattern: &str) -> Vec<(PathBuf, String)> {
    let pattern = Regex::new(pattern).unwrap();
    let in_file = |(path, code): (PathBuf, String)| -> Vec<_> {
        pattern.captures_iter(&code).map(|found| (path.clone(), found[1].to_owned())).collect()
    };
    sources(folder).into_iter().flat_map(in_file).collect()
}

#[test]
fn the_table_has_every_folder() {
    let entries = fs::read_dir(root().join("src")).unwrap().map(|entry| entry.unwrap());
    let present = entries.filter(|entry| entry.path().is_dir());
    let present = present.map(|entry| format!("src/{}", entry.file_name().display()));
    let present: BTreeSet<_> = present.chain(["commands".into(), "ui".into()]).collect();
    assert_eq!(folders().into_iter().map(|folder| folder.path).collect::<BTreeSet<_>>(), present);
}

#[test]
fn a_folder_uses_only_what_the_table_allows_and_what_stands_above_it() {
    let mut above = BTreeSet::new();
    for Folder { path, may_use, .. } in folders() {
        let name = path.trim_start_matches("src/").to_owned();
        // A group, as in `crate::{a, b}`, is matched as `{` and so refused.
        let mut used = matches(&path, r"\b(?:crate|opsctl)::(\w+|\{)");
        let is_allowed =
            |it: &String| above.contains(it) && (may_use.contains(it) || may_use.contains("all"));
        used.retain(|(_, other)| *other != name && !is_allowed(other));
        assert_eq!(used, []);
        above.insert(name);
    }
}

#[test]
fn what_decides_does_no_input_or_output() {
    let pure = folders().into_iter().filter(|folder| folder.is_pure).map(|folder| folder.path);
    for folder in pure.chain(
        ["src/agent/reconcile", "src/agent/state", "src/supervise/decide.rs", "ui/draw"]
            .map(Into::into),
    ) {
        assert_eq!(
            matches(&folder, r"\b(fs::|env::|std::process|std::thread|tokio|::now\(|os::[a-z])"),
            []
        );
    }
    assert_eq!(matches("src/executor", r"\b(tokio|async)\b"), []);
}

#[test]
fn only_the_os_folder_knows_which_system_it_is_on() {
    for folder in folders().into_iter().filter(|folder| folder.path != "src/os") {
        let telltale =
            r"\b(unsafe|std::os|libc|rustix|windows_sys|cfg!?\((?:not\()?(?:unix|windows|target))";
        assert_eq!(matches(&folder.path, telltale), []);
    }
}

/// The console escapes all that it prints. The others here print logs, a command's output, help and their own protocol.
#[test]
fn a_command_prints_only_through_the_console() {
    let exempt =
        ["console.rs", "spinner.rs", "alloc/logs/mod.rs", "unparsed.rs", "agent.rs", "plugin.rs"];
    let exempt = [
        &exempt[..],
        &["demo/sandbox.rs", "demo/task.rs", "watch.rs"],
        &["alloc/exec.rs", "render.rs"],
    ]
    .concat();
    let printing = r"\b(std(?:out|err)\(\)(?:\.is_terminal)?|e?print(?:ln)?!|indicatif)";
    let mut found = matches("commands", printing);
    found.retain(|(path, call)| {
        !call.ends_with("is_terminal") && !exempt.iter().any(|it| path.ends_with(it))
    });
    assert_eq!(found, []);
}

/// `os::blocking` and `thread::Builder` do the same without a panic.
#[test]
fn nothing_uses_what_panics_when_there_can_be_no_thread() {
    let panics = r"\b(thread::spawn|spawn_blocking|enable_steady_tick|tokio::fs|lookup_host)\b";
    for Folder { path, .. } in folders() {
        let mut found = matches(&path, panics);
        // A child's pipes can only be read by threads there, and Windows has no limit on PIDs.
        found.retain(|(file, _)| !file.ends_with("windows/supervise/exec.rs"));
        assert_eq!(found, []);
    }
}
