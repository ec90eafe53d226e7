//! Messages about the life of a task.

use std::collections::BTreeMap;

use prost::Message;

use super::Time;

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct StartTask {
    /// A [`TaskConfig`]. It stays encoded, so that the handle can return all of it.
    #[prost(bytes, tag = 1)]
    pub config: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Started {
    #[prost(message, optional, tag = 3)]
    pub handle: Option<TaskHandle>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct RecoverTask {
    #[prost(message, optional, tag = 2)]
    pub handle: Option<TaskHandle>,
}

/// What Nomad saves in order to recover a task.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct TaskHandle {
    /// That of `state`.
    #[prost(int32, tag = 1)]
    pub version: i32,
    /// A [`TaskConfig`]. Nomad does not save its `settings`.
    #[prost(bytes, tag = 2)]
    pub config: Vec<u8>,
    /// 1 is running.
    #[prost(int32, tag = 3)]
    pub status: i32,
    #[prost(bytes, tag = 4)]
    pub state: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct TaskConfig {
    /// It is new at each start.
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub name: String,
    /// The task's `config` block, as MessagePack.
    #[prost(bytes, tag = 3)]
    pub settings: Vec<u8>,
    #[prost(btree_map = "string, string", tag = 4)]
    pub env: BTreeMap<String, String>,
    #[prost(message, optional, tag = 6)]
    pub resources: Option<Resources>,
    #[prost(string, tag = 9)]
    pub user: String,
    #[prost(string, tag = 10)]
    pub alloc_folder: String,
    /// `/dev/null` if the job has disabled logs.
    #[prost(string, tag = 11)]
    pub stdout_path: String,
    #[prost(string, tag = 15)]
    pub alloc_id: String,
    #[prost(message, optional, tag = 16)]
    pub network: Option<Network>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Network {
    #[prost(string, tag = 2)]
    pub namespace_path: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Resources {
    #[prost(message, optional, tag = 1)]
    pub allocated: Option<Allocated>,
    #[prost(message, optional, tag = 2)]
    pub linux: Option<LinuxResources>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Allocated {
    #[prost(message, optional, tag = 2)]
    pub memory: Option<Memory>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Memory {
    #[prost(int64, tag = 2)]
    pub mb: i64,
    /// 0: it is not set. -1: there is no limit.
    #[prost(int64, tag = 3)]
    pub max_mb: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct LinuxResources {
    #[prost(int64, tag = 3)]
    pub cpu_shares: i64,
    /// The reserved ones, such as `2,3`.
    #[prost(string, tag = 6)]
    pub cores: String,
    /// `cpu_shares` divided by the node's MHz.
    #[prost(double, tag = 8)]
    pub share_of_node: f64,
    /// On v2 the task's cgroup, and on v1 its cpuset.
    #[prost(string, tag = 9)]
    pub cgroup: String,
}

/// The request of each call that needs only the task.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct TaskId {
    #[prost(string, tag = 1)]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Exited {
    #[prost(message, optional, tag = 1)]
    pub status: Option<ExitStatus>,
    #[prost(string, tag = 2)]
    pub error: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ExitStatus {
    #[prost(int32, tag = 1)]
    pub code: i32,
    #[prost(int32, tag = 2)]
    pub signal: i32,
    #[prost(bool, tag = 3)]
    pub is_oom_kill: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct StopTask {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, optional, tag = 2)]
    pub timeout: Option<Time>,
    #[prost(string, tag = 3)]
    pub signal: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct DestroyTask {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(bool, tag = 2)]
    pub is_forced: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct SignalTask {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub signal: String,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct TaskEvent {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(string, tag = 2)]
    pub alloc_id: String,
    #[prost(string, tag = 3)]
    pub task: String,
    #[prost(message, optional, tag = 4)]
    pub time: Option<Time>,
    #[prost(string, tag = 5)]
    pub message: String,
}

/// The reply to `Wait` from an executor of Nomad's own.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct BuiltInExited {
    #[prost(message, optional, tag = 1)]
    pub process: Option<BuiltInStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct BuiltInStatus {
    #[prost(int32, tag = 2)]
    pub code: i32,
    #[prost(int32, tag = 3)]
    pub signal: i32,
}
