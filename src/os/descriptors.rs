//! How much of what a process has open is read.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Descriptors {
    None,
    /// Its files, sockets and locks.
    Open,
    /// Also the lock that it waits for. Finding that means reading every thread.
    OpenAndAwaited,
}
