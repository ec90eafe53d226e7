//! Holds the current build to what was released. See `fixtures/released/README.md`.

mod api;
mod commands;
mod contract;
mod documents;
mod record;
mod stored;
mod upgrade;

use std::path::{Path, PathBuf};

const RELEASE: &str = "0.1.0";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released").join(RELEASE).join(name)
}
