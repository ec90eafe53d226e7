use opsctl::model::{GroupPlan, JobPlan};
use serde_json::json;

use super::file::{FileArgs, explain, show_warnings};
use crate::commands::document::Document;
use crate::commands::{CommandResult, Context, Exit, Failure, Text};

/// Show what `job run` would change, and change nothing
///
/// Exits 0 whether or not there is a change, 6 if the job would not fit, and 64 if the file is not valid.
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    file: FileArgs,
}

pub(super) async fn run(args: Args, context: &Context) -> CommandResult {
    let (file, console) = (args.file.read()?, context.console);
    let session = context.session().await?;
    let job = match file.check(&session).await.map_err(explain) {
        Ok(job) => job,
        Err((diagnostics, failure)) => {
            show_warnings(console, &diagnostics);
            let document = Document::about(Some(&session), json!({"diagnostics": diagnostics}));
            return console.conclude(document, Err(failure));
        }
    };
    show_warnings(console, &job.warnings);
    let plan = job.plan(&session.client).await?;
    console.narrate(render(
        &format!("job {} in {}, on {}", job.id, job.namespace, session.name()),
        &plan,
    ));
    let result = plan.unplaced.first_key_value().map_or(Ok(Exit::Ok), |(group, why)| {
        let message = format!("group {group} could not be placed now: {why}");
        Err(Failure::new(Exit::GaveUp, message, "change the job, or make room for it"))
    });
    let mut body = json!(plan);
    body["job"] = json!({"namespace": job.namespace, "id": job.id});
    body["diagnostics"] = json!(job.warnings);
    console.conclude(Document::about(Some(&session), body), result)
}

fn render(job: &str, JobPlan { is_new, changes, groups, .. }: &JobPlan) -> Text {
    let state = match (is_new, changes.is_empty()) {
        (true, _) => "is new",
        (false, true) => "is unchanged",
        (false, false) => "would change",
    };
    let group = |(name, plan): (&String, &GroupPlan)| {
        let counts = [
            (plan.place, "new"),
            (plan.replace, "replaced"),
            (plan.update_in_place, "updated without a restart"),
            (plan.stop, "stopped"),
            (plan.keep, "left as they are"),
        ];
        let counts = counts.iter().filter(|it| it.0 > 0).map(|(count, it)| format!("{count} {it}"));
        let counts = Some(counts.collect::<Vec<_>>().join(", ")).filter(|it| !it.is_empty())?;
        Some(format!("allocations of group {name}: {counts}"))
    };
    Text::blocks([
        format!("The {job}, {state}").into(),
        Text::lines(changes.iter().map(|it| format!("  {it}"))),
        Text::lines(groups.iter().filter_map(group)),
    ])
}
