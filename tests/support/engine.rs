//! A private container engine, on a sealed host. No test can reach any other.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use opsctl::model::{Identity, Pid};

use super::conda;
use super::isolation::{Programs, has_root};
use super::nomad_programs::{nomad_variables, with_runs};
use super::{Finished, Lab, NomadOptions, identity_of};

const ENGINE: &str = "OPSCTL_TEST_ENGINE";
const PLUGINS: &str = "OPSCTL_TEST_PLUGINS";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/with-engine");

/// As `with_nomad_as_root`, on a host that has `docker` or `podman`.
pub fn with_engine<F: FnOnce(&Lab)>(name: &str, body: F) {
    if has_root::<F>() {
        with_runs(|| engine_variables(name), body);
    }
}

/// As `nomad_variables`, with those that give each run this engine.
pub fn engine_variables(name: &str) -> Result<Vec<Programs>, String> {
    let mut unpack = Command::new("bash");
    let unpacked = Finished::of(unpack.args([SCRIPT, "unpack", name]).arg(packages(name)));
    if unpacked.code != Some(0) {
        return Err(format!("Debian's packages of {name} cannot be had: {}", unpacked.stderr));
    }
    let mut more = vec![(ENGINE, name.into())];
    if name == "podman" {
        more.push((PLUGINS, conda::install("nomad-driver-podman", "0.5.2")?));
    }
    Ok(nomad_variables()?.into_iter().map(|run| [run, more.clone()].concat()).collect())
}

fn packages(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-packages"))
}

pub(super) fn under_test() -> Option<String> {
    env::var(ENGINE).ok()
}

/// The words that start this run's engine, if it has one, and then the command that follows them.
pub(super) fn wrapper(folder: &Path) -> Vec<String> {
    let words = |name: String| {
        let [packages, scratch] =
            [packages(&name), folder.join("engine")].map(|it| it.display().to_string());
        vec!["bash".to_owned(), SCRIPT.to_owned(), "run".to_owned(), name, packages, scratch]
    };
    under_test().map(words).unwrap_or_default()
}

#[derive(Clone)]
pub struct Engine {
    lab: Lab,
    pub name: String,
}

impl Engine {
    /// `None` unless the test runs under `with_engine`.
    pub fn of(lab: &Lab) -> Option<Self> {
        Some(Self { lab: lab.clone(), name: under_test()? })
    }

    /// A client's settings for it. `collector` goes into Docker's `dangling_containers` block.
    pub fn nomad_options(&self, collector: &str) -> NomadOptions {
        let name = &self.name;
        let plugin = match env::var(PLUGINS) {
            Ok(folder) => format!("plugin_dir = \"{folder}\"\nplugin \"nomad-driver-podman\" {{}}"),
            // Nothing can be pulled, so no image may be deleted.
            Err(_) => format!(
                "plugin \"docker\" {{\n config {{\n infra_image = \"pause:lab\"\n volumes {{ enabled = true }}\n \
                 gc {{\n image = false\n dangling_containers {{\n {collector}\n}}\n}}\n}}\n}}"
            ),
        };
        let client = format!(
            "client {{\n cni_path = \"/usr/lib/cni\"\n \
             options = {{ \"driver.allowlist\" = \"raw_exec,{name}\" }}\n}}\n{plugin}\n"
        );
        NomadOptions { client: client.leak(), ..NomadOptions::default() }
    }

    /// Runs the engine's own command, and gives what it prints.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        Finished::of(self.lab.command(&self.name).args(arguments)).exits(0).stdout.trim().to_owned()
    }

    pub fn process(&self) -> Identity {
        let pid = std::fs::read_to_string(format!("/run/{}.pid", self.name)).unwrap();
        identity_of(Pid(pid.trim().parse().unwrap()))
    }

    /// Starts it again after it has ended.
    pub fn start(&self, flags: &[&str]) {
        Finished::of(self.lab.command("bash").args([SCRIPT, "start", &self.name]).args(flags))
            .exits(0);
    }
}
