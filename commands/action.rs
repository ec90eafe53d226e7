//! How an action runs on the command line: plan, confirm, act, report.

use std::cell::RefCell;

use clap::Args;
use crossterm::style::Color;
use opsctl::client::Session;
use opsctl::diagnose::{AgentSummary, Options, Report};
use opsctl::model::text::shorten;
use opsctl::model::{Observation, Problem};
use opsctl::remedy::{self, Action, Plan, ProcessSummary, Progress};
use opsctl::survey::Surveyor;
use serde::Serialize;

use super::document::Document;
use super::{CommandResult, Context, Exit, Failure, Spinner, Text, findings};

#[derive(Args, Clone, Copy)]
pub(super) struct Consent {
    /// Show the plan and stop
    #[arg(long)]
    pub dry_run: bool,

    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

/// Public format: the keys of an action's JSON document. They are filled in as it goes, so that a
/// failure still reports what was done before it.
#[derive(Default, Serialize)]
pub(super) struct Attempt {
    pub changed: bool,
    dry_run: bool,
    pub plan: Option<Plan>,
    pub outcome: Option<remedy::Outcome>,
}

/// Runs a repair, which starts with a survey of the node.
pub(super) async fn perform(action: Action, consent: Consent, context: &Context) -> CommandResult {
    let (mut attempt, mut report) = (Attempt::new(consent.dry_run), Report::default());
    let ended = attempt.repair(action, consent.yes, &mut report, context).await;
    let mut document = Document::new(&report, attempt);
    // An action can succeed although its survey had an error.
    document.error = None;
    context.console.conclude(document, ended.map(|()| Exit::Ok))
}

impl Attempt {
    pub(super) fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    async fn repair(
        &mut self,
        mut action: Action,
        yes: bool,
        report: &mut Report,
        context: &Context,
    ) -> Result<(), Failure> {
        if !self.dry_run {
            context.may_act()?;
        }
        let mut surveyor = Surveyor::new(context.connection.target()?);
        if let Action::Reap(reap) = &action {
            surveyor.server.clone_from(&reap.server);
        }
        let spinner = Spinner::start("looking at the node");
        *report = surveyor.survey(&Options::default()).await;
        action.read_cluster(&mut surveyor, report).await;
        drop(spinner);
        self.plan = action.plan_remaining(report, &context.audit)?;
        self.confirm_and_apply(yes, &mut surveyor, report, context).await
    }

    /// Shows the plan, asks, acts and reports.
    pub(super) async fn confirm_and_apply(
        &mut self,
        yes: bool,
        surveyor: &mut Surveyor,
        report: &Report,
        context: &Context,
    ) -> Result<(), Failure> {
        let console = context.console;
        let Some(plan) = &self.plan else {
            console.narrate("nothing to do: that has been dealt with already");
            return Ok(());
        };
        console.narrate(describe(plan, report, context));
        if self.dry_run || plan.is_empty() {
            return Ok(());
        }
        if console.json && !yes {
            preview(plan, report, context);
        }
        context.confirm(&format!("{} on {}?", plan.title, plan.agent.place()), yes)?;
        let result = self.apply(surveyor, context).await;
        if let Some(outcome) = &self.outcome {
            outcome.notes.iter().for_each(|note| console.narrate(note));
            if !outcome.survivors.is_empty() {
                console.narrate(processes(&outcome.survivors));
            }
        }
        let word = if self.changed { "done" } else { "nothing changed" };
        result.map(|()| console.narrate(console.paint(word, Color::Green)))
    }

    /// Applies a confirmed plan on the session's agent. Returns the text that reports success.
    pub(super) async fn run(
        &mut self,
        plan: Plan,
        session: &Session,
        context: &Context,
    ) -> Result<Text, Failure> {
        self.plan = Some(plan);
        self.apply(&mut surveyor_of(session, context)?, context).await?;
        let notes = self.outcome.iter().flat_map(|outcome| &outcome.notes);
        Ok(Text::lines(notes) + ", on " + session.name())
    }

    /// As [`Self::run`], for an action that needs the terminal to itself.
    pub(super) async fn run_quietly(
        &mut self,
        plan: Plan,
        session: &Session,
        context: &Context,
    ) -> CommandResult {
        let applied =
            plan.apply(&mut surveyor_of(session, context)?, &context.audit, &|_| {}).await;
        self.note(applied, context).map(|()| Exit::Ok)
    }

    /// Applies the plan, and shows its progress and its warnings.
    async fn apply(&mut self, surveyor: &mut Surveyor, context: &Context) -> Result<(), Failure> {
        let (Some(plan), console) = (&self.plan, context.console) else { return Ok(()) };
        let (spinner, last_step) = (Spinner::start(""), RefCell::new(String::new()));
        let show = |progress: Progress| {
            spinner.set_message(progress.to_string());
            // Without a terminal, each step is printed once.
            if spinner.is_hidden()
                && !console.json
                && last_step.replace(progress.step.clone()) != progress.step
            {
                console.note(progress.to_string());
            }
        };
        let applied = plan.apply(surveyor, &context.audit, &show).await;
        drop(spinner);
        self.note(applied, context)
    }

    fn note(
        &mut self,
        applied: Result<remedy::Outcome, Problem>,
        context: &Context,
    ) -> Result<(), Failure> {
        let console = context.console;
        let outcome = applied.map_err(|problem| Failure { exit: Exit::Failed, problem })?;
        let outcome = self.outcome.insert(outcome);
        self.changed = outcome.changed;
        outcome.warnings.iter().for_each(|warning| console.note(format!("warning: {warning}")));
        let exit = outcome.ending.into();
        outcome.problem.clone().map_or(Ok(()), |problem| Err(Failure { exit, problem }))
    }
}

/// Surveys the session's agent, whichever agents have come or gone since it was found.
pub(super) fn surveyor_of(session: &Session, context: &Context) -> Result<Surveyor, Failure> {
    Ok(Surveyor::new(context.connection.target()?).with_client(session.client.clone()))
}

/// A report that only names the agent, for a command that does not survey the node.
pub(super) fn unsurveyed(session: &Session) -> Report {
    let observation = Observation {
        agent: Some(session.agent.clone()),
        address: Some(session.client.address().to_string()),
        host: opsctl::os::host().unwrap_or_default(),
        ..Observation::default()
    };
    Report { agent: AgentSummary::of(&observation), ..Report::default() }
}

/// Shows the plan on stderr, where stdout is reserved for the result.
pub(super) fn preview(plan: &Plan, report: &Report, context: &Context) {
    context.console.note(page(plan, report, &context.without_colour()));
}

pub(super) fn describe(plan: &Plan, report: &Report, context: &Context) -> Text {
    page(plan, report, context).with_empty_line()
}

fn page(plan: &Plan, report: &Report, context: &Context) -> Text {
    let section = |title: &str, lines: &[String]| {
        let items = lines.iter().map(|line| format!("  - {line}"));
        (!lines.is_empty()).then(|| Text::lines([format!("{title}:")].into_iter().chain(items)))
    };
    let blocks = [
        section(&plan.title, &plan.steps).or_else(|| Some("nothing to do".into())),
        Some(&plan.processes).filter(|it| !it.is_empty()).map(|it| processes(it)),
        section("Left alone", &plan.left_alone),
        section("Afterwards", &plan.follows),
        Some(findings::unchecked(context, report)).filter(|_| !report.is_complete()),
    ];
    findings::page(report, blocks.into_iter().flatten())
}

fn processes(processes: &[ProcessSummary]) -> Text {
    let row = |it: &ProcessSummary| {
        [format!("    {}", it.pid), it.user.clone(), shorten(&it.command, 56).into_owned()]
    };
    Text::table(&["    PID", "USER", "COMMAND"], processes.iter().map(row))
}
