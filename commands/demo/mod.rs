//! `opsctl demo`
//!
//! `sandbox` owns the folder and the agent, and removes both when this process ends in any way.
//! `scenario` runs the jobs and causes the faults. `task` is the program that the jobs run.

pub(super) mod sandbox;
mod scenario;
pub(super) mod task;

use opsctl::client::{Address, Settings};
use opsctl::diagnose::{Report, Verdict};
use opsctl::model::Code;
use opsctl::remedy::{Action, AuditLog, Reap, Selection};
use opsctl::survey::{Surveyor, Target};
use serde_json::json;

use self::sandbox::Sandbox;
use super::context::block_on;
use super::document::Document;
use super::tui::{self, Screen};
use super::{CommandResult, Context, Exit, Failure, Spinner, Text, action, findings};
use crate::ui::{Live, Setup, Subject};

const WELCOME: &str = "Demo: real processes, two executors killed. Try r or a. q removes it all.";

/// Try opsctl on a real agent with real faults, in a temporary folder
///
/// It starts the embedded agent and a few jobs, kills two executors, and opens the TUI. Without a
/// terminal it prints the report, repairs the faults, and prints the clean report. It needs no
/// root and no Nomad, touches no other agent, and leaves nothing behind.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    screen: Screen,
}

pub(super) fn run(Args { screen }: Args, context: &Context) -> CommandResult {
    context.may_act()?;
    let spinner = Spinner::start("starting an agent");
    let sandbox = Sandbox::start().map_err(|error| failed(format!("cannot set up: {error}")))?;
    let address = Address::Socket(sandbox.socket());
    let context = Context {
        audit: AuditLog::new(Some(sandbox.folder().join("audit.jsonl"))),
        connection: context.connection.at(&address),
        ..context.clone()
    };
    // The command line's connection is not used: it would bring the user's token and certificates.
    let settings = Settings { timeout: scenario::TIMEOUT, ..Settings::default() };
    let target = Target { address: Some(address), settings, ..Target::default() };
    // Each runtime needs its own surveyor, because connections end with their runtime.
    let surveyor = || Surveyor::new(target.clone());
    let staged =
        block_on(scenario::stage(&sandbox, &mut surveyor(), &|it| spinner.set_message(it)));
    drop(spinner);
    staged?;

    if context.console.json || !tui::has_terminal() {
        return block_on(tell_story(surveyor(), &context));
    }
    let surveyor = surveyor();
    let names = std::env::vars_os().map(|(name, _)| name);
    let of_nomad: Vec<_> =
        names.filter(|it| it.as_encoded_bytes().starts_with(b"NOMAD_")).collect();
    let live = Live {
        surveyor,
        target,
        refresh: screen.refresh,
        own_command: Some(tui::own_command(&context, &of_nomad)),
        connection: context.connection.flags(),
        audit: Some(context.audit),
        history: Vec::new(),
    };
    let setup = screen.setup(Subject::Live(live.into()));
    let exit = tui::show(Setup { welcome: Some(WELCOME.to_owned()), ..setup })?;
    drop(sandbox);
    context.console.note("The demo's processes and files are gone. On a real node: opsctl tui");
    Ok(exit)
}

async fn tell_story(mut surveyor: Surveyor, context: &Context) -> CommandResult {
    let console = context.console;
    let doctor = |report: &Report| {
        Text::lines(["$ opsctl doctor".into(), findings::report(context, report)])
    };
    let shows_faults = |report: &Report| {
        let has = |code| report.findings.iter().any(|finding| finding.code == code);
        report.suspected.is_empty() && has(Code::Duplicate)
    };
    let found = scenario::until(&mut surveyor, "the faults", shows_faults).await?;
    console.narrate(Text::preformatted(scenario::STORY).with_empty_line());
    console.narrate(doctor(&found).with_empty_line());

    let orphans = found.findings.iter().filter(|finding| finding.code == Code::Orphan);
    let ids: Vec<_> = orphans.map(|finding| finding.id.clone()).collect();
    let words: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
    console.narrate(format!("$ opsctl reap {} --yes", words.join(" ")));
    let reap = Action::Reap(Reap::of(Selection::Findings(ids)));
    let plan = reap.plan(&found).map_err(|refusal| failed(refusal.problem.message))?;
    console.narrate(action::describe(&plan, &found, context));
    let outcome = plan.apply(&mut surveyor, &context.audit, &|_| {}).await;
    let outcome = outcome.map_err(|problem| failed(problem.message))?;
    if let Some(problem) = &outcome.problem {
        return Err(failed(problem.message.clone()));
    }
    outcome.notes.iter().for_each(|note| console.narrate(note));

    let clean = scenario::until(&mut surveyor, "the node to recover", |report| {
        report.verdict() == Verdict::Healthy && scenario::is_whole(report)
    })
    .await?;
    console.narrate(Text::lines([Text::default(), doctor(&clean)]));
    // `found` is from before the repair, and `findings` from after it.
    let body = json!({"found": found.findings, "plan": plan, "outcome": outcome, "findings": clean.findings});
    console.conclude(Document::new(&clean, body), Ok(Exit::Ok))
}

fn failed(why: String) -> Failure {
    let hint = "it needs a writable temporary folder (TMPDIR, or TEMP on Windows) and a loopback interface";
    Failure::failed(format!("the demo failed: {why}"), hint)
}
