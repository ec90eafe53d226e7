//! Installs the programs that tests need from conda-forge, each once. Both functions give the
//! folder of the programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Under the build folder.
pub(super) fn install(package: &str, version: &str) -> Result<PathBuf, String> {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{package}-{version}"));
    install_at(&prefix, &[&format!("{package}={version}")])
}

/// `wanted` is the end of micromamba's command line.
pub(super) fn install_at(prefix: &Path, wanted: &[&str]) -> Result<PathBuf, String> {
    let lock = fs::File::create(prefix.with_file_name("conda.lock")).unwrap();
    lock.lock().unwrap();
    if !prefix.join("installed").exists() {
        let _ = fs::remove_dir_all(prefix);
        let name = wanted.last().unwrap();
        let output = Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(prefix)
            .args(wanted)
            .output()
            .map_err(|_| format!("no {name}: put micromamba on PATH"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("micromamba could not install {name}: {said}"));
        }
        fs::write(prefix.join("installed"), "").unwrap();
    }
    Ok(prefix.join("bin"))
}
