//! Messages about a task's use of resources.

use std::collections::BTreeMap;

use prost::Message;

use super::Time;

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct WatchStats {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, optional, tag = 2)]
    pub interval: Option<Time>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct StatsReply {
    #[prost(message, optional, tag = 1)]
    pub stats: Option<Stats>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct Stats {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(message, optional, tag = 2)]
    pub time: Option<Time>,
    #[prost(message, optional, tag = 3)]
    pub total: Option<ResourceUsage>,
    #[prost(btree_map = "string, message", tag = 4)]
    pub by_pid: BTreeMap<String, ResourceUsage>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct ResourceUsage {
    #[prost(message, optional, tag = 1)]
    pub cpu: Option<CpuUsage>,
    #[prost(message, optional, tag = 2)]
    pub memory: Option<MemoryUsage>,
}

/// Percentages are of one core.
#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct CpuUsage {
    #[prost(double, tag = 1)]
    pub system_percent: f64,
    #[prost(double, tag = 2)]
    pub user_percent: f64,
    #[prost(double, tag = 3)]
    pub mhz: f64,
    #[prost(double, tag = 6)]
    pub percent: f64,
    /// 0, 1 and 5 stand for the three percentages.
    #[prost(int32, repeated, tag = 7)]
    pub measured: Vec<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::driver) struct MemoryUsage {
    #[prost(uint64, tag = 1)]
    pub rss: u64,
    /// 0 stands for `rss`.
    #[prost(int32, repeated, tag = 6)]
    pub measured: Vec<i32>,
}
