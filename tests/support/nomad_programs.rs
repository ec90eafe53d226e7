//! Which `nomad` programs a test runs with, and where they come from.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use opsctl::model::UserId;

use super::isolation::{
    Programs, can_seal, has_root, is_ci, is_inner, isolated_with, skip_unless_ci, test_name,
};
use super::{Finished, Lab, conda, skip};

pub(super) const PROGRAM: &str = "OPSCTL_TEST_NOMAD";
const OLDER_PROGRAM: &str = "OPSCTL_TEST_NOMAD_OLDER";
pub(super) const NEWER_PROGRAM: &str = "OPSCTL_TEST_NOMAD_NEWER";
const EVERY_RELEASE: &str = "OPSCTL_TEST_EVERY_NOMAD";
/// The last release under the MPL that conda-forge has.
const OLDER_VERSION: &str = "1.6.3";
const NEWER_VERSION: &str = "1.11.3";

/// As `isolated`, for a test that needs the `nomad` program. [`share_of`] says on which releases
/// it runs, unless the environment chooses one program.
pub fn with_nomad<F: FnOnce(&Lab)>(body: F) {
    with_nomad_from((0, 0), body);
}

pub fn with_nomad_as_root<F: FnOnce(&Lab)>(body: F) {
    if has_root::<F>() {
        with_nomad(body);
    }
}

/// As [`with_nomad`], for a test that needs this release or a later one.
pub fn with_nomad_from<F: FnOnce(&Lab)>((major, minor): (u32, u32), body: F) {
    let runs = || {
        let mut programs = chosen_programs()?;
        programs
            .retain(|program| major == 0 || version_of(Command::new(program)) >= (major, minor));
        if programs.is_empty() {
            skip(test_name::<F>(), &format!("it needs Nomad {major}.{minor} or later"));
        }
        Ok(programs.into_iter().map(|program| vec![(PROGRAM, program)]).collect())
    };
    with_runs(runs, body);
}

/// For a test that starts on the older release and goes on to `Nomad::newer_program`.
pub fn with_two_nomads<F: FnOnce(&Lab)>(body: F) {
    with_runs(|| Ok(vec![vec![(PROGRAM, older()?), (NEWER_PROGRAM, newer()?)]]), body);
}

/// For each release that [`with_nomad`] can run on, the variables that choose it.
pub fn nomad_variables() -> Result<Vec<Programs>, String> {
    Ok(chosen_programs()?.into_iter().map(|program| vec![(PROGRAM, program)]).collect())
}

pub(super) fn with_runs<F: FnOnce(&Lab)>(
    find: impl FnOnce() -> Result<Vec<Programs>, String>,
    body: F,
) {
    if is_inner() {
        return isolated_with(&[], body);
    }
    let unsealed_root = opsctl::os::current_user() == UserId::ROOT && !can_seal();
    let found = match unsealed_root {
        true => Err("as root Nomad needs cgroups of its own, and none can be made here".to_owned()),
        false => find(),
    };
    match found {
        Ok(runs) => isolated_with(share_of(test_name::<F>(), &runs), body),
        Err(reason) => skip_unless_ci(test_name::<F>(), &reason),
    }
}

/// The tests of diagnosis and of upgrades, and those with cases that only one release has.
const ON_EVERY_RELEASE: [&str; 5] =
    ["nomad::", "upgrade::", "driver::parity::", "watch::publishing::", "watch::recording::"];

/// Each other test runs on one release, which its name chooses, because all on both take over a
/// quarter of an hour on two cores.
fn share_of<'a>(test: &str, runs: &'a [Programs]) -> &'a [Programs] {
    let takes_all = ON_EVERY_RELEASE.iter().any(|module| test.starts_with(module));
    if takes_all || runs.is_empty() || env::var_os(EVERY_RELEASE).is_some() {
        return runs;
    }
    let at = test.bytes().map(usize::from).sum::<usize>() % runs.len();
    &runs[at..=at]
}

/// The major and minor version of a `nomad` command.
pub(super) fn version_of(mut nomad: Command) -> (u32, u32) {
    let said = Finished::of(nomad.arg("version")).stdout;
    let mut parts = said.trim_start_matches("Nomad v").split('.').map(|p| p.parse().unwrap());
    (parts.next().unwrap(), parts.next().unwrap())
}

fn chosen_programs() -> Result<Vec<PathBuf>, String> {
    if let Some(program) = named_by(PROGRAM) {
        return Ok(vec![program]);
    }
    if let Ok(version) = env::var("OPSCTL_TEST_NOMAD_VERSION") {
        return Ok(vec![install(&version)?]);
    }
    [older(), newer()].into_iter().collect::<Result<_, _>>().or_else(|reason| {
        // Any Nomad is better than none, but CI must test both releases.
        let path = env::var_os("PATH").unwrap_or_default();
        let on_path = env::split_paths(&path).map(|dir| dir.join("nomad")).find(|p| p.is_file());
        on_path.filter(|_| !is_ci()).map(|program| vec![program]).ok_or(reason)
    })
}

fn older() -> Result<PathBuf, String> {
    named_by(OLDER_PROGRAM).map_or_else(|| install(OLDER_VERSION), Ok)
}

fn newer() -> Result<PathBuf, String> {
    named_by(NEWER_PROGRAM).map_or_else(|| install(NEWER_VERSION), Ok)
}

pub(super) fn named_by(variable: &str) -> Option<PathBuf> {
    let path = fs::canonicalize(env::var_os(variable)?);
    Some(path.unwrap_or_else(|error| panic!("{variable} names no file: {error}")))
}

fn install(version: &str) -> Result<PathBuf, String> {
    let hint = |why| format!("{why}; or set {PROGRAM}, or put nomad on PATH");
    Ok(conda::install("nomad", version).map_err(hint)?.join("nomad"))
}
