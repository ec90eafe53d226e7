//! A process's command line, variables and folder, which exist only in its own memory.
//!
//! The process can write anything there, so every length is limited. The offsets are those of
//! 64-bit Windows; a 32-bit process has this block too, but does not keep it up to date.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null_mut, without_provenance};

use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::RtlNtStatusToDosError;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Threading::{
    PEB, PROCESS_BASIC_INFORMATION, PROCESS_VM_READ, RTL_USER_PROCESS_PARAMETERS,
};

use super::command_line;
use super::pinned::Pinned;
use super::raw::{check, check_code};
use crate::model::Pid;

const COMMAND_LINE: usize = std::mem::offset_of!(RTL_USER_PROCESS_PARAMETERS, CommandLine);
// The Windows headers do not name these two offsets. A test checks them on its own process.
const DIRECTORY: usize = 0x38;
const ENVIRONMENT: usize = 0x80;

const PAGE: usize = 4096;
const ENVIRONMENT_LIMIT: usize = 2 * 1024 * 1024;

pub(super) struct Parameters {
    process: OwnedHandle,
    address: usize,
}

impl Parameters {
    pub(super) fn of(process: &Pinned) -> io::Result<Self> {
        let block = basics(process)?.PebBaseAddress.addr();
        let mut found = Self { process: process.with_rights(PROCESS_VM_READ)?, address: block };
        found.address = found.word(std::mem::offset_of!(PEB, ProcessParameters))?;
        Ok(found)
    }

    pub(super) fn command(&self) -> io::Result<Vec<String>> {
        command_line::split(&self.text(COMMAND_LINE)?)
    }

    pub(super) fn directory(&self) -> io::Result<String> {
        let path = self.text(DIRECTORY)?;
        Ok(path.strip_suffix('\\').filter(|it| !it.ends_with(':')).unwrap_or(&path).to_owned())
    }

    /// Entries of the form `NAME=value`.
    pub(super) fn variables(&self) -> io::Result<Vec<String>> {
        let (mut at, mut block) = (self.word(ENVIRONMENT)?, Vec::new());
        // Read one page at a time, because the page after the block may not be mapped.
        while block.len() < ENVIRONMENT_LIMIT / 2 {
            let (bytes, searched) = (PAGE - at % PAGE, block.len().saturating_sub(1));
            block.extend(self.units(at, bytes)?);
            if block[searched..].windows(2).any(|pair| pair == [0, 0]) {
                break;
            }
            at = at.wrapping_add(bytes);
        }
        let entries = block.split(|&unit| unit == 0).take_while(|entry| !entry.is_empty());
        Ok(entries.map(String::from_utf16_lossy).collect())
    }

    /// Reads a `UNICODE_STRING`: a 16-bit length in bytes, then an address in the next word.
    fn text(&self, offset: usize) -> io::Result<String> {
        let (bytes, address) =
            (self.word(offset)? & 0xffff, self.word(offset + size_of::<usize>())?);
        Ok(String::from_utf16_lossy(&self.units(address, bytes)?))
    }

    fn word(&self, offset: usize) -> io::Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.read(self.address.wrapping_add(offset), &mut bytes)?;
        Ok(usize::from_ne_bytes(bytes))
    }

    fn units(&self, address: usize, length: usize) -> io::Result<Vec<u16>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect())
    }

    fn read(&self, address: usize, into: &mut [u8]) -> io::Result<()> {
        let (process, from) = (self.process.as_raw_handle(), without_provenance(address));
        // SAFETY: `into` has the stated length. The system checks the address in the other process.
        check(unsafe {
            ReadProcessMemory(process, from, into.as_mut_ptr().cast(), into.len(), null_mut())
        })
    }
}

/// The PID of the process's parent, which may have ended since.
pub(super) fn parent(process: &Pinned) -> io::Result<Pid> {
    Ok(Pid(basics(process)?.InheritedFromUniqueProcessId as u32))
}

fn basics(process: &Pinned) -> io::Result<PROCESS_BASIC_INFORMATION> {
    let mut basics = PROCESS_BASIC_INFORMATION::default();
    let (place, bytes) = ((&raw mut basics).cast(), size_of_val(&basics) as u32);
    // SAFETY: the handle is open, and `place` is of the type and size that this class fills in.
    let code = unsafe {
        let class = ProcessBasicInformation;
        RtlNtStatusToDosError(NtQueryInformationProcess(
            process.raw(),
            class,
            place,
            bytes,
            null_mut(),
        ))
    };
    check_code(code).map(|()| basics)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_is_read_as_it_knows_itself() {
        let own = Pinned::open_pid(Pid(std::process::id())).unwrap().unwrap();
        let found = Parameters::of(&own).unwrap();
        assert_eq!(found.directory().unwrap(), std::env::current_dir().unwrap().to_str().unwrap());
        let known: Vec<_> =
            std::env::vars().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(found.variables().unwrap(), known);
    }
}
