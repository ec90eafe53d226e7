//! The agent's configuration files, which decide its next start. The API shows only its last.
//!
//! They are HCL 1 or JSON, and the parser of job files rejects much that is valid HCL 1. Only a few
//! plain settings matter here, so one scanner reads both forms.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::path::PathBuf;
use std::str::Chars;
use std::{fs, io};

use crate::model::PluginSetup;
use crate::os;

/// The values of `-config` on an agent's command line.
pub(super) fn paths_in(command: &[String]) -> Vec<PathBuf> {
    let (mut words, mut paths) = (command.iter().map(String::as_str), Vec::new());
    while let Some(word) = words.next() {
        let rest = word.strip_prefix("-config").or_else(|| word.strip_prefix("--config"));
        let path = match rest {
            Some("") => words.next(),
            other => other.and_then(|it| it.strip_prefix('=')),
        };
        paths.extend(path.map(PathBuf::from));
    }
    paths
}

/// Reads files and folders in Nomad's order, in which a later setting replaces an earlier one.
pub(super) fn read(paths: &[PathBuf]) -> Result<PluginSetup, String> {
    let mut setup = PluginSetup::default();
    for path in paths {
        let failed = |error: io::Error| format!("cannot read {}: {error}", path.display());
        let mut files = vec![path.clone()];
        if path.is_dir() {
            let entries = fs::read_dir(path).map_err(failed)?.map(|it| Ok(it?.path()));
            files = entries.collect::<io::Result<_>>().map_err(failed)?;
            files.retain(|it| it.extension().is_some_and(|it| it == "hcl" || it == "json"));
            files.retain(|it| it.is_file());
            files.sort();
        }
        for file in files {
            let text = os::open_without_waiting(&file).and_then(io::read_to_string);
            merge(&mut setup, &text.map_err(failed)?)
                .ok_or_else(|| format!("cannot read {}: it is not HCL or JSON", file.display()))?;
        }
    }
    Ok(setup)
}

fn merge(setup: &mut PluginSetup, text: &str) -> Option<()> {
    let mut blocks = BTreeMap::<String, BTreeMap<String, String>>::new();
    for (path, value) in settings(text)? {
        match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["plugin_dir"] => setup.plugin_dir = Some(value),
            ["client", "options", key] => _ = setup.options.insert(key.to_owned(), value),
            ["plugin", name, "config", key] => {
                blocks.entry(name.to_owned()).or_default().insert(key.to_owned(), value);
            }
            _ => {}
        }
    }
    // Nomad replaces a plugin's whole `config`, and does not merge its keys.
    setup.blocks.extend(blocks);
    Some(())
}

/// Each setting with the names that lead to it. A block or a list has an empty value.
fn settings(text: &str) -> Option<Vec<(Vec<String>, String)>> {
    let (mut chars, mut found) = (text.chars().peekable(), Vec::new());
    let (mut open, mut names) = (Vec::<Vec<String>>::new(), Vec::new());
    let mut is_value = false;
    while let Some(next) = chars.next() {
        let word = match next {
            '#' => skip_past(&mut chars, "\n"),
            '/' if chars.next_if_eq(&'/').is_some() => skip_past(&mut chars, "\n"),
            '/' if chars.next_if_eq(&'*').is_some() => skip_past(&mut chars, "*/"),
            '<' if chars.next_if_eq(&'<').is_some() => {
                let end: String = chars.by_ref().take_while(|it| *it != '\n').collect();
                skip_past(&mut chars, end.trim().trim_start_matches('-'));
                Some(String::new())
            }
            '"' => Some(quoted(&mut chars)?),
            '=' | ':' => {
                is_value = true;
                None
            }
            '{' | '[' => {
                open.push(std::mem::take(&mut names));
                found.push((open.concat(), String::new()));
                is_value = false;
                None
            }
            '}' | ']' | ',' => {
                if next != ',' {
                    open.pop()?;
                }
                names.clear();
                None
            }
            _ if is_in_word(&next) => {
                let rest = std::iter::from_fn(|| chars.next_if(is_in_word));
                Some(std::iter::once(next).chain(rest).collect())
            }
            _ => None,
        };
        match word {
            Some(value) if std::mem::take(&mut is_value) => {
                found.push(([open.concat(), std::mem::take(&mut names)].concat(), value));
            }
            name => names.extend(name),
        }
    }
    open.is_empty().then_some(found)
}

fn is_in_word(next: &char) -> bool {
    next.is_alphanumeric() || "_-.".contains(*next)
}

/// For what holds no word, so it returns `None`.
fn skip_past(chars: &mut Peekable<Chars>, end: &str) -> Option<String> {
    let mut skipped = String::new();
    while !skipped.ends_with(end) {
        skipped.push(chars.next()?);
    }
    None
}

/// The rest of a string. `None`: it is not closed.
fn quoted(chars: &mut Peekable<Chars>) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            '"' => return Some(text),
            '\\' => chars.next()?,
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::DriverName::{Opsctl, RawExec};

    #[test]
    fn hcl_and_json_give_the_same_settings() {
        let hcl = r#"
            data_dir = "/opt/nomad" # plugin "opsctl" { config { enabled = true } }
            host_volume "opsctl" { config { path = "/a\"}" } }
            client { options { "driver.allowlist" = "raw_exec" } }
            plugin "raw_exec" { config { enabled = true, /* no_cgroups = true */
              // data_dir = "/old"
              denied_envvars = ["A", "B"]
              data_dir = "/d" } }"#;
        let json = r#"{"client": {"options": {"driver.allowlist": "raw_exec"}}, "plugin": [
            {"raw_exec": [{"config": [{"denied_envvars": [], "data_dir": "/d", "enabled": true}]}]}]}"#;
        for text in [hcl, json] {
            let mut setup = PluginSetup::default();
            merge(&mut setup, text).unwrap();
            let keys: Vec<_> = setup.keys(RawExec).collect();
            assert_eq!(keys, ["data_dir", "denied_envvars", "enabled"]);
            assert_eq!(setup.setting(RawExec, "data_dir"), Some("/d"));
            assert!(setup.is_enabled(RawExec) && setup.keys(Opsctl).count() == 0);
            assert_eq!(
                setup.options_to_change(Opsctl),
                [("driver.allowlist", "raw_exec,opsctl".to_owned())]
            );
        }
    }

    #[test]
    fn a_file_that_is_cut_short_is_not_taken_for_one_without_settings() {
        for text in ["plugin \"raw_exec\" {", "a = \"b", "}"] {
            assert_eq!(settings(text), None);
        }
    }

    #[test]
    fn every_spelling_of_the_flag_is_found() {
        let command = "nomad agent -config a -config=b --config c -configure d".split(' ');
        let paths = paths_in(&command.map(str::to_owned).collect::<Vec<_>>());
        assert_eq!(paths, ["a", "b", "c"].map(PathBuf::from));
    }
}
