//! Facts about this machine and this user.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use rustix::time::{ClockId, clock_gettime};

use crate::model::{BootId, Host, Pid, Platform, Ticks, UserId};

pub(crate) const PLATFORM: Platform = Platform::Linux;

pub(crate) fn boot_id() -> io::Result<BootId> {
    static BOOT: OnceLock<BootId> = OnceLock::new();
    if let Some(boot) = BOOT.get() {
        return Ok(*boot);
    }
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let boot = BootId::try_from(text).map_err(io::Error::other)?;
    Ok(*BOOT.get_or_init(|| boot))
}

pub fn current_user() -> UserId {
    UserId(rustix::process::geteuid().as_raw())
}

pub(crate) fn file_owner(path: &Path) -> io::Result<UserId> {
    Ok(UserId(fs::metadata(path)?.uid()))
}

/// Where the embedded agent keeps its data unless it is told otherwise.
pub fn default_data_dir() -> PathBuf {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let of_user =
        || absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    let base = if current_user() == UserId::ROOT { None } else { of_user() };
    base.unwrap_or_else(|| "/var/lib".into()).join("opsctl")
}

/// Reads this host's current facts.
pub fn host() -> io::Result<Host> {
    let ticks_per_second = rustix::param::clock_ticks_per_second();
    let uptime = clock_gettime(ClockId::Boottime);
    let nanos = uptime.tv_sec as u128 * 1_000_000_000 + uptime.tv_nsec as u128;
    let users = sysinfo::Users::new_with_refreshed_list().map(|users| {
        users.iter().map(|user| (UserId(**user.id()), user.name().to_owned())).collect()
    });
    Ok(Host {
        name: sysinfo::System::host_name().unwrap_or_default(),
        platform: PLATFORM,
        boot: boot_id()?,
        now: Ticks((nanos * u128::from(ticks_per_second) / 1_000_000_000) as u64),
        ticks_per_second,
        observer: Pid(std::process::id()),
        observer_user: current_user(),
        users: users.unwrap_or_default(),
    })
}

/// Whether this process, or the whole host, may open nothing more.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Whether `/proc` hides other users' processes from this one. `true` if that cannot be read.
pub(crate) fn table_is_filtered() -> bool {
    current_user() != UserId::ROOT
        && fs::read_to_string("/proc/self/mounts").ok().is_none_or(|mounts| {
            let on_proc = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some("/proc"));
            on_proc.is_some_and(|line| line.contains("hidepid="))
        })
}
