//! Starting a process inside its jobs, with only the handles that are meant for it.
//!
//! `std::process` is not used: it passes on every inheritable handle, and cannot assign a job.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::io::{AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::{env, io};

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;
use windows_sys::Win32::System::Threading::{
    CREATE_SUSPENDED, CREATE_UNICODE_ENVIRONMENT, CreateProcessW, DeleteProcThreadAttributeList,
    EXTENDED_STARTUPINFO_PRESENT, InitializeProcThreadAttributeList,
    PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROC_THREAD_ATTRIBUTE_JOB_LIST, PROCESS_INFORMATION,
    ResumeThread, STARTF_USESTDHANDLES, STARTUPINFOEXW, UpdateProcThreadAttribute,
};

use super::command_line;
use super::job::Job;
use super::pinned::Pinned;
use super::raw::{buffer, check, own, wide};
use crate::model::{Identity, Pid};
use crate::os::{program_names, variable_key};

#[derive(Default)]
pub(super) struct Spawn<'a> {
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    /// `None`: inherit from the caller. The same holds for `directory`.
    pub variables: Option<Vec<(String, String)>>,
    pub directory: Option<PathBuf>,
    /// Standard input, output and error. `None`: the NUL device.
    pub stdio: [Option<BorrowedHandle<'a>>; 3],
    pub job: Option<&'a Job>,
    pub flags: u32,
}

impl Spawn<'_> {
    pub(super) fn start(&self) -> io::Result<Pinned> {
        Ok(self.create(self.job.as_slice(), 0)?.0)
    }

    /// The command runs only after `announce` has succeeded. Until then it is also in a second job
    /// that only the caller holds, so it dies if the caller dies first.
    pub(super) fn start_after(
        &self,
        announce: impl FnOnce(Identity) -> io::Result<()>,
    ) -> io::Result<Pinned> {
        let until_announced = Job::unnamed()?;
        let jobs: Vec<_> = self.job.into_iter().chain([&until_announced]).collect();
        let (process, thread) = self.create(&jobs, CREATE_SUSPENDED)?;
        announce(process.identity())?;
        // SAFETY: the handle is open.
        if unsafe { ResumeThread(thread.as_raw_handle()) } == u32::MAX {
            return Err(io::Error::last_os_error());
        }
        until_announced.kill_on_close(false).map(|()| process)
    }

    /// Returns the process and its first thread.
    fn create(&self, jobs: &[&Job], flags: u32) -> io::Result<(Pinned, OwnedHandle)> {
        let found = self.find_program()?;
        let (program, line) = match command_line::is_batch_file(&found) {
            true => (
                system_folder().join("cmd.exe"),
                command_line::for_batch_file(&found, &self.arguments)?,
            ),
            false => (found.clone(), command_line::join(&found, &self.arguments)),
        };
        let (program, mut line) = (wide(program)?, wide(line)?);
        let directory = self.directory.as_ref().map(wide).transpose()?;
        let variables = self.variables.as_deref().map(environment_block).transpose()?;

        let [input, output, error] = self.stdio.map(inheritable);
        let stdio = [input?, output?, error?];
        let handles = stdio.each_ref().map(AsRawHandle::as_raw_handle);
        let jobs: Vec<_> = jobs.iter().map(|job| job.raw()).collect();
        let mut attributes = Attributes::new()?;
        attributes.add(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &handles)?;
        attributes.add(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs)?;

        let mut startup =
            STARTUPINFOEXW { lpAttributeList: attributes.raw(), ..Default::default() };
        let info = &mut startup.StartupInfo;
        (info.cb, info.dwFlags) = (size_of::<STARTUPINFOEXW>() as u32, STARTF_USESTDHANDLES);
        [info.hStdInput, info.hStdOutput, info.hStdError] = handles;
        let mut made = PROCESS_INFORMATION::default();
        // SAFETY: every string is terminated, and all that is pointed at outlives the call. On
        // success it gives two new handles.
        let (process, thread) = unsafe {
            check(CreateProcessW(
                program.as_ptr(),
                line.as_mut_ptr(),
                null(),
                null(),
                1,
                self.flags | flags | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT,
                variables.as_ref().map_or(null(), |block| block.as_ptr().cast()),
                directory.as_ref().map_or(null(), |path| path.as_ptr()),
                (&raw const startup).cast(),
                &mut made,
            ))?;
            (own(made.hProcess)?, own(made.hThread)?)
        };
        Ok((Pinned::of_child(Pid(made.dwProcessId), process)?, thread))
    }

    /// Searches for a bare name only on the new process's `PATH`. Windows would try the caller's
    /// folders first.
    fn find_program(&self) -> io::Result<PathBuf> {
        let path = match &self.variables {
            Some(variables) => variables
                .iter()
                .find(|it| variable_key(&it.0) == "PATH")
                .map(|it| it.1.clone().into()),
            None => env::var_os("PATH"),
        };
        let folders: Vec<_> = match self.program.components().count() {
            1 => {
                env::split_paths(&path.unwrap_or_default()).filter(|it| it.is_absolute()).collect()
            }
            _ => vec![self.directory.clone().unwrap_or_default()],
        };
        let names = program_names(&self.program.to_string_lossy());
        let mut candidates =
            folders.iter().flat_map(|it| names.iter().map(move |name| it.join(name)));
        let missing = || io::Error::new(io::ErrorKind::NotFound, "there is no such program");
        // This also drops the trailing dots and spaces that would hide a batch file's extension.
        std::path::absolute(candidates.find(|path| path.is_file()).ok_or_else(missing)?)
    }
}

fn inheritable(handle: Option<BorrowedHandle>) -> io::Result<OwnedHandle> {
    let copy = match handle.filter(|it| !it.as_raw_handle().is_null()) {
        Some(handle) => handle.try_clone_to_owned()?,
        None => File::options().read(true).write(true).open(r"\\.\NUL")?.into(),
    };
    let flag = HANDLE_FLAG_INHERIT;
    // SAFETY: the handle is open.
    check(unsafe { SetHandleInformation(copy.as_raw_handle(), flag, flag) }).map(|()| copy)
}

/// Windows wants the entries sorted without regard to case, and an empty one after them.
fn environment_block(variables: &[(String, String)]) -> io::Result<Vec<u16>> {
    let mut sorted: Vec<_> = variables.iter().collect();
    sorted.sort_by_cached_key(|(name, _)| variable_key(name));
    let mut block = Vec::new();
    for (name, value) in sorted {
        block.extend(wide(format!("{name}={value}"))?);
    }
    block.extend([0, 0]);
    Ok(block)
}

/// A list of up to two attributes, which borrows their values.
struct Attributes<'a> {
    memory: Vec<u64>,
    values: std::marker::PhantomData<&'a [HANDLE]>,
}

impl<'a> Attributes<'a> {
    fn new() -> io::Result<Self> {
        let mut bytes = 0;
        // SAFETY: the first call only gives the size, and the second has that much room.
        unsafe {
            InitializeProcThreadAttributeList(null_mut(), 2, 0, &mut bytes);
            let mut memory = buffer(bytes);
            check(InitializeProcThreadAttributeList(memory.as_mut_ptr().cast(), 2, 0, &mut bytes))?;
            Ok(Self { memory, values: std::marker::PhantomData })
        }
    }

    fn add(&mut self, attribute: u32, handles: &'a [HANDLE]) -> io::Result<()> {
        if handles.is_empty() {
            return Ok(());
        }
        let (value, bytes) = (handles.as_ptr().cast(), size_of_val(handles));
        // SAFETY: the list is initialised, and the value has the stated size and outlives it.
        check(unsafe {
            UpdateProcThreadAttribute(
                self.raw(),
                0,
                attribute as usize,
                value,
                bytes,
                null_mut(),
                null(),
            )
        })
    }

    fn raw(&mut self) -> *mut std::ffi::c_void {
        self.memory.as_mut_ptr().cast()
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the list is initialised.
        unsafe { DeleteProcThreadAttributeList(self.raw()) };
    }
}

/// The system folder, usually `C:\Windows\System32`.
pub(super) fn system_folder() -> PathBuf {
    let mut path = [0; 260];
    // SAFETY: `path` has the stated length.
    let length = unsafe { GetSystemDirectoryW(path.as_mut_ptr(), path.len() as u32) };
    OsString::from_wide(path.get(..length as usize).unwrap_or_default()).into()
}

/// Prepares to start this program again, with no console and nothing inherited from the caller.
pub(super) fn own_program<'a>(
    arguments: &[&OsStr],
    variables: &[(&str, String)],
) -> io::Result<Spawn<'a>> {
    let system = system_folder();
    let root = system.parent().unwrap_or(Path::new("")).to_string_lossy().into_owned();
    let variables = variables.iter().cloned().chain([("SystemRoot", root)]);
    Ok(Spawn {
        program: env::current_exe()?,
        arguments: arguments.iter().map(OsString::from).collect(),
        variables: Some(variables.map(|(name, value)| (name.to_owned(), value)).collect()),
        directory: Some(system),
        flags: windows_sys::Win32::System::Threading::DETACHED_PROCESS,
        ..Spawn::default()
    })
}
