//! Where a command that only reads gets its report: from the node, or from a saved snapshot.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use opsctl::client::Address;
use opsctl::diagnose::{Ignore, Options, Report, diagnose};
use opsctl::model::{Snapshot, duration};
use opsctl::survey::{Depth, Surveyor, stored};

use super::context::block_on;
use super::{Context, Failure};

#[derive(Args)]
pub(super) struct Source {
    /// Replay what `doctor --save` or `--bundle` wrote, instead of looking at a node
    #[arg(long, value_name = "SNAPSHOT")]
    pub from: Option<PathBuf>,

    #[command(flatten)]
    checks: Checks,

    /// If the node's agent is down, ask this Nomad server what became of its allocations
    #[arg(long, value_name = "ADDRESS", conflicts_with = "from")]
    server: Option<Address>,

    /// Give up on whatever has not answered by then
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "from")]
    timeout: Option<Duration>,
}

#[derive(Args)]
pub(super) struct Checks {
    /// Do not report this code, or this code for one job. Can be repeated
    #[arg(long, value_name = "CODE[:JOB]", value_delimiter = ',')]
    ignore: Vec<Ignore>,

    /// How long an allocation or a drain may wait with no cause [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pending_after: Option<Duration>,
}

impl Checks {
    pub(super) fn options(&self) -> Options {
        let pending_after = self.pending_after.unwrap_or(Options::default().pending_after);
        Options { pending_after, ignore: self.ignore.clone(), only: None }
    }
}

impl Source {
    pub(super) fn options(&self) -> Options {
        self.checks.options()
    }

    pub(super) fn saved(&self) -> Result<Option<Snapshot>, Failure> {
        self.from.as_deref().map(stored::load).transpose().map_err(Failure::bad_input)
    }

    pub(super) fn surveyor(&self, context: &Context) -> Result<Surveyor, Failure> {
        let mut target = context.connection.target()?;
        target.settings.timeout = self.timeout.unwrap_or(target.settings.timeout);
        let mut surveyor = Surveyor::new(target);
        surveyor.server = self.server.clone();
        surveyor.history = Some(context.history.clone());
        Ok(surveyor)
    }

    pub(super) fn survey(&self, context: &Context, depth: Depth) -> Result<Report, Failure> {
        self.survey_only(context, depth, None)
    }

    /// `only` names the allocations to report on, in place of the whole node.
    pub(super) fn survey_only(
        &self,
        context: &Context,
        depth: Depth,
        only: Option<String>,
    ) -> Result<Report, Failure> {
        let options = Options { only, ..self.options() };
        if let Some(snapshot) = self.saved()? {
            return Ok(diagnose(snapshot, &options));
        }
        let mut surveyor = self.surveyor(context)?;
        surveyor.depth = depth;
        block_on(async { Ok(self.survey_in_time(&mut surveyor, &options).await) })
    }

    /// `--timeout` starts anew with each call.
    pub(super) async fn survey_with(&self, surveyor: &mut Surveyor) -> Report {
        self.survey_in_time(surveyor, &self.options()).await
    }

    async fn survey_in_time(&self, surveyor: &mut Surveyor, options: &Options) -> Report {
        if let Some(limit) = self.timeout {
            surveyor.give_up_after(limit);
        }
        surveyor.survey(options).await
    }
}
