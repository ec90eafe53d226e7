//! Every decision that the agent makes. No I/O, no clock and no randomness of its own.
//!
//! A [`Turn`] takes the state, some requests and events, and the time. It returns the next state,
//! and the effects to perform once that state is on disk.

mod admission;
mod collect;
mod context;
mod deployment;
mod drain;
mod health;
mod lifecycle;
mod observe;
mod periodic;
mod placement;
mod preview;
mod report;
mod request;
mod retry;
mod settle;
mod tasks;
#[cfg(test)]
mod tests;
mod turn;

pub(crate) use self::context::{Context, Effect, Now};
pub(crate) use self::preview::preview;
pub(crate) use self::report::{FileStatus, Report};
pub(crate) use self::request::{Accepted, Refusal, Request};
pub(crate) use self::turn::{Agenda, Turn};
