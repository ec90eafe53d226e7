//! Diagnosis on real Nomad.

mod access;
mod dead_executor;
mod faults;
mod foreign;
mod healthy;
