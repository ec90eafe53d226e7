//! A real PostgreSQL server as a task. Its control file says whether it was shut down in good order.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use super::{Finished, Lab, Task, conda, skip, wait_until};

/// PostgreSQL refuses to run as root.
const AS_NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

/// One database cluster, which listens only on a socket in its own folder.
pub struct Postgres {
    lab: Lab,
    name: String,
    programs: PathBuf,
    data: PathBuf,
}

impl Postgres {
    /// Call this first in a test, before it is isolated: installing needs the network.
    pub fn is_available() -> bool {
        let Err(reason) = programs() else { return true };
        assert!(env::var("CI").as_deref() != Ok("true"), "{reason}");
        skip(thread::current().name().unwrap_or("a test"), &reason);
        false
    }

    /// Creates a cluster. `name` is also the name of its job.
    pub fn create(lab: &Lab, name: &str) -> Self {
        let (owner, programs) = (lab.unprivileged(), programs().unwrap());
        let data = owner.dir().join(format!("{name}.pg"));
        Finished::of(owner.command(programs.join("initdb")).arg("--no-sync").arg(&data)).exits(0);
        Self { lab: lab.clone(), name: name.to_owned(), programs, data }
    }

    /// The shell command that runs the server in the foreground.
    pub fn command(&self) -> String {
        let user = if self.lab.is_root() { AS_NOBODY } else { "" };
        let (program, data) = (self.programs.join("postgres"), self.data.display());
        let settings = "-c listen_addresses= -c shared_buffers=1MB -c fsync=off";
        format!("{user} {} -D {data} -k {data} {settings}", program.display())
    }

    /// A task whose main process is a bash script that starts the server without `exec`.
    pub fn task(&self) -> Task {
        self.task_with("SERVER\necho the server has stopped")
    }

    /// A task whose main process is this bash script, in which `SERVER` is [`Self::command`].
    ///
    /// Only the first run starts the server, so that a replacement leaves the control file alone.
    pub fn task_with(&self, script: &str) -> Task {
        let script = script.replace("SERVER", &self.command());
        let wrapper = self.lab.write(&format!("{}.bash", self.name), script);
        let first_run_only = r#"echo $$ >>"$1"; mkdir "$1.once" || exec sleep 100000"#;
        let script = format!("{first_run_only}\nexec bash {}", wrapper.display());
        Task::of(&self.lab, &self.name, &script).in_task("kill_timeout = \"20s\"")
    }

    pub fn wait_until_ready(&self) {
        wait_until("postgres to be ready", || {
            fs::read_to_string(self.data.join("postmaster.pid"))
                .is_ok_and(|it| it.contains("ready"))
        });
    }

    /// What `pg_controldata` says: `shut down` after an orderly stop, and `in production` while the
    /// server runs or after it was killed.
    pub fn state(&self) -> String {
        let mut command = self.lab.command(self.programs.join("pg_controldata"));
        let report = Finished::of(command.arg(&self.data)).exits(0).stdout;
        let state = report.lines().find_map(|line| line.strip_prefix("Database cluster state:"));
        state.unwrap().trim().to_owned()
    }
}

/// The folder that holds `postgres`, `initdb` and `pg_controldata`.
fn programs() -> Result<PathBuf, String> {
    let path = env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut folders = env::split_paths(&path).chain(debian.map(|it| it.path().join("bin")));
    let is_usable = |folder: &PathBuf| {
        let is_open = |it: &Path| it.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
        ["postgres", "initdb", "pg_controldata"].iter().all(|name| folder.join(name).is_file())
            && folder.ancestors().all(is_open)
    };
    folders.find(is_usable).map_or_else(install, Ok)
}

/// Installs into the temporary folder, because `nobody` may be unable to reach the build folder.
fn install() -> Result<PathBuf, String> {
    let user = opsctl::os::current_user().0;
    let cache = env::temp_dir().join(format!("opsctl-test-postgres-{user}"));
    fs::create_dir_all(&cache).unwrap();
    if fs::symlink_metadata(&cache).unwrap().uid() != user {
        return Err(format!("{} belongs to another user", cache.display()));
    }
    conda::install_at(&cache.join("prefix"), &["--always-copy", "postgresql"])
}
