//! Messages of script checks and of `alloc exec`.

use prost::Message;

use super::{ExitStatus, Time};

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Script {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, repeated, tag = 2)]
    pub command: Vec<String>,
    #[prost(message, optional, tag = 3)]
    pub timeout: Option<Time>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ScriptResult {
    #[prost(bytes, tag = 1)]
    pub output: Vec<u8>,
    #[prost(message, optional, tag = 3)]
    pub status: Option<ExitStatus>,
}

/// The first has `setup`. One without any field is a heartbeat.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ExecInput {
    #[prost(message, optional, tag = 1)]
    pub setup: Option<ExecSetup>,
    #[prost(message, optional, tag = 2)]
    pub size: Option<TerminalSize>,
    #[prost(message, optional, tag = 3)]
    pub stdin: Option<Chunk>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ExecSetup {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, repeated, tag = 2)]
    pub command: Vec<String>,
    #[prost(bool, tag = 3)]
    pub has_terminal: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct TerminalSize {
    #[prost(int32, tag = 1)]
    pub rows: i32,
    #[prost(int32, tag = 2)]
    pub columns: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ExecOutput {
    #[prost(message, optional, tag = 1)]
    pub stdout: Option<Chunk>,
    #[prost(message, optional, tag = 2)]
    pub stderr: Option<Chunk>,
    #[prost(bool, tag = 3)]
    pub has_exited: bool,
    #[prost(message, optional, tag = 4)]
    pub status: Option<ExitStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Chunk {
    #[prost(bytes, tag = 1)]
    pub bytes: Vec<u8>,
    #[prost(bool, tag = 2)]
    pub is_last: bool,
}
