//! Runs a test in a process of its own, under a keeper that ends whatever it leaves.
//!
//! The test binary starts itself twice. The keeper is a subreaper, so no daemon escapes it, and it
//! cleans up when the test ends or when the runner does, even by Ctrl-C or SIGKILL. For root the
//! test also runs inside `sealed`.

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
    isolated_with(&[], body);
}

thread_local!(static WANTS_HOST: Cell<bool> = const { Cell::new(false) });

/// Call this first in a test whose agent cannot be asked. opsctl then reports every orphan on the
/// host, so where the test cannot be sealed it waits until no other one runs.
pub fn alone() {
    WANTS_HOST.set(true);
}

/// For what needs cgroups, other users or a PID namespace.
pub fn isolated_as_root<F: FnOnce(&Lab)>(body: F) {
    if has_root::<F>() {
        isolated(body);
    }
}

pub(super) fn has_root<F>() -> bool {
    let has = is_inner() || can_seal();
    if !has {
        skip(test_name::<F>(), "it needs root with namespaces and cgroups");
    }
    has
}

/// Says so on the real stderr, which the runner does not capture.
pub fn skip(test: &str, reason: &str) {
    io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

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

pub(super) fn isolated_with<F: FnOnce(&Lab)>(variables: &[(&str, &Path)], body: F) {
    let name = test_name::<F>();
    let folder = || PathBuf::from(env::var_os(FOLDER).unwrap());
    match env::var(ROLE).as_deref() {
        Ok("body") => {
            let lab = Lab::new(folder());
            body(&lab);
            File::create(folder().join("passed")).unwrap();
        }
        Ok(role) => keep(name, &folder(), role == "keeper of a sealed test"),
        Err(_) => launch(name, variables),
    }
}

fn again(name: &str) -> Vec<String> {
    let program = env::current_exe().unwrap().to_str().unwrap().to_owned();
    [&program, "--exact", name, "--include-ignored", "--nocapture"].map(str::to_owned).into()
}

fn launch(name: &str, variables: &[(&str, &Path)]) {
    // The one thing that all copies of the tests share.
    let host = File::open(env::temp_dir()).unwrap();
    if WANTS_HOST.take() && !can_seal() { host.lock() } else { host.lock_shared() }.unwrap();
    // Short, because socket paths are.
    let folder = tempfile::Builder::new().prefix("ot").tempdir().unwrap();
    let mut output = tempfile::tempfile().unwrap();
    let words = again(name);
    let mut keeper = Command::new(&words[0])
        .args(&words[1..])
        .env(ROLE, if can_seal() { "keeper of a sealed test" } else { "keeper" })
        .env(FOLDER, folder.path().canonicalize().unwrap())
        .envs(variables.iter().copied())
        .stdin(Stdio::piped())
        .stdout(output.try_clone().unwrap())
        .stderr(output.try_clone().unwrap())
        .spawn()
        .unwrap();
    let _lifeline = keeper.stdin.take();
    let status = keeper.wait().unwrap();
    let mut text = Vec::new();
    io::Seek::rewind(&mut output).unwrap();
    output.read_to_end(&mut text).unwrap();
    let text = String::from_utf8_lossy(&text);
    println!("{text}");
    for skipped in text.lines().filter_map(|line| line.split_once("SKIPPED ")?.1.split_once(": ")) {
        skip(skipped.0, skipped.1);
    }
    // Any other code could mean that the name matched no test, and nothing ran.
    assert_eq!(status.code(), Some(PASSED), "the test failed; its output is above");
}

const PASSED: i32 = 42;

fn keep(name: &str, folder: &Path, sealed: bool) -> ! {
    rustix::process::setsid().unwrap();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
    let mut words = again(name);
    // A runner that was started in the background ignores SIGINT, and every task would inherit that.
    words.splice(..0, ["env".to_owned(), "--default-signal".to_owned()]);
    if sealed {
        words.splice(..0, ["bash".to_owned(), SEALED.to_owned()]);
    }
    let child = Command::new(&words[0])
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
