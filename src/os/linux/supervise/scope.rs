//! The systemd scope that is delegated to a root agent for its runs.
//!
//! Only systemd may write to the cgroup tree outside a delegated unit. The agent's own unit cannot
//! be that unit: systemd 252 starts a service in the unit's top cgroup, which the kernel refuses
//! while the memory controller is enabled below it. So each restart would fail with `219/CGROUP`.
//!
//! systemd removes a scope as soon as it has no process. So the agent keeps a holder in it, a `cat`
//! that ends when the agent does. Without the agent, the tasks keep the scope alive.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use std::{env, fs, thread};

use super::{Cgroup, close_inherited_on_exec, is_shortage};
use crate::model::Pid;
use crate::model::run_cgroup::{HOLDER, RunCgroup, SLICE};

const ROOT: &str = "/sys/fs/cgroup";
/// As long as systemd's own clients wait for it.
const ANSWER_WITHIN: Duration = Duration::from_secs(25);
/// A scope that has just lost its last process keeps its name until systemd has noticed.
const RETRY_AFTER: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

/// Whether `top` is the root of a pure cgroup v2 tree that systemd manages. In a container that only
/// shares `/run` with its host, systemd's own cgroup is out of sight.
pub(super) fn is_systemds(top: &Cgroup) -> bool {
    top.path() == Path::new(ROOT)
        && top.child("init.scope").path().exists()
        && Path::new("/run/systemd/system").exists()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Scope {
    unit: String,
}

impl Scope {
    /// The scope that a run's cgroup lies in, if there is one.
    pub(super) fn of(run: &Path) -> Option<Self> {
        let run = RunCgroup::along(run.to_str()?).find(|it| it.top == ROOT)?;
        Some(Self { unit: run.scope?.to_owned() })
    }

    fn slice() -> Cgroup {
        Cgroup::at(ROOT).child(SLICE)
    }

    fn cgroup(&self) -> Cgroup {
        Self::slice().child(&self.unit)
    }

    fn leaf(&self) -> Cgroup {
        self.cgroup().child(HOLDER)
    }

    /// Passes the memory controller on to the parent of the runs. systemd has already enabled it
    /// in the slice, unless the scope's cgroup was made without systemd.
    pub(super) fn enable_memory(&self) {
        for cgroup in [Self::slice(), self.cgroup()] {
            if !cgroup.can_limit_memory() {
                cgroup.enable_memory();
            }
        }
    }

    /// Puts a new holder in the scope, and has systemd start the scope if it has no process.
    fn enter(&self) -> io::Result<Holder> {
        let mut pauses = RETRY_AFTER.iter();
        loop {
            let entered = match self.cgroup().is_populated()? {
                true => self.join(),
                false => Holder::start(self, self.systemd_run()),
            };
            match (entered, pauses.next()) {
                (Err(error), _) if is_shortage(&error) => return Err(error),
                (Err(error), Some(pause)) if error.kind() != io::ErrorKind::TimedOut => {
                    thread::sleep(*pause);
                }
                (entered, _) => return entered,
            }
        }
    }

    fn join(&self) -> io::Result<Holder> {
        Holder::start(self, Command::new("cat"))
    }

    fn systemd_run(&self) -> Command {
        let mut command = Command::new("systemd-run");
        command.args(["--scope", "--quiet", "--collect", "--no-ask-password"]);
        command.args(["--unit", &self.unit, "--slice", SLICE, "--description", "opsctl tasks"]);
        command.arg("--property=Delegate=memory");
        // Otherwise all tasks together would get the default limit of one unit.
        command.arg("--property=TasksMax=infinity");
        // A scope has no main process, so stopping it kills nothing. systemd stops it at shutdown,
        // while the agent may be draining. Versions 252 to 252.4 also stop it at any OOM kill.
        command.arg("--property=KillMode=process");
        command.args(["--", "cat"]);
        command
    }
}

/// A process that keeps a scope alive until it is dropped or the agent dies.
struct Holder {
    scope: Scope,
    process: Child,
    /// The holder's input. The kernel closes it when the agent dies, which ends the holder.
    channel: UnixStream,
}

impl Holder {
    /// `command` must end up as `cat`, whose echo shows that `systemd-run` has done its work.
    fn start(scope: &Scope, mut command: Command) -> io::Result<Self> {
        let program = command.get_program().display().to_string();
        let explain = |error: io::Error| match is_shortage(&error) {
            true => error,
            false => io::Error::new(error.kind(), format!("{program}: {error}")),
        };
        close_inherited_on_exec()?;
        let (mut channel, theirs) = UnixStream::pair()?;
        channel.set_read_timeout(Some(ANSWER_WITHIN))?;
        writeln!(channel, "{ECHO}")?;
        let theirs = OwnedFd::from(theirs);
        command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(theirs);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        let process = command.current_dir("/").process_group(0).spawn().map_err(explain)?;
        // The command has copies of the holder's end, which would hide the holder's exit.
        drop(command);
        let holder = Self { scope: scope.clone(), process, channel };
        wait_for_echo(&holder.channel).map_err(explain)?;
        // A cgroup that passes a controller on can hold no process itself.
        let leaf = scope.leaf();
        match fs::create_dir(leaf.path()) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => leaf.add(Pid(holder.process.id()))?,
        }
        Ok(holder)
    }

    fn holds(&mut self, scope: &Scope) -> bool {
        self.scope == *scope && matches!(self.process.try_wait(), Ok(None))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

const ECHO: &str = "holding";

/// The error has whatever was said in place of the echo.
fn wait_for_echo(output: impl Read) -> io::Result<()> {
    let mut said = Vec::new();
    for line in BufReader::new(output.take(4096)).lines() {
        match line {
            Ok(line) if line == ECHO => return Ok(()),
            Ok(line) => said.push(line),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let why = format!("there was no answer within {ANSWER_WITHIN:?}");
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
            // A process that exits with unread input resets the connection.
            Err(_) => break,
        }
    }
    Err(io::Error::other(if said.is_empty() { "it has exited".into() } else { said.join("; ") }))
}

/// All runs of this process share one, so the holder ends with the last of them.
#[derive(Default)]
pub(super) struct Lease(Mutex<Option<Holder>>);

impl Lease {
    pub(super) fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Lease>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let lease = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&lease);
        lease
    }

    /// Makes sure that the scope exists and has a holder. It may wait for systemd.
    ///
    /// Tasks must start even if systemd refuses, as it does during a shutdown. So after an error the
    /// cgroup is made without systemd, and later calls succeed at once.
    pub(super) fn keep(&self, scope: &Scope) -> io::Result<()> {
        let mut holder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if holder.as_mut().is_some_and(|it| it.holds(scope)) {
            return Ok(());
        }
        let (entered, result) = match scope.enter() {
            Ok(entered) => (Ok(entered), Ok(())),
            // The task could not start now either.
            Err(error) if is_shortage(&error) => return Err(error),
            Err(error) => {
                (fs::create_dir_all(scope.cgroup().path()).and_then(|()| scope.join()), Err(error))
            }
        };
        *holder = entered.ok();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_in_a_scope_at_the_root_needs_one() {
        let unit = |path: &str| Scope::of(Path::new(path)).map(|it| it.unit);
        let scoped = "opsctl.slice/opsctl-1a.scope/runs/a.t.r.run";
        assert_eq!(unit(&format!("{ROOT}/{scoped}")).as_deref(), Some("opsctl-1a.scope"));
        assert_eq!(unit(&format!("{ROOT}/machine.slice/{scoped}")), None);
        assert_eq!(unit(&format!("{ROOT}/opsctl-1a/a.t.r.run")), None);
    }

    #[test]
    fn a_warning_before_the_echo_is_no_failure() {
        assert!(wait_for_echo(format!("a warning\n{ECHO}\n").as_bytes()).is_ok());
    }

    #[test]
    fn a_refusal_is_reported_in_the_programs_words() {
        let mut refusing = Command::new("sh");
        refusing.args(["-c", "echo Unit already exists. >&2"]);
        let refused = Holder::start(&Scope { unit: "opsctl-1a.scope".into() }, refusing);
        assert_eq!(refused.err().unwrap().to_string(), "sh: Unit already exists.");
    }
}
