//! Facts about this machine and this user.

use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::{env, io};

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::Networking::WinSock::WSAEMFILE;
use windows_sys::Win32::Storage::FileSystem::GetDiskFreeSpaceExW;
use windows_sys::Win32::System::SystemInformation::GetSystemTimePreciseAsFileTime;

use super::file::open_to_inspect;
use super::raw::{self, TICKS_PER_SECOND, check, wide};
use super::security::{Protection, Token, own_token};
use crate::model::{BootId, Disk, Host, Pid, Platform, UserId};

pub(crate) const PLATFORM: Platform = Platform::Windows;

/// Whether this process may open no more sockets. Windows has no such limit on files.
pub(crate) fn is_out_of_descriptors(error: &io::Error) -> bool {
    error.raw_os_error() == Some(WSAEMFILE)
}

/// One ID for all boots: start times on Windows are dates, so they already tell boots apart.
pub(super) const EVERY_BOOT: BootId = BootId(0);

pub(crate) fn boot_id() -> io::Result<BootId> {
    Ok(EVERY_BOOT)
}

pub fn current_user() -> UserId {
    own_token().map_or(UserId::UNKNOWN, Token::user)
}

/// The name of the real user, if this process runs with root's rights.
pub(crate) fn user_behind_root() -> Option<String> {
    own_token().ok().filter(|token| token.user() == UserId::ROOT)?.name()
}

pub(crate) fn file_owner(path: &Path) -> io::Result<UserId> {
    Ok(Protection::of_file(&open_to_inspect(path)?)?.owner.user())
}

/// Where the embedded agent keeps its data unless it is told otherwise.
pub fn default_data_dir() -> PathBuf {
    let name = if current_user() == UserId::ROOT { "ProgramData" } else { "LOCALAPPDATA" };
    let base = env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    base.unwrap_or_else(|| r"C:\ProgramData".into()).join("opsctl")
}

/// Reads this host's facts. Other users stay numbers, since a name may need a domain controller.
pub fn host() -> io::Result<Host> {
    let mut now = FILETIME::default();
    // SAFETY: the call fills in `now`.
    unsafe { GetSystemTimePreciseAsFileTime(&mut now) };
    let own = env::var("USERNAME").ok().map(|name| (current_user(), name));
    let fixed = [(UserId::ROOT, "Administrators".into()), (UserId::UNKNOWN, "unknown".into())];
    Ok(Host {
        name: sysinfo::System::host_name().unwrap_or_default(),
        platform: PLATFORM,
        boot: EVERY_BOOT,
        now: raw::ticks(raw::span(now)),
        ticks_per_second: TICKS_PER_SECOND,
        observer: Pid(std::process::id()),
        observer_user: current_user(),
        users: own.into_iter().chain(fixed).collect(),
    })
}

/// Whether other users' command lines and variables are hidden from this one.
pub(crate) fn table_is_filtered() -> bool {
    current_user() != UserId::ROOT
}

pub(crate) fn disk(_: Pid, path: &str) -> io::Result<Disk> {
    let mut free_bytes = 0;
    // SAFETY: the path is terminated, and the other two figures may be left out.
    check(unsafe {
        GetDiskFreeSpaceExW(wide(path)?.as_ptr(), &mut free_bytes, null_mut(), null_mut())
    })?;
    Ok(Disk { path: path.to_owned(), free_bytes, free_inodes: None })
}
