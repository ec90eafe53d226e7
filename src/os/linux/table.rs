//! The process table, from `/proc`.
//!
//! `stat` is parsed here and not by a crate because it is read for every process in every observation,
//! and because identity needs the raw start ticks.

use std::io;

use super::host::{boot_id, table_is_filtered};
use super::procfs::{self, Folder};
use crate::model::{
    BootId, CgroupPath, EntryId, Identity, Output, Pid, Process, ProcessState, Ticks, UserId,
};
use crate::os::{Activity, run_time};

/// Longer command lines are cut; Nomad's executor, the longest that matters, needs under 1 KiB.
const COMMAND_LIMIT: usize = 16 * 1024;
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

/// Every process but the kernel's own threads, with the cheap fields only.
pub fn process_table() -> io::Result<Vec<Process>> {
    processes_besides(|_, _| false)
}

/// The table without these processes, which are not read.
pub(crate) fn processes_besides(
    mut is_known: impl FnMut(Pid, EntryId) -> bool,
) -> io::Result<Vec<Process>> {
    let (proc, boot) = (Folder::root()?, boot_id()?);
    let mut entries = proc.numbered_entries()?;
    entries.retain(|&(pid, entry)| !is_known(Pid(pid), entry));
    let mut table = Vec::with_capacity(entries.len());
    for (pid, entry) in entries {
        match read_process(&proc, Pid(pid), boot) {
            // `hidepid=1` refuses instead of hiding; `table_is_filtered` reports both.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && table_is_filtered() => {}
            process => table.extend(process?.map(|it| Process { entry: Some(entry), ..it })),
        }
    }
    Ok(table)
}

/// `None`: it is gone, or its clock cannot be trusted to show a short run.
pub(crate) fn activity(pid: Pid) -> Option<Activity> {
    // A sandbox such as gVisor counts whole ticks.
    let run_time = run_time(pid).filter(|it| !it.subsec_nanos().is_multiple_of(1_000_000))?;
    // SAFETY: the call takes a plain number. rustix has no type for the group 0, which stands for
    // one outside this PID namespace.
    let group = unsafe { libc::getpgid(pid.0.try_into().ok()?) };
    Some(Activity { run_time, group: Pid(group.try_into().ok()?) })
}

/// Whichever process has this PID now, with the cheap fields only.
pub fn process(pid: Pid) -> io::Result<Option<Process>> {
    read_process(&Folder::root()?, pid, boot_id()?)
}

fn read_process(proc: &Folder, pid: Pid, boot: BootId) -> io::Result<Option<Process>> {
    let path = format!("{pid}/stat");
    // The folder, unlike its files, keeps its owner when a process turns off core dumps.
    let owner = || proc.owner(path.trim_end_matches("/stat"));
    match proc.read(&path, usize::MAX).and_then(|line| Ok((line, owner()?))) {
        Ok((line, user)) => {
            parse_stat(&line, pid, boot, user).map(|it| with_live_thread(proc, it)).transpose()
        }
        Err(error) if is_gone(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A process whose first thread has ended shows as a zombie, while its other threads run on.
fn with_live_thread(proc: &Folder, process: Process) -> io::Result<Process> {
    if process.is_alive() || process.threads <= 1 {
        return Ok(process);
    }
    let threads = match proc.below(&format!("{}/task", process.pid())).and_then(|it| it.numbers()) {
        Err(error) if is_gone(&error) => Vec::new(),
        threads => threads?,
    };
    for id in threads.into_iter().map(Pid).filter(|id| *id != process.pid()) {
        let line = match proc.read(&format!("{}/task/{id}/stat", process.pid()), usize::MAX) {
            Err(error) if is_gone(&error) => continue,
            line => line?,
        };
        let thread = parse_stat(&line, id, process.identity.boot, process.user);
        if let Some(Process { state, memory_bytes, .. }) = thread.filter(Process::is_alive) {
            return Ok(Process { state, memory_bytes, live_thread: Some(id), ..process });
        }
    }
    // Its threads come and go faster than they can be read, or it is about to end.
    Ok(Process { state: ProcessState::Running, ..process })
}

pub(super) fn is_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH)
}

/// Whether a read from `/proc` failed only because the process or descriptor is gone, or is
/// another user's. Any other failure leaves something unknown.
pub(crate) fn is_gone_or_hidden(error: &io::Error) -> bool {
    is_gone(error) || error.kind() == io::ErrorKind::PermissionDenied
}

fn parse_stat(line: &[u8], pid: Pid, boot: BootId, user: UserId) -> Option<Process> {
    // The name may hold any byte, so only the last bracket reliably ends it.
    let open = line.iter().position(|&byte| byte == b'(')?;
    let close = line.iter().rposition(|&byte| byte == b')')?;
    let mut rest = str::from_utf8(&line[close + 1..]).ok()?.split_ascii_whitespace();
    let fields: [&str; 22] = std::array::from_fn(|_| rest.next().unwrap_or_default());
    // Numbered as in proc_pid_stat(5).
    let number = |field: usize| fields[field - 3].parse::<u64>().ok();
    let pid_in = |field: usize| fields[field - 3].parse::<Pid>().ok();
    if number(9)? & KERNEL_THREAD_FLAG != 0 {
        return None;
    }
    let threads = u32::try_from(number(20)?).ok()?;
    let state = match fields[0] {
        "R" => ProcessState::Running,
        "D" => ProcessState::Blocked,
        "T" | "t" => ProcessState::Stopped,
        "Z" | "X" => ProcessState::Zombie,
        _ => ProcessState::Sleeping,
    };
    Some(Process {
        identity: Identity { boot, pid, started: Ticks(number(22)?), inode: None },
        parent: pid_in(4)?,
        group: pid_in(5)?,
        session: pid_in(6)?,
        state,
        user,
        name: String::from_utf8_lossy(line.get(open + 1..close)?).into_owned(),
        cpu_ms: (number(14)? + number(15)?) * 1000 / rustix::param::clock_ticks_per_second(),
        memory_bytes: number(24)? * rustix::param::page_size() as u64,
        threads,
        ..Process::default()
    })
}

/// Fills in `command` alone. It stays empty if the process has ended, or is hidden from this user.
pub(crate) fn read_command(process: &mut Process) -> io::Result<()> {
    let path = format!("/proc/{}/cmdline", process.readable_id());
    match procfs::read_at(rustix::fs::CWD, &path, COMMAND_LIMIT) {
        Err(error) if is_gone_or_hidden(&error) => {}
        command => process.command = procfs::entries(command?),
    }
    Ok(())
}

/// Fills in `command`, the cgroups and `outputs`. A process that has ended meanwhile is marked as a
/// zombie. What this user may not see stays empty.
pub fn describe(process: &mut Process) -> io::Result<()> {
    let described = Folder::of(process.readable_id()).and_then(|folder| {
        process.command = folder.entries("cmdline", COMMAND_LIMIT)?;
        (process.cgroups, process.main_cgroup) = match folder.text("cgroup") {
            // A kernel that is built without cgroups has no such file.
            Err(error) if is_gone(&error) && folder.text("stat").is_ok() => Default::default(),
            text => parse_cgroups(&text?),
        };
        process.outputs.clear();
        for descriptor in [1, 2] {
            let path = folder.link(&format!("fd/{descriptor}"))?;
            let file = path.filter(|path| path.starts_with('/') && !is_device(path));
            process.outputs.extend(file.map(|path| Output {
                descriptor,
                path,
                ..Output::default()
            }));
        }
        Ok(())
    });
    match described {
        // The thread that was read has ended, and others may run on.
        Err(error) if is_gone(&error) && process.live_thread.is_some() => {}
        Err(error) if is_gone(&error) => process.state = ProcessState::Zombie,
        Err(error) if !is_gone_or_hidden(&error) => return Err(error),
        _ => {}
    }
    Ok(())
}

pub(super) fn is_device(path: &str) -> bool {
    path.starts_with("/dev/") && !path.starts_with("/dev/shm/")
}

/// Each line is `NUMBER:CONTROLLERS:PATH`. That of cgroup v2 has no controllers.
fn cgroup_lines(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// The cgroups in the hierarchies that can track and freeze a task, Nomad's choice first.
pub(super) fn memberships(text: &str) -> impl Iterator<Item = CgroupPath> {
    let path_with = |wanted| {
        let line = cgroup_lines(text).find(|(names, _)| names.split(',').any(|it| it == wanted));
        line.map(|(_, path)| path.to_owned())
    };
    path_with("freezer").map(CgroupPath::V1).into_iter().chain(path_with("").map(CgroupPath::V2))
}

fn parse_cgroups(text: &str) -> (Vec<String>, Option<CgroupPath>) {
    let mut paths: Vec<_> =
        cgroup_lines(text).map(|(_, path)| path).filter(|it| *it != "/").collect();
    paths.sort_unstable();
    paths.dedup();
    (paths.into_iter().map(str::to_owned).collect(), memberships(text).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(name: &[u8]) -> Process {
        let rest = ") S 4 5 6 0 -1 4194304 0 0 0 0 0 0 0 0 20 0 1 0 777 9 1 0";
        let line = [b"9 (", name, rest.as_bytes()].concat();
        parse_stat(&line, Pid(9), BootId(1), UserId(0)).unwrap()
    }

    #[test]
    fn a_name_cannot_forge_the_fields_after_it() {
        let process = parse(b"x) Z 1 1 1 (\n\xff");
        assert_eq!(process.name, "x) Z 1 1 1 (\n\u{fffd}");
        assert_eq!((process.parent, process.group, process.session), (Pid(4), Pid(5), Pid(6)));
        assert_eq!((process.state, process.started()), (ProcessState::Sleeping, Ticks(777)));
    }

    #[test]
    fn the_table_holds_this_process() {
        let table = process_table().unwrap();
        let mut own = table.into_iter().find(|p| p.pid().0 == std::process::id()).unwrap();
        describe(&mut own).unwrap();
        assert_eq!(own.parent.0, std::os::unix::process::parent_id());
        assert_eq!(own.command, std::env::args().collect::<Vec<_>>());
    }
}
