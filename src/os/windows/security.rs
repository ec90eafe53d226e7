//! Users, tokens and access lists.
//!
//! SYSTEM and elevated administrators can each become the other, so together they are
//! [`UserId::ROOT`]. Any other user's number is a digest of the SID.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use windows_sys::Win32::Foundation::{GENERIC_ALL, GENERIC_READ, GENERIC_WRITE, HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_FILE_OBJECT, SE_KERNEL_OBJECT, SE_OBJECT_TYPE,
};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, ACL, AdjustTokenPrivileges, DACL_SECURITY_INFORMATION, GetAce,
    GetTokenInformation, INHERIT_ONLY_ACE, LookupAccountSidW, LookupPrivilegeValueW,
    OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, PSECURITY_DESCRIPTOR, PSID,
    SE_DEBUG_NAME, SE_PRIVILEGE_ENABLED, SECURITY_ATTRIBUTES, SetFileSecurityW,
    TOKEN_ADJUST_PRIVILEGES, TOKEN_GROUPS, TOKEN_INFORMATION_CLASS, TOKEN_PRIVILEGES, TOKEN_QUERY,
    TOKEN_STATISTICS, TOKEN_USER, TokenGroups, TokenStatistics, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    DELETE, FILE_APPEND_DATA, FILE_DELETE_CHILD, FILE_READ_DATA, FILE_WRITE_DATA, WRITE_DAC,
    WRITE_OWNER,
};
use windows_sys::Win32::System::SystemServices::{ACCESS_ALLOWED_ACE_TYPE, SE_GROUP_ENABLED};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::raw::{buffer, check, check_code, own, text_at, wide};
use crate::model::{LogonId, UserId, digest};

const SYSTEM: &str = "S-1-5-18";
const ADMINISTRATORS: &str = "S-1-5-32-544";
/// The SID that stands for whoever owns the object.
const OWNER_RIGHTS: &str = "S-1-3-4";

pub(super) const READ: u32 = GENERIC_ALL | GENERIC_READ | FILE_READ_DATA;
/// The rights that change an object. On a folder, the two data rights add files and folders.
pub(super) const CHANGE: u32 = GENERIC_ALL
    | GENERIC_WRITE
    | FILE_WRITE_DATA
    | FILE_APPEND_DATA
    | FILE_DELETE_CHILD
    | DELETE
    | WRITE_DAC
    | WRITE_OWNER;

/// A user or group, as text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Sid(String);

impl Sid {
    /// # Safety
    ///
    /// `sid` points at a SID.
    unsafe fn read(sid: PSID) -> io::Result<Self> {
        let mut text = null_mut();
        // SAFETY: on success `text` is a terminated string, which the caller frees.
        unsafe {
            check(ConvertSidToStringSidW(sid, &mut text))?;
            let sid = text_at(text);
            LocalFree(text.cast());
            Ok(Self(sid))
        }
    }

    pub(super) fn user(&self) -> UserId {
        if [SYSTEM, ADMINISTRATORS].contains(&&*self.0) {
            return UserId::ROOT;
        }
        let number = u32::from_str_radix(&digest(&self.0), 16).unwrap_or_default();
        UserId(number.clamp(1, UserId::UNKNOWN.0 - 1))
    }

    /// Whether the SID is this user, or a user who could become this user anyway.
    pub(super) fn is_trusted(&self) -> bool {
        self.user() == UserId::ROOT || own_token().is_ok_and(|token| token.sid == *self)
    }
}

/// An access token, which says who a process acts as.
pub(super) struct Token {
    handle: OwnedHandle,
    sid: Sid,
}

impl Token {
    pub(super) fn of(process: HANDLE) -> io::Result<Self> {
        let handle = open_token(process, TOKEN_QUERY)?;
        let answer = ask(&handle, TokenUser)?;
        // SAFETY: the answer is of this type, and holds the SID that it points at.
        let sid = unsafe { Sid::read((*answer.as_ptr().cast::<TOKEN_USER>()).User.Sid) }?;
        Ok(Self { handle, sid })
    }

    pub(super) fn user(&self) -> UserId {
        if self.is_administrator().unwrap_or(false) { UserId::ROOT } else { self.sid.user() }
    }

    /// Without elevation, the Administrators group is in the token but is not enabled.
    fn is_administrator(&self) -> io::Result<bool> {
        let answer = ask(&self.handle, TokenGroups)?;
        // SAFETY: the answer is of this type, and holds as many groups as it says, with their SIDs.
        unsafe {
            let list = answer.as_ptr().cast::<TOKEN_GROUPS>();
            let first = (&raw const (*list).Groups).cast();
            let groups: &[windows_sys::Win32::Security::SID_AND_ATTRIBUTES] =
                std::slice::from_raw_parts(first, (*list).GroupCount as usize);
            let mut enabled =
                groups.iter().filter(|it| it.Attributes & SE_GROUP_ENABLED as u32 != 0);
            Ok(enabled.any(|group| Sid::read(group.Sid).is_ok_and(|sid| sid.0 == ADMINISTRATORS)))
        }
    }

    pub(super) fn logon(&self) -> Option<LogonId> {
        let answer = ask(&self.handle, TokenStatistics).ok()?;
        // SAFETY: the answer is of this type.
        let id = unsafe { (*answer.as_ptr().cast::<TOKEN_STATISTICS>()).AuthenticationId };
        Some(LogonId(u64::from(id.HighPart.cast_unsigned()) << 32 | u64::from(id.LowPart)))
    }

    /// `DOMAIN\name`. This may ask a domain controller.
    pub(super) fn name(&self) -> Option<String> {
        let answer = ask(&self.handle, TokenUser).ok()?;
        let (mut name, mut domain) = ([0; 257], [0; 257]);
        let (mut name_length, mut domain_length, mut kind) = (257, 257, 0);
        // SAFETY: the answer holds the SID, and both buffers have the stated lengths.
        let found = unsafe {
            LookupAccountSidW(
                null(),
                (*answer.as_ptr().cast::<TOKEN_USER>()).User.Sid,
                name.as_mut_ptr(),
                &mut name_length,
                domain.as_mut_ptr(),
                &mut domain_length,
                &mut kind,
            )
        };
        check(found).ok()?;
        let text = |units: &[u16], length| Some(String::from_utf16_lossy(units.get(..length)?));
        let (domain, name) =
            (text(&domain, domain_length as usize)?, text(&name, name_length as usize)?);
        Some(format!("{domain}\\{name}"))
    }
}

pub(super) fn own_token() -> io::Result<&'static Token> {
    static OWN: OnceLock<Token> = OnceLock::new();
    if let Some(token) = OWN.get() {
        return Ok(token);
    }
    // SAFETY: the call takes nothing.
    let token = Token::of(unsafe { GetCurrentProcess() })?;
    Ok(OWN.get_or_init(|| token))
}

fn open_token(process: HANDLE, rights: u32) -> io::Result<OwnedHandle> {
    let mut token = null_mut();
    // SAFETY: on success `token` is a new handle.
    unsafe { check(OpenProcessToken(process, rights, &mut token)).and_then(|()| own(token)) }
}

fn ask(token: &OwnedHandle, class: TOKEN_INFORMATION_CLASS) -> io::Result<Vec<u64>> {
    let (token, mut length) = (token.as_raw_handle(), 0);
    // SAFETY: the first call only gives the length, and the second has that much room.
    unsafe {
        GetTokenInformation(token, class, null_mut(), 0, &mut length);
        let mut answer = buffer(length as usize);
        check(GetTokenInformation(token, class, answer.as_mut_ptr().cast(), length, &mut length))?;
        Ok(answer)
    }
}

/// Lets an administrator open other users' processes. It does nothing for anybody else.
pub(super) fn enable_debugging() -> io::Result<()> {
    let mut privileges = TOKEN_PRIVILEGES { PrivilegeCount: 1, ..TOKEN_PRIVILEGES::default() };
    privileges.Privileges[0].Attributes = SE_PRIVILEGE_ENABLED;
    // SAFETY: the list holds the one privilege that it says, and no earlier state is asked for.
    unsafe {
        let token = open_token(GetCurrentProcess(), TOKEN_ADJUST_PRIVILEGES)?;
        check(LookupPrivilegeValueW(null(), SE_DEBUG_NAME, &mut privileges.Privileges[0].Luid))?;
        let token = token.as_raw_handle();
        check(AdjustTokenPrivileges(token, 0, &privileges, 0, null_mut(), null_mut()))
    }
}

/// A security descriptor that the system has allocated.
pub(super) struct Descriptor(PSECURITY_DESCRIPTOR);

impl Descriptor {
    /// Admits only this user, SYSTEM and administrators, whatever the parent folder grants.
    pub(super) fn private() -> io::Result<Self> {
        let token = own_token()?;
        // Set the owner explicitly, because the default owner depends on the host's policy.
        let owner = if token.user() == UserId::ROOT { ADMINISTRATORS } else { &token.sid.0 };
        let allowed = [&token.sid.0, SYSTEM, ADMINISTRATORS];
        let entries: String = allowed.map(|sid| format!("(A;OICI;GA;;;{sid})")).concat();
        let (text, mut descriptor) = (wide(format!("O:{owner}D:P{entries}"))?, null_mut());
        // SAFETY: the text is terminated, and on success the descriptor is ours to free.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut descriptor,
                null_mut(),
            )
        })?;
        Ok(Self(descriptor))
    }

    /// The result is valid for as long as `self` lives.
    pub(super) fn attributes(&self) -> SECURITY_ATTRIBUTES {
        let length = size_of::<SECURITY_ATTRIBUTES>() as u32;
        SECURITY_ATTRIBUTES { nLength: length, lpSecurityDescriptor: self.0, bInheritHandle: 0 }
    }

    pub(super) fn apply(&self, path: &Path) -> io::Result<()> {
        let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        // SAFETY: the path is terminated, and the descriptor valid.
        check(unsafe { SetFileSecurityW(wide(path)?.as_ptr(), parts, self.0) })
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the system allocated it for us.
        unsafe { LocalFree(self.0) };
    }
}

/// Who owns an object, and what its access list grants.
pub(super) struct Protection {
    pub owner: Sid,
    /// `None`: the object has no access list, and so is open to all.
    grants: Option<Vec<(Sid, u32)>>,
}

impl Protection {
    pub(super) fn of_file(file: &impl AsRawHandle) -> io::Result<Self> {
        Self::of(file.as_raw_handle(), SE_FILE_OBJECT)
    }

    pub(super) fn of_object(object: &OwnedHandle) -> io::Result<Self> {
        Self::of(object.as_raw_handle(), SE_KERNEL_OBJECT)
    }

    fn of(object: HANDLE, kind: SE_OBJECT_TYPE) -> io::Result<Self> {
        let parts = OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION;
        let (mut owner, mut list, mut whole) = (null_mut(), null_mut(), null_mut());
        // SAFETY: on success `owner` and `list` point into `whole`, which is freed after their use.
        unsafe {
            let (group, audits) = (null_mut(), null_mut());
            check_code(GetSecurityInfo(
                object, kind, parts, &mut owner, group, &mut list, audits, &mut whole,
            ))?;
            let _whole = Descriptor(whole);
            let grants = (!list.is_null()).then(|| grants(list)).transpose()?;
            Ok(Self { owner: Sid::read(owner)?, grants })
        }
    }

    /// Whether anybody but this user and administrators is granted one of `rights`.
    pub(super) fn admits_other_users(&self, rights: u32) -> bool {
        let is_other_user = |sid: &Sid| !sid.is_trusted() && sid.0 != OWNER_RIGHTS;
        let admits = |(sid, granted): &(Sid, u32)| granted & rights != 0 && is_other_user(sid);
        self.grants.as_ref().is_none_or(|grants| grants.iter().any(admits))
    }
}

/// # Safety
///
/// `list` points at an access list.
unsafe fn grants(list: *const ACL) -> io::Result<Vec<(Sid, u32)>> {
    let mut grants = Vec::new();
    // SAFETY: every entry starts with a header, and one of this type goes on with a mask and a SID.
    unsafe {
        for index in 0..(*list).AceCount {
            let mut entry = null_mut();
            check(GetAce(list, index.into(), &mut entry))?;
            let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
            let header = (*entry).Header;
            let applies_here = u32::from(header.AceFlags) & INHERIT_ONLY_ACE == 0;
            if u32::from(header.AceType) == ACCESS_ALLOWED_ACE_TYPE && applies_here {
                grants.push((Sid::read((&raw mut (*entry).SidStart).cast())?, (*entry).Mask));
            }
        }
    }
    Ok(grants)
}
