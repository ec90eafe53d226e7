//! Which renderings of its templates a task knows of. This outlasts the agent, so that the next one
//! neither restarts the task for nothing nor misses a change.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::render::Inputs;
use crate::agent::instance::TaskFolder;
use crate::model::digest_bits;
use crate::os;

/// Digests, since the inputs and the text can be secret.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RenderDigest {
    inputs: u64,
    text: u64,
}

impl RenderDigest {
    pub(super) fn of(inputs: &Inputs, text: &str) -> Self {
        Self {
            inputs: digest_bits(&serde_json::json!(inputs).to_string()),
            text: digest_bits(text),
        }
    }

    /// The text alone can change too, as with `timestamp`.
    pub(super) fn differs_from(self, other: Self) -> bool {
        self.inputs != other.inputs && self.text != other.text
    }
}

/// One for each template.
pub(super) fn load(folder: &TaskFolder) -> io::Result<Vec<Option<RenderDigest>>> {
    Ok(serde_json::from_reader(io::BufReader::new(os::open_beneath(
        &folder.allocation,
        &path(folder),
    )?))?)
}

pub(super) fn save(folder: &TaskFolder, digests: &[Option<RenderDigest>]) -> io::Result<()> {
    os::write_beneath(
        &folder.allocation,
        &path(folder),
        &serde_json::to_vec(digests)?[..],
        0o600,
        None,
    )
}

fn path(folder: &TaskFolder) -> PathBuf {
    format!(".{}.rendered", folder.task).into()
}
