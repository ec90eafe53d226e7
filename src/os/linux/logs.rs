//! The logs that tell why a process has died: the kernel's, and an agent's own output.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;

use super::file::open_without_waiting;
use super::supervise::uptime;
use crate::model::{OomKill, Pid, Process};
use crate::os::{namespaces, read_end, run_with_limit};

/// The kernel gives the first PID namespace this inode on every host.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Those that the kernel's log still holds.
pub(crate) fn oom_kills() -> io::Result<Vec<OomKill>> {
    let has_same_pids = namespaces(Pid(std::process::id()))?.pid == FIRST_PID_NAMESPACE;
    let boot = Timestamp::now().checked_sub(uptime()).map_err(io::Error::other)?;
    let (mut log, mut kills) = (open_without_waiting("/dev/kmsg".as_ref())?, Vec::new());
    // Each read gives one whole record.
    let mut record = [0; 8192];
    loop {
        match log.read(&mut record) {
            Ok(0) => return Ok(kills),
            Ok(size) => kills.extend(parse_kill(
                &String::from_utf8_lossy(&record[..size]),
                boot,
                has_same_pids,
            )),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(kills),
            // Records have been overwritten since the last read.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            Err(error) => return Err(error),
        }
    }
}

fn parse_kill(record: &str, boot: Timestamp, has_same_pids: bool) -> Option<OomKill> {
    let (header, message) = record.split_once(";oom-kill:")?;
    let mut header = header.split(',').map(str::parse::<u64>);
    let (priority, micros) = (header.next()?.ok()?, header.nth(1)?.ok()?);
    let (cgroup, rest) = message.split_once("task_memcg=")?.1.split_once(",task=")?;
    let (name, rest) = rest.rsplit_once(",pid=")?;
    let pid = rest.split(',').next()?.parse().ok().filter(|_| has_same_pids);
    let time = boot.checked_add(Duration::from_micros(micros)).ok()?;
    // What a program writes to this log gets a facility, and so a higher number.
    (priority < 8).then(|| OomKill { time, pid, name: name.to_owned(), cgroup: cgroup.to_owned() })
}

/// The last `limit` bytes that a process has printed, if they went to a file or to the journal.
pub(crate) fn output_of(process: &Process, limit: u64) -> io::Result<Vec<u8>> {
    let path = format!("/proc/{}/fd/1", process.pid());
    let kind = fs::metadata(&path)?.file_type();
    if kind.is_file() {
        return read_end(open_without_waiting(path.as_ref())?, limit);
    }
    if !kind.is_socket() {
        return Err(io::Error::other("its output goes neither to a file nor to the journal"));
    }
    let mut journal = Command::new("journalctl");
    journal.args(["--boot", "--quiet", "--output=cat", &format!("--lines={}", limit / 256)]);
    // The same program's earlier processes are included, because the agent may have restarted.
    journal.args([format!("_COMM={}", process.name), format!("_UID={}", process.user.0)]);
    run_with_limit(journal, Vec::new(), Duration::from_secs(3))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernel_can_report_a_kill() {
        let said = ",812,5000000,-;oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,\
                    mems_allowed=0,oom_memcg=/a,task_memcg=/a/b.web,task=x,pid=1,pid=412,uid=0\n";
        let parse =
            |priority| parse_kill(&format!("{priority}{said}"), Timestamp::UNIX_EPOCH, true);
        let OomKill { time, pid, name, cgroup } = parse(6).unwrap();
        assert_eq!(
            (time.as_second(), pid, &*name, &*cgroup),
            (5, Some(Pid(412)), "x,pid=1", "/a/b.web")
        );
        assert_eq!(parse(14), None);
    }
}
