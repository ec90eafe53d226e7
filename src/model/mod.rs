//! Jobs, allocations, nodes, processes and snapshots: plain data.

mod allocation;
mod check;
pub(crate) mod constraint;
mod container;
mod death;
mod digest;
mod driver;
mod driver_setup;
pub mod duration;
pub(crate) mod encoding;
pub(crate) mod environment;
mod event;
mod finding;
mod host;
mod id;
mod identity;
pub mod job;
mod job_change;
mod job_placement;
mod node;
pub mod path;
pub(crate) mod placement;
mod problem;
mod process;
mod query;
mod redact;
mod restart;
mod rollout;
mod run;
pub mod run_cgroup;
mod signal;
mod slot;
mod snapshot;
mod task_ref;
pub mod termination;
pub mod text;
mod tree;

pub use allocation::{
    AdoptedFrom, Allocation, ClientStatus, DesiredStatus, NetworkMode, PortMapping, Scheduler,
    StopPolicy, TaskEvent, TaskState, TaskStatus,
};
pub(crate) use allocation::{SYSBATCH_IS_NOT_REPLACED, TIMED_OUT};
pub use check::{CheckResult, CheckStatus};
pub(crate) use container::container_of_cgroup;
pub use container::{
    Collector, Container, ContainerNetwork, ContainerView, Engine, EngineAnswer, EngineKind,
    EngineSettings, Forward, MountSource,
};
pub use death::{Cause, Death, ExitStatus, OomKill};
pub use digest::digest;
pub(crate) use digest::digest_bits;
pub use driver::{DriverFolder, DriverName, DriverRun};
pub(crate) use driver_setup::{DriverHealth, PluginSetup};
pub use event::{Event, EventKind, Subject};
pub use finding::{Code, Finding, Severity};
pub use host::{Disk, Host, Platform};
pub use id::{AllocId, ContainerId, FindingId, NodeId, RunId};
pub use identity::{BootId, Identity, Pid, Ticks};
pub use job_change::{GroupPlan, JobChange, JobPlan, JobVersion};
pub use job_placement::JobPlacement;
pub(crate) use node::release_series;
pub use node::{
    Agent, AgentKind, Drain, DrainDeadline, DrainMeta, DrainRecord, DrainSpec, DrainStatus, Node,
    NodeListing,
};
pub use problem::{Problem, Unchecked};
pub(crate) use process::RUN_ID_VARIABLE;
pub use process::{
    CgroupPath, EntryId, FileId, Holdings, LocalSocket, Lock, LockState, LogonId, Namespaces,
    Output, Port, Process, ProcessState, Protocol, TASK_VARIABLES, UserId,
};
pub use query::AllocQuery;
pub use redact::{redact, redact_text};
pub use restart::{Feature, JobsByFeature, RestartFacts, Servers, Unit};
pub(crate) use rollout::has_timed_out;
pub use rollout::{
    Deployment, Evaluation, GroupStatus, JobListing, JobStatus, Reason, Rollout, RolloutState,
    UptimeTracker, explain,
};
pub use run::{ContainmentKind, RunRecord, RunStanding};
pub use signal::Signal;
pub use slot::Slot;
pub use snapshot::{Locality, Observation, Snapshot, Unlisted};
pub use task_ref::TaskRef;
pub use tree::{Links, ProcessTree};
