//! `explain --file` on files that name a process, and on files that must not be read.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::{Finished, Lab, isolated};

/// The PID that the file names, its status, and the processes that are explained.
fn explained(lab: &Lab, file: &str) -> Value {
    let document = lab.opsctl(&["explain", "--json", "--file", file]).json();
    let pids: Value =
        document["processes"].as_array().unwrap().iter().map(|it| it["pid"].clone()).collect();
    json!([document["pid_file"]["pid"], document["pid_file"]["status"], pids])
}

fn without_agent(lab: &Lab) -> Lab {
    lab.with("OPSCTL_ADDR", format!("unix://{}/none.sock", lab.dir().display()))
}

#[test]
fn a_pid_file_is_stale_if_its_process_has_ended_or_is_younger_than_the_file() {
    isolated(|lab| {
        let lab = &without_agent(lab);
        let mut child = lab.command("sleep").arg("600").spawn().unwrap();
        let pid = child.id();
        for text in [format!("{pid}"), format!(" {pid} \r\n"), format!("{pid}\n/data\n5432\n")] {
            lab.write("app.pid", text);
            assert_eq!(explained(lab, "app.pid"), json!([pid, "current", [pid]]));
        }

        let file = File::options().write(true).open(lab.dir().join("app.pid")).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(1)).unwrap();
        assert_eq!(explained(lab, "app.pid"), json!([pid, "reused", [pid]]));
        lab.opsctl(&["explain", "--file", "app.pid"]).says("the PID has been reused").says("sleep");

        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!(explained(lab, "app.pid"), json!([pid, "ended", []]));
        lab.opsctl(&["explain", "--file", "app.pid"]).says("is a stale PID file");
    });
}

#[test]
fn only_a_small_plain_file_is_read() {
    isolated(|lab| {
        let lab = &without_agent(lab);
        Finished::of(lab.command("mkfifo").arg("fifo.pid")).exits(0);
        lab.write("large.pid", "1\n".repeat(100_000));
        for file in ["fifo.pid", "large.pid", "/dev/zero", "."] {
            assert_eq!(explained(lab, file), json!([null, null, []]), "{file}");
        }
    });
}

#[test]
fn a_missing_file_is_wrong_usage_unless_it_is_still_locked() {
    isolated(|lab| {
        let lab = &without_agent(lab);
        let path = lab.write("app.lock", "");
        std::os::unix::fs::symlink(lab.dir(), lab.dir().join("link")).unwrap();
        lab.opsctl(&["explain", "--file", "app.lock/x"]).exits(64).says("does not exist");

        let file = File::open(&path).unwrap();
        file.lock().unwrap();
        fs::remove_file(&path).unwrap();
        lab.opsctl(&["explain", "--file", "link/app.lock"]).says("holds the lock");
        file.unlock().unwrap();
        lab.opsctl(&["explain", "--file", "app.lock"]).exits(64).says("app.lock does not exist");
    });
}
