//! One test's folder, and the commands that it runs there.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use opsctl::model::{Identity, Pid, Signal, UserId};
use opsctl::os::{self, Pinned};

use super::Finished;

const NOBODY: u32 = 65534;

#[derive(Clone)]
pub struct Lab {
    dir: PathBuf,
    program: PathBuf,
    /// Whom commands run as, if not the current user.
    user: Option<u32>,
    variables: Vec<(String, String)>,
}

impl Lab {
    pub fn new(dir: PathBuf) -> Self {
        // Tasks of other users must reach their folders.
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        Self {
            dir,
            program: env!("CARGO_BIN_EXE_opsctl").into(),
            user: None,
            variables: Vec::new(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Whether commands run as root.
    pub fn is_root(&self) -> bool {
        self.user.is_none() && os::current_user() == UserId::ROOT
    }

    /// A lab whose commands run as an ordinary user, in a folder of that user's.
    pub fn unprivileged(&self) -> Self {
        if !self.is_root() {
            return self.clone();
        }
        let dir = self.dir.join("u");
        let program = self.dir.join("opsctl");
        if !program.exists() {
            fs::create_dir(&dir).unwrap();
            chown(&dir, Some(NOBODY), Some(NOBODY)).unwrap();
            // The build folder may be out of that user's reach.
            let linked = fs::hard_link(&self.program, &program);
            linked.or_else(|_| fs::copy(&self.program, &program).map(drop)).unwrap();
        }
        Self { dir, program, user: Some(NOBODY), ..self.clone() }
    }

    /// A lab that runs another build of opsctl.
    pub fn with_program(&self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self.clone() }
    }

    /// A lab whose commands have this variable too, such as `OPSCTL_ADDR`.
    pub fn with(&self, name: &str, value: impl ToString) -> Self {
        let mut lab = self.clone();
        lab.variables.push((name.to_owned(), value.to_string()));
        lab
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().rfind(|(its, _)| its == name).map(|(_, value)| value.as_str())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Empty if the file is not there yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    /// Starts from a clean environment, so that nothing points at a real agent.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.dir).stdin(Stdio::null());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8");
        command.env("HOME", &self.dir).env("TMPDIR", &self.dir);
        command.env("OPSCTL_AUDIT_LOG", self.dir.join("audit.jsonl"));
        command.env("OPSCTL_HISTORY_DIR", self.dir.join("history"));
        // Both Nomad and opsctl would otherwise dial the engine of a host that is not sealed.
        if super::engine::under_test().is_none() {
            let nowhere = format!("unix://{}/no-engine.sock", self.dir.display());
            command.env("DOCKER_HOST", &nowhere).env("OPSCTL_ENGINE", &nowhere);
        }
        command.env("OPSCTL_REQUEST_TIMEOUT", "60s").envs(self.variables.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        command
    }

    pub fn opsctl_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&self.program);
        command.args(arguments);
        command
    }

    /// Runs opsctl to its end.
    pub fn opsctl(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.opsctl_command(arguments))
    }

    /// Starts `command` with its output appended to the file `log`. It is killed when the test ends.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Identity {
        let log = fs::File::options().create(true).append(true).open(self.dir.join(log)).unwrap();
        let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let identity = identity_of(Pid(child.id()));
        std::thread::spawn(move || child.wait());
        identity
    }
}

#[track_caller]
pub fn identity_of(pid: Pid) -> Identity {
    Pinned::open_pid(pid).unwrap().expect("the process is gone").identity()
}

pub fn is_alive(process: &Identity) -> bool {
    Pinned::open(process).unwrap().is_some_and(|pinned| !pinned.has_exited().unwrap())
}

#[track_caller]
pub fn signal(process: &Identity, signal: Signal) {
    Pinned::open(process).unwrap().expect("the process is gone").signal(signal).unwrap();
}

/// A loopback port that no other test takes while this one runs. It lies below the ranges that the
/// kernel and Nomad hand out.
pub fn free_port() -> u16 {
    let claim = |port: &u16| {
        let name = SocketAddr::from_abstract_name(format!("opsctl-test-port-{port}")).unwrap();
        let claimed = UnixDatagram::bind_addr(&name).map(std::mem::forget);
        claimed.is_ok() && TcpListener::bind(("127.0.0.1", *port)).is_ok()
    };
    (14_000..20_000).find(claim).expect("no free port")
}
