//! The variables and program names that a task starts with.

use std::env;

/// The only variables of the agent that tasks get. The others may hold its secrets.
const INHERITED: [&str; 8] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "TMPDIR", "TZ", "USER"];
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The agent's values of those variables. Of two entries with one name, the later counts.
pub fn inherited_variables() -> Vec<(String, String)> {
    let own = INHERITED.iter().filter_map(|&name| Some((name.to_owned(), env::var(name).ok()?)));
    [("PATH".to_owned(), USUAL_PATH.to_owned())].into_iter().chain(own).collect()
}

/// A key that is equal for two spellings of one variable's name.
pub(crate) fn variable_key(name: &str) -> String {
    name.to_owned()
}

/// The file names that a command can mean.
pub(crate) fn program_names(command: &str) -> Vec<String> {
    vec![command.to_owned()]
}
