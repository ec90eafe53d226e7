//! A node is healthy only if everything on it is accounted for. These are the faults that leave no
//! stray behind, and the look-alikes that are no fault.

mod down;
mod frozen;
mod hidden;
mod logs;
mod node;
mod ports;
mod starts;
mod unwanted;

use serde_json::Value;

const NO_RESCHEDULE: &str = "reschedule {\n attempts = 0\n unlimited = false\n}";

/// Everything that a finding says in words.
fn words(finding: &Value) -> String {
    ["summary", "cause", "evidence"].map(|key| finding[key].to_string()).join(" ")
}

#[track_caller]
pub fn assert_says(finding: &Value, severity: &str, text: &str) {
    assert!(finding["severity"] == severity && words(finding).contains(text), "{finding:#}");
}

/// A task with a lifecycle hook, to put in a group.
fn hook(hook: &str, script: &str) -> String {
    format!(
        "task \"{hook}\" {{\n driver = \"raw_exec\"\n lifecycle {{ hook = \"{hook}\" }}\n \
         config {{\n command = \"/bin/sh\"\n args = [\"-c\", \"{script}\"]\n}}\n}}"
    )
}
