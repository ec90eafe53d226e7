//! What opsctl does when Nomad launches it as a task driver.

use std::io;
use std::sync::Arc;

use clap::Parser;
use opsctl::agent::LogWriter;
use opsctl::driver;
use opsctl::survey::Target;
use tracing::warn;

use super::{CommandResult, Connection, Exit, Failure, block_on};

/// The agent's variables say how to reach its API, as they do for any command.
#[derive(Parser)]
struct Variables {
    #[command(flatten)]
    connection: Connection,
}

pub(super) fn run() -> CommandResult {
    let writer = Arc::new(LogWriter::new(io::stderr(), false));
    let log = tracing_subscriber::fmt().with_writer(writer.clone()).log_internal_errors(false);
    log.event_format(NomadFormat).with_max_level(tracing::Level::WARN).init();
    let variables = Variables::try_parse_from(["opsctl"]).map_err(|error| error.to_string());
    let target = variables.and_then(|it| it.connection.target().map_err(|it| it.problem.message));
    // A plugin that fails keeps its agent from starting.
    let Target { address, settings, .. } = target
        .inspect_err(|why| warn!(why, "ignoring the agent's NOMAD_* variables"))
        .unwrap_or_default();
    let served = block_on(async {
        driver::serve(driver::Route { address, settings }).await.map_err(|error| {
            let hint = "check that the temporary folder can be written to";
            Failure::failed(format!("cannot serve as a task driver: {error}"), hint)
        })
    });
    writer.finish();
    served.map(|()| Exit::Ok)
}

/// Nomad copies a plugin's lines to its own log, at the level that they begin with.
struct NomadFormat;

impl<S, N> tracing_subscriber::fmt::FormatEvent<S, N> for NomadFormat
where
    S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
    N: for<'a> tracing_subscriber::fmt::FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &tracing_subscriber::fmt::FmtContext<'_, S, N>,
        mut line: tracing_subscriber::fmt::format::Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        write!(line, "[{}] ", event.metadata().level())?;
        context.field_format().format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
