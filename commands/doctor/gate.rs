//! The flags that make `doctor` an upgrade gate, and the checking and waiting for it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use opsctl::diagnose::{Report, Verdict};
use opsctl::model::text::span;
use opsctl::model::{Finding, Locality, Pid, Problem, Severity, duration};
use opsctl::survey::{Depth, stored};
use opsctl::upgrade::{self, Assessment, Baseline, Comparison, TaskResult, Version};

use super::gate_text;
use crate::commands::context::block_on;
use crate::commands::source::Source;
use crate::commands::{Context, Failure, Spinner};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(next_help_heading = "Upgrade gates")]
#[command(group = clap::ArgGroup::new("gate").multiple(true).args(["target_version", "baseline"]))]
pub(super) struct Gate {
    /// Before an upgrade: say whether to restart in place (exit 0), drain first (1) or fix first (2)
    ///
    /// With --baseline: fail unless the agent runs this version.
    #[arg(long, value_name = "VERSION")]
    target_version: Option<Version>,

    /// After an upgrade: say what became of each task since --save wrote this
    #[arg(long, value_name = "SNAPSHOT")]
    baseline: Option<PathBuf>,

    /// Check again for up to this long while something is faulty or unknown
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "from")]
    wait: Option<Duration>,

    /// Pass only once this long has gone by with no fault and no further restart; else exit 6
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, conflicts_with = "from")]
    stable_for: Option<Duration>,

    /// Which findings fail a gate [default: any]
    #[arg(long, value_enum, value_name = "WHICH", requires = "gate")]
    fail_on: Option<FailOn>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FailOn {
    /// All of them
    Any,
    /// Those that were not there before the upgrade
    New,
}

/// One observation of the node, and all that was concluded from it.
#[derive(Default)]
pub(super) struct Examination {
    pub report: Report,
    pub before: Option<Assessment>,
    pub after: Option<Comparison>,
    /// The node did not stay as it was for `--stable-for`.
    pub unsteady: bool,
}

impl Examination {
    pub(super) fn verdict(&self) -> Verdict {
        let verdict = match (&self.before, &self.after) {
            (_, Some(comparison)) => comparison.verdict,
            (Some(assessment), None) => assessment.verdict.into(),
            (None, None) => self.report.verdict(),
        };
        if self.report.is_complete() { verdict } else { verdict.max(Verdict::Incomplete) }
    }

    /// What changes if the agent or a task of the baseline restarts.
    fn processes(&self) -> (Locality, Vec<Pid>) {
        let tasks = self.after.iter().flat_map(|comparison| &comparison.tasks);
        let restarted = tasks.filter(|task| task.result == TaskResult::Restarted);
        (self.report.observation().locality, restarted.flat_map(|task| task.pids.clone()).collect())
    }
}

impl Gate {
    /// `is_saved`: the snapshot will be written, so more processes are read in full.
    pub(super) fn examine(
        &self,
        source: &Source,
        is_saved: bool,
        context: &Context,
    ) -> Result<Examination, Failure> {
        let load = |path| Baseline::new(stored::load(path)?, &source.options());
        let baseline =
            self.baseline.as_deref().map(load).transpose().map_err(Failure::bad_input)?;
        let baseline = baseline.as_ref();
        if source.from.is_some() {
            return self.judge(source.survey(context, Depth::Tasks)?, baseline);
        }
        let mut surveyor = source.surveyor(context)?;
        surveyor.depth = if is_saved { Depth::Tasks } else { Depth::Candidates };
        let examine = async || {
            let mut report = source.survey_with(&mut surveyor).await;
            if let Some(baseline) = baseline {
                surveyor.add_departures(&mut report.analysis, baseline.observation()).await;
            } else if self.target_version.is_some() {
                surveyor.add_restart_facts(&mut report.analysis).await;
            }
            self.judge(report, baseline)
        };
        block_on(self.settle(examine))
    }

    fn judge(
        &self,
        mut report: Report,
        baseline: Option<&Baseline>,
    ) -> Result<Examination, Failure> {
        let target = self.target_version.as_ref();
        let fail_on = match self.fail_on {
            Some(FailOn::Any) | None => upgrade::FailOn::Any,
            Some(FailOn::New) => upgrade::FailOn::New,
        };
        let after = baseline.map(|baseline| baseline.compare(&report, target, fail_on));
        let after = after.transpose().map_err(Failure::bad_input)?;
        let before = target.filter(|_| after.is_none());
        let before = before.map(|target| upgrade::assess(&report, target, fail_on));
        report.unchecked.extend(before.iter().flat_map(Assessment::unchecked));
        report.unchecked.extend(after.iter().flat_map(Comparison::unchecked));
        Ok(Examination { report, before, after, unsteady: false })
    }

    /// A finding may clear, as when an agent finishes reattaching. A restart or a move never does.
    fn is_worth_waiting(&self, found: &Examination) -> bool {
        let lenient = found.after.as_ref().filter(|_| matches!(self.fail_on, Some(FailOn::New)));
        let counts = |finding: &Finding| {
            finding.severity > Severity::Info
                && lenient.is_none_or(|it| !it.old_findings.contains(&finding.id))
        };
        found.verdict() > Verdict::Warnings
            || found.before.is_none() && found.report.findings.iter().any(counts)
    }

    /// A stable period may begin until `--wait` is over, and is then watched to its end.
    async fn settle(
        &self,
        mut examine: impl AsyncFnMut() -> Result<Examination, Failure>,
    ) -> Result<Examination, Failure> {
        let mut found = examine().await?;
        if self.wait.is_none() && self.stable_for.is_none() {
            return Ok(found);
        }
        let (wait, stable_for) =
            (self.wait.unwrap_or_default(), self.stable_for.unwrap_or_default());
        let (start, spinner) = (Instant::now(), Spinner::start(""));
        let mut stable_since: Option<(Instant, _)> = None;
        loop {
            let is_late = start.elapsed() >= wait;
            if self.is_worth_waiting(&found) {
                if is_late {
                    return Ok(found);
                }
                stable_since = None;
                spinner.set_message(gate_text::headline(&found));
            } else {
                let processes = found.processes();
                let changed = stable_since.take_if(|(_, earlier)| *earlier != processes).is_some();
                if changed && is_late {
                    found.report.error = Some(Problem::new(
                        format!("the agent or a task restarted within {}", span(stable_for)),
                        "look at the tasks that are listed as restarted, or raise --wait",
                    ));
                    return Ok(Examination { unsteady: true, ..found });
                }
                let steady = stable_since.get_or_insert((Instant::now(), processes)).0.elapsed();
                if steady >= stable_for {
                    return Ok(found);
                }
                spinner.set_message(format!("steady for {} of {}", span(steady), span(stable_for)));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            found = examine().await?;
        }
    }
}
