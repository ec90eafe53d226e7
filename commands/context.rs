//! What every command is given.

use opsctl::client::Session;
use opsctl::history::History;
use opsctl::remedy::AuditLog;

use super::{Connection, Console, Exit, Failure};

#[derive(Clone)]
pub(super) struct Context {
    pub console: Console,
    pub read_only: bool,
    pub audit: AuditLog,
    pub history: History,
    pub connection: Connection,
}

impl Context {
    pub(super) async fn session(&self) -> Result<Session, Failure> {
        Ok(Session::open(self.connection.target()?.connect().map_err(Failure::blind)?).await?)
    }

    /// For text that is not going to stdout.
    pub(super) fn without_colour(&self) -> Self {
        Self { console: self.console.without_colour(), ..self.clone() }
    }

    /// Every command that changes something calls this, or [`Self::confirm`], first.
    pub(super) fn may_act(&self) -> Result<(), Failure> {
        if self.read_only {
            let hint = "drop --read-only and unset OPSCTL_READ_ONLY";
            return Err(Failure::new(Exit::Refused, "opsctl is read-only; nothing changed", hint));
        }
        Ok(())
    }

    /// Succeeds with `--yes`, or when the operator types a yes.
    pub(super) fn confirm(&self, question: &str, yes: bool) -> Result<(), Failure> {
        self.may_act()?;
        let message = match if yes { Some(true) } else { self.console.ask(question) } {
            Some(true) => return Ok(()),
            Some(false) => "declined; nothing changed",
            None => "there is no terminal to confirm on; nothing changed",
        };
        Err(Failure::new(Exit::Refused, message, "pass --yes to act without being asked"))
    }
}

/// Runs a command's asynchronous part. Commands that need no runtime start none.
pub(super) fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| {
        let hint = "check this host's limits on open files and memory";
        Failure::failed(format!("cannot start: {error}"), hint)
    })?;
    let result = runtime.block_on(work);
    // A read of /proc that a stuck process blocks must not keep us from exiting.
    runtime.shutdown_background();
    result
}
