//! The way that every repair goes on the command line: plan, confirm, act, report.

use std::cell::RefCell;

use clap::Args;
use crossterm::style::Color;
use opsctl::diagnose::{Options, Report};
use opsctl::model::Problem;
use opsctl::model::text::{printable, shorten};
use opsctl::remedy::{self, Action, Ending, Plan, Refusal, RefusalKind, Touched};
use opsctl::survey::Surveyor;
use serde::Serialize;

use super::context::block_on;
use super::document::Document;
use super::{Context, Exit, Failure, Outcome, findings};

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Show the plan and stop
    #[arg(long)]
    pub dry_run: bool,

    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Serialize)]
struct Body<'a> {
    changed: bool,
    dry_run: bool,
    plan: Option<&'a Plan>,
    outcome: Option<&'a remedy::Outcome>,
}

/// How far an action got.
#[derive(Default)]
struct Course {
    report: Report,
    plan: Option<Plan>,
    outcome: Option<remedy::Outcome>,
}

pub fn perform(action: Action, consent: Consent, context: &Context) -> Outcome {
    let mut course = Course::default();
    let ended = block_on(course.run(action, consent, context));
    if !context.console.json {
        return ended.map(|()| Exit::Ok);
    }
    let Course { report, plan, outcome } = &course;
    let changed = outcome.as_ref().is_some_and(|outcome| outcome.changed);
    let body =
        Body { changed, dry_run: consent.dry_run, plan: plan.as_ref(), outcome: outcome.as_ref() };
    let failure = ended.err();
    context
        .console
        .document(&Document::new(report, body).failing(failure.as_ref().map(|it| &it.problem)));
    Ok(failure.map_or(Exit::Ok, |failure| failure.exit))
}

impl Course {
    async fn run(
        &mut self,
        mut action: Action,
        consent: Consent,
        context: &Context,
    ) -> Result<(), Failure> {
        let console = context.console;
        let say = |text: String| {
            if !console.json {
                console.say(text)
            }
        };
        if !consent.dry_run {
            context.may_act()?;
        }
        let mut surveyor = Surveyor::new(context.connection.target()?);
        let spinner = console.spinner("looking at the node");
        let report = surveyor.survey(&Options::default()).await;
        action.read_cluster(&mut surveyor, &report).await;
        spinner.finish_and_clear();
        self.report = report;
        let Some(plan) = plan(action, &self.report, context)? else {
            say("nothing to do: that has been dealt with already".to_owned());
            return Ok(());
        };
        let plan = self.plan.insert(plan);
        say(describe(plan, &self.report, context));
        if consent.dry_run || plan.is_empty() {
            return Ok(());
        }
        if console.json && !consent.yes {
            // The question needs its plan, and stdout is the document's.
            describe(plan, &self.report, &context.without_colour())
                .lines()
                .for_each(|line| console.note(line));
        }
        context.confirm(&format!("{} on {}?", plan.title, plan.agent.place()), consent.yes)?;

        let outcome = self.outcome.insert(apply(plan, &mut surveyor, context).await?);
        outcome.notes.iter().for_each(|note| say(printable(note).into_owned()));
        if !outcome.survivors.is_empty() {
            say(processes(&outcome.survivors, context));
        }
        result(outcome)?;
        say(console.paint(if outcome.changed { "done" } else { "nothing changed" }, Color::Green));
        Ok(())
    }
}

/// Applies a confirmed plan, showing its progress and its warnings.
pub async fn apply(
    plan: &Plan,
    surveyor: &mut Surveyor,
    context: &Context,
) -> Result<remedy::Outcome, Failure> {
    let console = context.console;
    let spinner = console.spinner("");
    let last = RefCell::new(String::new());
    let progress = |line: &str| {
        spinner.set_message(printable(line).into_owned());
        // A log gets each stage once, without its ticking clock.
        let stage = line.split(';').next().unwrap_or_default().to_owned();
        if spinner.is_hidden() && !console.json && last.replace(stage.clone()) != stage {
            console.note(line);
        }
    };
    let applied = plan.apply(surveyor, &context.audit, &progress).await;
    spinner.finish_and_clear();
    let outcome = applied.map_err(|problem| Failure { exit: Exit::Failed, problem })?;
    outcome.warnings.iter().for_each(|warning| console.note(format!("warning: {warning}")));
    Ok(outcome)
}

pub fn result(outcome: &remedy::Outcome) -> Result<(), Failure> {
    let exit = match outcome.ending {
        Ending::Done => return Ok(()),
        Ending::Refused => Exit::Refused,
        Ending::Unverified => Exit::Blind,
        Ending::Survived => Exit::Survived,
        Ending::GaveUp => Exit::GaveUp,
        Ending::Failed => Exit::Failed,
    };
    let unexplained = || Problem::new("it did not work", "run `opsctl doctor`");
    Err(Failure { exit, problem: outcome.problem.clone().unwrap_or_else(unexplained) })
}

/// `None`: every target is one that an earlier action has dealt with.
fn plan(mut action: Action, report: &Report, context: &Context) -> Result<Option<Plan>, Failure> {
    loop {
        let Refusal { kind, problem } = match action.plan(report) {
            Ok(plan) => return Ok(Some(plan)),
            Err(refusal) => refusal,
        };
        let exit = match kind {
            RefusalKind::Unknown(target)
                if context.audit.has_settled(&action, &target).map_err(Failure::blind)? =>
            {
                let Some(rest) = action.without(&target) else { return Ok(None) };
                action = rest;
                continue;
            }
            RefusalKind::Unknown(_) => Exit::Usage,
            RefusalKind::Blind => Exit::Blind,
            RefusalKind::Forbidden => Exit::Refused,
        };
        return Err(Failure { exit, problem });
    }
}

pub fn describe(plan: &Plan, report: &Report, context: &Context) -> String {
    let section = |title: &str, lines: &[String]| {
        let lines = lines.iter().map(|line| format!("\n  - {}", printable(line)));
        Some(lines.collect::<String>())
            .filter(|it| !it.is_empty())
            .map(|lines| format!("{title}:{lines}"))
    };
    let blocks = [
        Some(printable(&plan.agent.to_string()).into_owned()),
        section(&printable(&plan.title), &plan.steps).or_else(|| Some("nothing to do".to_owned())),
        Some(&plan.processes).filter(|it| !it.is_empty()).map(|it| processes(it, context)),
        section("Left alone", &plan.left_alone),
        section("Afterwards", &plan.follows),
        Some(findings::unchecked(context, report).join("\n")).filter(|_| !report.is_complete()),
    ];
    let blocks: Vec<_> = blocks.into_iter().flatten().filter(|block| !block.is_empty()).collect();
    blocks.join("\n\n") + "\n"
}

fn processes(processes: &[Touched], context: &Context) -> String {
    let row = |it: &Touched| {
        [format!("    {}", it.pid), it.user.clone(), shorten(&it.command, 56).into_owned()]
    };
    context.console.table(&["    PID", "USER", "COMMAND"], processes.iter().map(row))
}
