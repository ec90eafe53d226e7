//! The variables and program names that a task starts with.

use std::env;
use std::path::Path;

/// The only variables of the agent that tasks get. The others may hold its secrets.
#[rustfmt::skip]
const INHERITED: [&str; 27] = [
    "ALLUSERSPROFILE", "APPDATA", "CommonProgramFiles", "CommonProgramFiles(x86)", "COMPUTERNAME",
    "ComSpec", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "NUMBER_OF_PROCESSORS", "OS", "Path",
    "PATHEXT", "PROCESSOR_ARCHITECTURE", "ProgramData", "ProgramFiles", "ProgramFiles(x86)",
    "ProgramW6432", "PSModulePath", "SystemDrive", "SystemRoot", "TEMP", "TMP", "USERDOMAIN",
    "USERNAME", "USERPROFILE", "windir",
];

/// The agent's values of the `INHERITED` variables. If a name appears twice, the later entry wins.
pub fn inherited_variables() -> Vec<(String, String)> {
    INHERITED.iter().filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?))).collect()
}

/// A key for comparing variable names, which Windows does without regard to case.
pub(crate) fn variable_key(name: &str) -> String {
    name.to_uppercase()
}

/// The file names that a command can refer to. A file without an extension is not a program.
pub(crate) fn program_names(command: &str) -> Vec<String> {
    let as_given = Path::new(command).extension().map(|_| command.to_owned());
    let extended = ["com", "exe", "bat", "cmd"].map(|extension| format!("{command}.{extension}"));
    as_given.into_iter().chain(extended).collect()
}
