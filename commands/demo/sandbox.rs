//! The process that owns a demo's agent and folder, and outlives the demo to clean up.
//!
//! Its standard input is a pipe from the demo, which closes however the demo ends, SIGKILL
//! included. The terminal's signals do not reach it, and it kills only its own [`Descendants`].

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use opsctl::executor::terminator::Terminator;
use opsctl::model::termination::Termination;
use opsctl::model::{Identity, Pid};
use opsctl::os::{self, Descendants, Pinned, Shutdown};

use crate::commands::context::block_on;
use crate::commands::{CommandResult, Exit};

const DATA: &str = "data";
const AGENT_LOG: &str = "agent.log";
/// The demo must fit whatever the host has. Its tasks use a small part of what they declare.
const MEMORY_MB: &str = "4096";
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The demo's handle on its sandbox process. Dropping it waits for the clean-up.
pub(super) struct Sandbox {
    child: Child,
    folder: PathBuf,
}

impl Sandbox {
    pub(super) fn start() -> io::Result<Self> {
        let is_for_another_agent = |name: &str| {
            name.starts_with("NOMAD_") || name.starts_with("OPSCTL_") || name == "NOTIFY_SOCKET"
        };
        let variables =
            env::vars_os().filter(|(name, _)| !is_for_another_agent(&name.to_string_lossy()));
        let mut child = Descendants::detach(&mut Command::new(env::current_exe()?))?
            .arg("demo-sandbox")
            .env_clear()
            .envs(variables)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut sandbox = Self { child, folder: PathBuf::new() };
        let mut line = String::new();
        BufReader::new(output).read_line(&mut line)?;
        sandbox.folder =
            serde_json::from_str::<Result<_, String>>(&line)?.map_err(io::Error::other)?;
        Ok(sandbox)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.folder.join(DATA).join("agent.sock")
    }

    pub(super) fn identity(&self) -> io::Result<Identity> {
        Ok(Pinned::open_pid(Pid(self.child.id()))?.ok_or(io::ErrorKind::NotFound)?.identity())
    }

    /// Why the agent has given up, if it has.
    pub(super) fn agent_error(&self) -> Option<String> {
        let log = fs::read_to_string(self.folder.join(AGENT_LOG)).ok()?;
        log.lines().find_map(|line| line.strip_prefix("error: ")).map(str::to_owned)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // This closes the sandbox's input first.
        let _ = self.child.wait();
    }
}

pub(crate) fn run() -> CommandResult {
    let descendants = Descendants::gather();
    block_on(async {
        if let Err(error) = async { serve(&descendants?).await }.await {
            let _ = answer(Err(error.to_string()));
        }
        Ok(Exit::Ok)
    })
}

async fn serve(descendants: &Descendants) -> io::Result<()> {
    let mut shutdown = Shutdown::listen()?;
    let (sender, mut demo_ended) = tokio::sync::oneshot::channel();
    thread::Builder::new()
        .spawn(move || sender.send(io::copy(&mut io::stdin(), &mut io::sink())))?;
    let folder = tempfile::Builder::new().prefix("opsctl-demo-").tempdir()?;
    let path = os::real_path(folder.path())?;
    let log = File::create(path.join(AGENT_LOG))?;
    let mut agent = Command::new(os::alias_program(&path, "opsctl")?);
    // Without cgroups there is nothing to leave behind outside the folder.
    agent.args(["agent", "--node-name", "demo", "--no-cgroups", "--memory", MEMORY_MB]);
    agent.arg("--data-dir").arg(path.join(DATA));
    agent.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?;

    let mut is_wanted = answer(Ok(&path)).is_ok();
    while is_wanted {
        tokio::select! {
            _ = &mut demo_ended => is_wanted = false,
            () = shutdown.requested() => is_wanted = false,
            () = tokio::time::sleep(Duration::from_millis(100)) => {}
        }
        descendants.collect();
    }
    // Everything is frozen first, so the agent restarts nothing.
    let mut terminator = Terminator::new(Termination::forced(), None);
    while descendants.collect() {
        let pause = terminator.advance(descendants.members(), || {});
        thread::sleep(pause.unwrap_or(Duration::from_millis(10)));
    }
    drop(agent);
    // Windows keeps a folder for as long as a console's host or a virus scanner is in it.
    let start = Instant::now();
    while fs::remove_dir_all(&path).is_err() && path.exists() && start.elapsed() < REMOVAL_TIMEOUT {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

fn answer(folder: Result<&Path, String>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(&folder)?)
}
