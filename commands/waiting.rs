//! The flags of the commands that wait for the agent to do as it was asked.

use std::time::Duration;

use opsctl::model::duration;

#[derive(clap::Args)]
pub(super) struct WaitArgs {
    /// Return as soon as the agent has accepted the request
    #[arg(long)]
    detach: bool,

    /// Stop waiting after this long, with exit code 6. The agent carries on
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse)]
    timeout: Option<Duration>,
}

impl WaitArgs {
    /// `None`: do not wait.
    pub(super) fn limit(&self) -> Option<Duration> {
        self.timeout.filter(|_| !self.detach)
    }
}
