//! The `opsctl` program. Commands and the TUI are mounted here, out of the library's reach.

#[path = "../commands/mod.rs"]
mod commands;
#[path = "../ui/mod.rs"]
mod ui;

fn main() -> std::process::ExitCode {
    opsctl::os::run_if_helper();
    commands::main()
}
