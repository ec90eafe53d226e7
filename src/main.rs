//! The `opsctl` program. Commands and the TUI are mounted here, out of the library's reach.

#[path = "../commands/mod.rs"]
mod commands;

fn main() -> std::process::ExitCode {
    commands::main()
}
