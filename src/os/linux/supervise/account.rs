//! The user that a task runs as.

use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;

use serde::{Deserialize, Serialize};

/// Stored format: part of `spec.json`.
///
/// A user, resolved by the agent so that executors never load the name service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub name: String,
    pub home: String,
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) groups: Vec<u32>,
}

const MAX_GROUPS: usize = 65_536;

impl Account {
    /// Looks up a user that this process is able to become.
    pub(crate) fn find(name: &str) -> io::Result<Self> {
        let c_name = CString::new(name)?;
        let mut entry = MaybeUninit::<libc::passwd>::uninit();
        let mut strings = vec![0; 1 << 16];
        let mut found = std::ptr::null_mut();
        // SAFETY: every pointer is to live memory, of the stated length where one is asked.
        let error = unsafe {
            let buffer = strings.as_mut_ptr();
            libc::getpwnam_r(c_name.as_ptr(), entry.as_mut_ptr(), buffer, strings.len(), &mut found)
        };
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        // SAFETY: the call left `found` null or pointing at the entry that it filled in.
        let Some(entry) = (unsafe { found.as_ref() }) else {
            return Err(io::Error::new(io::ErrorKind::NotFound, "this host has no such user"));
        };
        // SAFETY: the entry's strings are terminated and live in `strings`.
        let home = unsafe { CStr::from_ptr(entry.pw_dir) }.to_string_lossy().into_owned();

        let me = rustix::process::geteuid();
        if !me.is_root() && me.as_raw() != entry.pw_uid {
            let why = "only an agent that runs as root can start a task as another user";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }

        let mut groups = vec![0; MAX_GROUPS];
        let mut count = MAX_GROUPS as libc::c_int;
        // SAFETY: `groups` has room for `count` ids.
        unsafe {
            libc::getgrouplist(c_name.as_ptr(), entry.pw_gid, groups.as_mut_ptr(), &mut count)
        };
        groups.truncate(usize::try_from(count).unwrap_or(0));
        Ok(Self { name: name.to_owned(), home, uid: entry.pw_uid, gid: entry.pw_gid, groups })
    }

    /// The user id and all group ids of this account, or else of the calling process.
    pub(crate) fn ids(account: Option<&Self>) -> io::Result<(u32, Vec<u32>)> {
        use rustix::process::{getegid, geteuid, getgroups};
        Ok(match account {
            Some(account) => (account.uid, [&[account.gid], &account.groups[..]].concat()),
            None => {
                let groups = getgroups()?.into_iter().chain([getegid()]);
                (geteuid().as_raw(), groups.map(|it| it.as_raw()).collect())
            }
        })
    }

    /// Returns a function that makes the calling thread this user for good, and allocates nothing.
    pub(super) fn switch(&self) -> impl Fn() -> io::Result<()> + Send + Sync + use<> {
        use rustix::process::{Gid, Uid};
        let groups: Vec<Gid> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        let (gid, uid) = (Gid::from_raw(self.gid), Uid::from_raw(self.uid));
        move || {
            if rustix::process::geteuid().is_root() {
                rustix::thread::set_thread_groups(&groups)?;
                rustix::thread::set_thread_gid(gid)?;
                rustix::thread::set_thread_uid(uid)?;
            }
            Ok(())
        }
    }
}
