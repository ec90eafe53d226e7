//! What installing the task driver needs of the system.

use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Account;
use crate::model::{Pid, UserId};
use crate::os::{current_user, host};

const NO_GROUP: u32 = 65_534;

/// Writes a new file that every user can run, whatever the umask is, and syncs it.
pub(crate) fn write_program(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(0o755))?;
    file.sync_all()
}

/// Whether every user may run the file.
pub(crate) fn is_runnable(path: &Path) -> io::Result<bool> {
    Ok(path.metadata()?.permissions().mode() & 0o111 == 0o111)
}

/// A path to the file that this process would find at `path`.
pub(crate) fn path_for(pid: Pid, path: &Path) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(below_root) => Path::new(&format!("/proc/{pid}/root")).join(below_root),
        Err(_) => Path::new(&format!("/proc/{pid}/cwd")).join(path),
    }
}

/// Runs the command as `user` until it has printed a line, and then kills it.
pub(crate) fn first_line_of(
    mut command: Command,
    user: UserId,
    limit: Duration,
) -> io::Result<String> {
    if user != current_user() {
        match Account::find(&host()?.user_name(user)) {
            // SAFETY: `switch` only makes system calls, and allocates nothing.
            Ok(account) => unsafe { command.pre_exec(account.switch()) },
            // A user that is only a number has no groups.
            Err(_) => command.uid(user.0).gid(NO_GROUP),
        };
    }
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let mut line = String::new();
    let mut read = |stdout| {
        let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&stdout, PollFlags::IN)], Some(&limit))? {
            0 => Err(io::Error::new(io::ErrorKind::TimedOut, "it printed nothing in time")),
            _ => BufReader::new(stdout).read_line(&mut line),
        }
    };
    let length = child.stdout.take().map_or(Ok(0), &mut read);
    child.kill()?;
    let status = child.wait()?;
    if length? == 0 {
        let mut said = String::new();
        child.stderr.take().map(|mut stderr| stderr.read_to_string(&mut said));
        let why = said.lines().next().map_or(status.to_string(), str::to_owned);
        return Err(io::Error::other(format!("it ended at once ({why})")));
    }
    Ok(line.trim_end().to_owned())
}
