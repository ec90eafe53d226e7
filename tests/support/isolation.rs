//! Runs a test in a process of its own, under a reaper that kills whatever the test leaves behind.
//!
//! The test binary starts itself twice: once as the reaper, and once to run the test's body. The
//! reaper is a subreaper, so no daemon escapes it. It cleans up when the test ends or when the test
//! runner does, even by Ctrl-C or SIGKILL. For root the body also runs inside `sealed`.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, thread};

use opsctl::model::{Pid, ProcessTree, Signal, UserId};
use opsctl::os::{self, Pinned};

use super::{Lab, wait_until};

const ROLE: &str = "OPSCTL_TEST_ROLE";
const FOLDER: &str = "OPSCTL_TEST_FOLDER";
const SEALED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/sealed");

/// `body` must be a closure written in the test function: that is how the test's name is known.
pub fn isolated<F: FnOnce(&Lab)>(body: F) {
    isolated_with(&[Vec::new()], body);
}

thread_local!(static WANTS_HOST: Cell<bool> = const { Cell::new(false) });

/// Call this first in a test whose agent is unreachable at some point. opsctl then reports every
/// orphan on the host, so a test that cannot be sealed waits until no other test runs.
pub fn alone() {
    WANTS_HOST.set(true);
}

/// For what needs cgroups, other users or a PID namespace.
pub fn isolated_as_root<F: FnOnce(&Lab)>(body: F) {
    if has_root::<F>() {
        isolated(body);
    }
}

/// For a test that runs `body` many times. `direct` runs in the test runner, and says when.
pub fn repeated_as_root<F: FnOnce(&Lab)>(direct: impl FnOnce(&SealedHost), body: F) {
    if is_inner() {
        isolated(body);
    } else if has_root::<F>() {
        direct(&SealedHost { test: test_name::<F>() });
    }
}

pub struct SealedHost {
    pub test: &'static str,
}

impl SealedHost {
    /// Runs the test's body on a new host, with these variables. Returns what it printed.
    pub fn run(&self, variables: &Programs) -> String {
        run_once(self.test, variables, false).1
    }
}

pub(super) fn has_root<F>() -> bool {
    let has = is_inner() || can_seal();
    if !has {
        skip_unless_ci(test_name::<F>(), "it needs root with namespaces and cgroups");
    }
    has
}

/// Says so on the real stderr, which the runner does not capture.
pub fn skip(test: &str, reason: &str) {
    io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

/// For a test that lacks something that CI must provide, such as root or Nomad.
pub fn skip_unless_ci(test: &str, reason: &str) {
    assert!(!is_ci(), "{test} may not be skipped under CI=true: {reason}");
    skip(test, reason);
}

pub(super) fn is_ci() -> bool {
    env::var("CI").is_ok_and(|ci| ci == "true")
}

/// Whether this process is the reaper or the body, and not the test runner.
pub(super) fn is_inner() -> bool {
    env::var_os(ROLE).is_some()
}

pub(super) fn test_name<F>() -> &'static str {
    let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    path.split_once("::").unwrap().1
}

pub(super) fn can_seal() -> bool {
    static CAN: OnceLock<bool> = OnceLock::new();
    *CAN.get_or_init(|| {
        os::current_user() == UserId::ROOT
            && Command::new("bash")
                .args([SEALED, "true"])
                .output()
                .is_ok_and(|o| o.status.success())
    })
}

/// Environment variables that name the programs for one run of a test.
pub type Programs = Vec<(&'static str, PathBuf)>;

/// Runs the test once for each entry of `runs`.
pub(super) fn isolated_with<F: FnOnce(&Lab)>(runs: &[Programs], body: F) {
    let name = test_name::<F>();
    let folder = || PathBuf::from(env::var_os(FOLDER).unwrap());
    match env::var(ROLE).as_deref() {
        Ok("body") => {
            let lab = Lab::new(folder());
            body(&lab);
            File::create(folder().join("passed")).unwrap();
        }
        Ok(role) => run_reaper(name, &folder(), role == "sealed reaper"),
        Err(_) => launch_all(name, runs),
    }
}

/// The command line that runs only this test.
fn command_line(name: &str) -> Vec<String> {
    let program = env::current_exe().unwrap().to_str().unwrap().to_owned();
    [&program, "--exact", name, "--include-ignored", "--nocapture"].map(str::to_owned).into()
}

/// The runs mostly wait, so they run at the same time.
fn launch_all(name: &str, runs: &[Programs]) {
    let exclusive = WANTS_HOST.take() && !can_seal();
    let failed: Vec<_> = thread::scope(|scope| {
        let start = |programs| (programs, scope.spawn(move || launch(name, programs, exclusive)));
        let started: Vec<_> = runs.iter().map(start).collect();
        let finished = started.into_iter().map(|(programs, run)| (programs, run.join().unwrap()));
        finished.filter_map(|(programs, failure)| Some((programs, failure?))).collect()
    });
    // A CI log may keep only its last lines, so the reason comes last, and without a backtrace.
    for (programs, reason) in &failed {
        println!("the test failed with {programs:?}: {reason}");
    }
    if !failed.is_empty() {
        std::panic::resume_unwind(Box::new("the test failed; its output is above"));
    }
}

/// If the test fails, returns the start of its panic message.
fn launch(name: &str, programs: &Programs, exclusive: bool) -> Option<String> {
    let (passed, text) = run_once(name, programs, exclusive);
    println!("{programs:?}{text}");
    for skipped in text.lines().filter_map(|line| line.split_once("SKIPPED ")?.1.split_once(": ")) {
        skip(skipped.0, skipped.1);
    }
    let panic = text.lines().skip_while(|line| !line.contains(" panicked at "));
    let message = panic.take_while(|line| *line != "stack backtrace:").take(16);
    (!passed).then(|| message.collect::<Vec<_>>().join("\n"))
}

/// Returns whether the test passed, and what it printed.
fn run_once(name: &str, programs: &Programs, exclusive: bool) -> (bool, String) {
    // The temporary folder serves as the lock, because every test runner on this host shares it.
    let host = File::open(env::temp_dir()).unwrap();
    if exclusive { host.lock() } else { host.lock_shared() }.unwrap();
    // The name is short because the path of a socket is limited to 108 bytes.
    let folder = tempfile::Builder::new().prefix("ot").tempdir().unwrap();
    let mut output = tempfile::tempfile().unwrap();
    let words = command_line(name);
    let mut reaper = Command::new(&words[0])
        .args(&words[1..])
        .env(ROLE, if can_seal() { "sealed reaper" } else { "reaper" })
        .env(FOLDER, folder.path().canonicalize().unwrap())
        .envs(programs.iter().cloned())
        .stdin(Stdio::piped())
        .stdout(output.try_clone().unwrap())
        .stderr(output.try_clone().unwrap())
        .spawn()
        .unwrap();
    // The reaper sees this pipe close if the runner dies.
    let _pipe = reaper.stdin.take();
    let status = reaper.wait().unwrap();
    let mut text = Vec::new();
    io::Seek::rewind(&mut output).unwrap();
    output.read_to_end(&mut text).unwrap();
    // Any other code could mean that the name matched no test, and nothing ran.
    (status.code() == Some(PASSED), String::from_utf8_lossy(&text).into_owned())
}

const PASSED: i32 = 42;

fn run_reaper(name: &str, folder: &Path, sealed: bool) -> ! {
    rustix::process::setsid().unwrap();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let mut words = command_line(name);
    // A runner that was started in the background ignores SIGINT, and every task would inherit that.
    words.splice(..0, ["env".to_owned(), "--default-signal".to_owned()]);
    let engine = super::engine::wrapper(folder);
    let needs_controllers = !engine.is_empty();
    words.splice(..0, engine);
    if sealed {
        words.splice(..0, ["bash".to_owned(), SEALED.to_owned()]);
    }
    let child = Command::new(&words[0])
        .envs(needs_controllers.then_some(("SEALED_CONTAINERS", "1")))
        .args(&words[1..])
        .env(ROLE, "body")
        .stdin(Stdio::null())
        .spawn()
        .unwrap();
    let child = Pid(child.id());
    thread::spawn(move || {
        let _ = io::stdin().read(&mut [0]);
        // `sealed` itself is spared: it removes its cgroups once they are empty.
        end_descendants(sealed.then_some(child));
        thaw_cgroups_of(child);
    });
    let wait = || rustix::process::wait(rustix::process::WaitOptions::empty()).ok().flatten();
    while wait().is_some_and(|(pid, _)| pid.as_raw_pid().unsigned_abs() != child.0) {}
    wait_until("the test's processes to end", || end_descendants(None) == 0);
    while wait().is_some() {}
    let passed = folder.join("passed").exists();
    if passed || env::var_os("OPSCTL_TEST_KEEP").is_none() {
        let _ = fs::remove_dir_all(folder);
    } else {
        let _ = fs::rename(folder, folder.with_extension("kept"));
        println!("its files are in {}.kept", folder.display());
    }
    std::process::exit(if passed { PASSED } else { 1 })
}

/// SIGKILL does not end a process that cgroups v1 has frozen, so `sealed` would wait for ever.
fn thaw_cgroups_of(sealed: Pid) {
    let below = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let prefix = format!("opsctl-test-{sealed}-");
    let mut cgroups: Vec<_> = below("/sys/fs/cgroup/freezer".as_ref()).collect();
    cgroups.retain(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    while let Some(cgroup) = cgroups.pop() {
        let _ = fs::write(cgroup.path().join("freezer.state"), "THAWED");
        cgroups.extend(below(&cgroup.path()));
    }
}

fn end_descendants(spare: Option<Pid>) -> usize {
    let table = os::process_table().unwrap();
    let tree = ProcessTree::new(&table);
    let below: Vec<_> =
        tree.descendants(Pid(std::process::id())).map(|(process, _)| process).collect();
    // `unshare` is spared as well: it ends only after its namespace is empty.
    let spared = |pid, parent| spare.is_some_and(|spare| pid == spare || parent == spare);
    let victims = below.iter().filter(|p| p.is_alive() && !spared(p.pid(), p.parent));
    let pinned = victims.filter_map(|process| Pinned::open(&process.identity).unwrap());
    pinned.filter(|victim| victim.signal(Signal::Kill).is_ok()).count()
}
