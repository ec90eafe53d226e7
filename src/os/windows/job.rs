//! Job objects. Neither a process in a job nor its descendants can leave the job.

use std::collections::HashMap;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{ERROR_FILE_NOT_FOUND, ERROR_MORE_DATA, HANDLE};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_PROCESS_ID_LIST, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, OpenJobObjectW,
    QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::SystemServices::JOB_OBJECT_QUERY;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use super::pinned::{KILLED, Pinned};
use super::raw::{check, is_error, own, wide};
use super::security::{Descriptor, Protection};
use super::table::is_console_host;
use crate::model::{Identity, Pid};

/// A job object. When its last handle closes, its processes are killed and its name is freed.
pub(super) struct Job(OwnedHandle);

impl Job {
    pub(super) fn unnamed() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the call gives a new handle.
        let job = Self(unsafe { own(CreateJobObjectW(null(), null())) }?);
        job.kill_on_close(true).map(|()| job)
    }

    /// Opens the job of `run_tag`, creating it if it does not exist.
    pub(super) fn named(run_tag: u64) -> io::Result<Self> {
        let (name, private) = (name_for(run_tag)?, Descriptor::private()?);
        // SAFETY: both pointers outlive the call, which gives a new handle.
        let job = Self(unsafe { own(CreateJobObjectW(&private.attributes(), name.as_ptr())) }?);
        // An untrusted owner could put its own processes in the job, and kill ours.
        if !Protection::of_object(&job.0)?.owner.is_trusted() {
            return Err(io::Error::other("another user has made a job object of its name"));
        }
        job.kill_on_close(true).map(|()| job)
    }

    /// Opens the job of `run_tag` for queries only. `None`: there is no such job.
    pub(super) fn find(run_tag: u64) -> io::Result<Option<Self>> {
        // SAFETY: the name is terminated, and the call gives a new handle.
        match unsafe { own(OpenJobObjectW(JOB_OBJECT_QUERY, 0, name_for(run_tag)?.as_ptr())) } {
            Err(error) if is_error(&error, ERROR_FILE_NOT_FOUND) => Ok(None),
            job => Ok(Some(Self(job?))),
        }
    }

    pub(super) fn kill_on_close(&self, kills: bool) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags =
            if kills { JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE } else { 0 };
        let (place, bytes) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
        // SAFETY: the handle is open, and `place` is of the type and size that this class takes.
        check(unsafe {
            SetInformationJobObject(self.raw(), JobObjectExtendedLimitInformation, place, bytes)
        })
    }

    /// Puts the calling process in the job.
    pub(super) fn enter(&self) -> io::Result<()> {
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(self.raw(), GetCurrentProcess()) })
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { TerminateJobObject(self.raw(), KILLED) })
    }

    /// Whether the job has any process, by the system's own count. That includes a console host,
    /// which ends soon after the last of the other processes.
    pub(super) fn is_populated(&self) -> io::Result<bool> {
        Ok(!self.pids()?.is_empty())
    }

    /// The live processes in the job, without the caller and the console hosts.
    pub(super) fn members(&self) -> io::Result<Vec<Identity>> {
        Ok(self.pinned_members()?.iter().map(Pinned::identity).collect())
    }

    /// Pins each process before checking that it is in the job, so that the check cannot be about
    /// an earlier process with the same PID.
    pub(super) fn pinned_members(&self) -> io::Result<Vec<Pinned>> {
        let mut pinned = HashMap::new();
        for pid in self.pids()?.into_iter().filter(|pid| pid.0 != std::process::id()) {
            pinned.extend(Pinned::open_pid(pid)?.map(|process| (pid, process)));
        }
        let mut members = Vec::new();
        for process in self.pids()?.iter().filter_map(|pid| pinned.remove(pid)) {
            if !process.has_exited()? && !is_console_host(&process) {
                members.push(process);
            }
        }
        Ok(members)
    }

    fn pids(&self) -> io::Result<Vec<Pid>> {
        // The first word holds two counts, and each later word holds a PID.
        let mut words = vec![0usize; 64];
        loop {
            let (place, bytes) = (words.as_mut_ptr(), size_of_val(&words[..]) as u32);
            // SAFETY: the handle is open, and `place` has room for `bytes`.
            let (asked, list) = unsafe {
                let class = JobObjectBasicProcessIdList;
                let asked =
                    QueryInformationJobObject(self.raw(), class, place.cast(), bytes, null_mut());
                (check(asked), *place.cast::<JOBOBJECT_BASIC_PROCESS_ID_LIST>())
            };
            let (all, listed) = (list.NumberOfAssignedProcesses, list.NumberOfProcessIdsInList);
            match asked {
                Err(error) if !is_error(&error, ERROR_MORE_DATA) => return Err(error),
                Ok(()) if listed == all || words.len() > all as usize => {
                    let listed = words[1..].iter().take(listed as usize);
                    return Ok(listed.map(|&pid| Pid(pid as u32)).collect());
                }
                _ => words.resize(2 * words.len(), 0),
            }
        }
    }

    pub(super) fn raw(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// The name is global, because a service and an operator are in different sessions.
fn name_for(run_tag: u64) -> io::Result<Vec<u16>> {
    wide(format!(r"Global\opsctl-run-{run_tag:016x}"))
}
