//! The released opsctl, built from this repository's history and cached under `target/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::isolation::{is_inner, isolated_with, test_name};
use super::nomad_programs::named_by;
use super::{Finished, Lab, skip};

const PROGRAM: &str = "OPSCTL_TEST_RELEASED";
/// Release 0.1.0.
const COMMIT: &str = "d8a35416a8656fd29892c01a810e43c2834faa56";

/// As `isolated`, for a test that needs [`released_program`].
pub fn with_released_program<F: FnOnce(&Lab)>(body: F) {
    if is_inner() {
        return isolated_with(&[], body);
    }
    match named_by(PROGRAM).or_else(cached_build) {
        Some(program) => isolated_with(&[vec![(PROGRAM, program)]], body),
        // This is allowed in CI too: a shallow clone or a source archive has no history.
        None => skip(test_name::<F>(), &format!("the git history lacks commit {COMMIT}")),
    }
}

pub fn released_program() -> PathBuf {
    env::var_os(PROGRAM).expect("use with_released_program").into()
}

/// `None`: the commit is not in the history. A build that fails is a failure of the test.
fn cached_build() -> Option<PathBuf> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let lock = fs::File::create(cache.join("released.lock")).unwrap();
    lock.lock().unwrap();
    let program = cache.join(format!("opsctl-{COMMIT}"));
    if !program.exists() {
        let has_commit = git().args(["cat-file", "-e", COMMIT]).output();
        has_commit.ok().filter(|output| output.status.success())?;
        let source = tempfile::tempdir_in(cache).unwrap();
        fs::rename(build(source.path(), cache.parent().unwrap()), &program).unwrap();
    }
    Some(program)
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR"));
    git
}

/// Builds the commit in the folder `source`, reusing the dependencies compiled in `build_dir`.
fn build(source: &Path, build_dir: &Path) -> PathBuf {
    let archive = source.join("source.tar");
    Finished::of(git().args(["archive", COMMIT, "--output"]).arg(&archive)).exits(0);
    Finished::of(Command::new("tar").arg("-xf").arg(&archive).current_dir(source)).exits(0);

    let mut cargo = Command::new(env!("CARGO"));
    // `--examples` turns on the features of the dev-dependencies, as `cargo test` has done.
    cargo.args(["build", "--locked", "--bin=opsctl", "--examples", "--target-dir=target"]);
    // Cargo names its files by a hash that includes the profile, but not the source folder. Without
    // a profile of its own, the release would replace the files of the current build.
    for setting in ["codegen-units=15", "debug=false", "incremental=false"] {
        cargo.arg("--config").arg(format!("profile.dev.package.opsctl.{setting}"));
    }
    Finished::of(cargo.env("CARGO_BUILD_BUILD_DIR", build_dir).current_dir(source)).exits(0);
    source.join("target/debug/opsctl")
}
