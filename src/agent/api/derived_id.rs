//! Ids for what Nomad stores and the agent only works out: evaluations and deployments.

use std::fmt;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::agent::state::{JobState, State};

/// Written as a UUID: four bytes of checksum, then six for each number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DerivedId {
    /// The job's `create_index`, which no other job has.
    pub job: u64,
    pub index: u64,
}

impl DerivedId {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let bits = Uuid::try_parse(text).ok()?.as_u128();
        let number = |shift: u32| (bits >> shift) as u64 & 0xffff_ffff_ffff;
        Some(Self { job: number(48), index: number(0) })
            .filter(|derived_id| derived_id.to_string() == text)
    }

    /// `None` once the job has been forgotten.
    pub(super) fn job(self, state: &State) -> Option<&JobState> {
        state.jobs.values().map(Arc::as_ref).find(|job| job.create_index == self.job)
    }
}

impl fmt::Display for DerivedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = (u128::from(self.job) << 48 | u128::from(self.index)).to_be_bytes();
        // The checksum comes first because people are shown only the first eight digits.
        let checksum = Sha256::digest(bytes);
        bytes[..4].copy_from_slice(&checksum[..4]);
        Uuid::from_bytes(bytes).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_reads_back_and_another_uuid_does_not() {
        let derived_id = DerivedId { job: 7, index: 1 << 40 };
        assert_eq!(DerivedId::parse(&derived_id.to_string()), Some(derived_id));
        assert_eq!(DerivedId::parse("e36321aa-5691-ce74-65bd-ae98e32edd65"), None);
    }
}
