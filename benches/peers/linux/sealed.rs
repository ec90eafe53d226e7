//! Runs one trial on a throwaway host: this program again, in the namespaces that the tests use.
//!
//! The kernel ends every process of a trial when the trial ends, and a trial ends when its standard
//! input closes. So however the benchmark is ended, no process is left.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio, exit};
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use super::rows::{Figures, Method, Peer, ROWS, Row};
use super::sandbox::Sandbox;
use super::supervisors;

const SEALED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/sealed");
const WITH_ENGINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/with-engine");
const PACKAGES: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/docker-packages");
const VARIABLE: &str = "OPSCTL_BENCH_TRIAL";
const RESULT: &str = "figures.json";
const INTERRUPTED: i32 = 130;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Side {
    Ours,
    Peer,
}

#[derive(Serialize, Deserialize)]
pub struct Trial {
    row: String,
    peer: Peer,
    size: usize,
    side: Side,
    program: PathBuf,
    folder: PathBuf,
}

impl Trial {
    /// `None`: the trial has failed, and has printed the reason.
    pub fn run(row: &Row, size: usize, side: Side, program: &Path) -> Option<Figures> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _context = runtime.enter();
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let mut signals = kinds.map(|kind| signal(kind).unwrap());
        // Not /tmp, which may be memory, where a sync costs nothing.
        let folder = tempfile::Builder::new().prefix("opsctl-").tempdir_in("/var/tmp").unwrap();
        let mut command = Command::new("bash");
        command.arg(SEALED);
        if row.peer == Peer::DockerAndNomad {
            let unpacked =
                Command::new("bash").args([WITH_ENGINE, "unpack", "docker", PACKAGES]).status();
            unpacked.unwrap().success().then_some(())?;
            command
                .args(["bash", WITH_ENGINE, "run", "docker", PACKAGES])
                .arg(folder.path().join("engine"));
            command.env("SEALED_CONTAINERS", "1");
        }
        let (row, peer, program) = (row.name.to_owned(), row.peer, program.to_owned());
        let trial = Self { row, peer, size, side, program, folder: folder.path().to_owned() };
        let mut child = command
            .arg(env::current_exe().unwrap())
            .env(VARIABLE, serde_json::to_string(&trial).unwrap())
            .stdin(Stdio::piped())
            // Out of the reach of Ctrl-C, so that the script lives to remove its cgroups.
            .process_group(0)
            .spawn()
            .unwrap();
        let lifeline = child.stdin.take();
        let mut ended = runtime.spawn_blocking(move || child.wait());
        let is_interrupted = runtime.block_on(async {
            let any = futures_util::future::select_all(
                signals.iter_mut().map(|signal| Box::pin(signal.recv())),
            );
            tokio::select! {
                _ = &mut ended => return false,
                _ = any => drop(lifeline),
            }
            let _ = ended.await;
            true
        });
        let figures = fs::read(folder.path().join(RESULT)).ok();
        drop(folder);
        if is_interrupted {
            exit(INTERRUPTED);
        }
        serde_json::from_slice(&figures?).ok()
    }

    pub fn of_this_process() -> Option<Self> {
        Some(serde_json::from_str(&env::var(VARIABLE).ok()?).unwrap())
    }

    pub fn perform(self) -> ! {
        thread::spawn(|| {
            let _ = io::stdin().read(&mut [0]);
            exit(INTERRUPTED);
        });
        let row = ROWS.iter().find(|row| (row.name, row.peer) == (&self.row, self.peer)).unwrap();
        let sandbox = Sandbox::new(self.folder, self.program, self.size);
        let figures = match (&row.method, self.side) {
            (Method::Together(measure), _) => measure(&sandbox),
            (Method::Apart { ours, .. }, Side::Ours) => {
                Figures { ours: Some(ours(&sandbox, &supervisors::Opsctl)), peer: None }
            }
            (Method::AsDriver(ours), Side::Ours) => {
                Figures { ours: Some(ours(&sandbox, &supervisors::NomadWithDriver)), peer: None }
            }
            (Method::Apart { peer, .. } | Method::AsDriver(peer), Side::Peer) => {
                Figures { ours: None, peer: Some(peer(&sandbox, supervisors::of(row.peer))) }
            }
        };
        sandbox.write(RESULT, &serde_json::to_string(&figures).unwrap());
        exit(0)
    }
}
