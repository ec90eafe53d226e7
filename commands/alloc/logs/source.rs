//! Where logs are read: from the agent, or from the embedded agent's data folder while it is down.

use std::io;

use opsctl::agent::{DataFolder, StoredLog};
use opsctl::client::{Address, ClientError, Log, Session, start_of_last};
use opsctl::model::{Allocation, Problem};
use opsctl::survey::Target;

use crate::commands::{Context, Failure};

pub(super) enum Source {
    Agent(Box<Session>),
    Folder(Box<DataFolder>),
}

pub(super) enum Stream<'a> {
    Agent(&'a Session, reqwest::Response),
    Folder(&'a DataFolder, Log<'a>, StoredLog),
}

impl Source {
    pub(super) async fn open(context: &Context) -> Result<Self, Failure> {
        let target = context.connection.target()?;
        let (client, not_found) = match target.connect() {
            Ok(client) => (client, None),
            // The search finds no agent that is down, so the embedded one's usual place is tried.
            Err(problem) if target.address.is_none() => {
                let socket = opsctl::os::default_data_dir().join("agent.sock");
                let usual = Target { address: Some(Address::Socket(socket)), ..target };
                (usual.connect().map_err(|_| Failure::blind(problem.clone()))?, Some(problem))
            }
            Err(problem) => return Err(Failure::blind(problem)),
        };
        let address = client.address().clone();
        let error = match (Session::open(client).await, &not_found) {
            (Ok(session), None) => return Ok(Self::Agent(session.into())),
            // Then the search has failed because Nomad is here too.
            (Ok(_), Some(problem)) => return Err(Failure::blind(problem.clone())),
            (Err(error), _) => error,
        };
        let folder = match (&address, &error) {
            // The agent may well be up, and its folder is closed to this user too.
            (_, ClientError::Unreachable { cause, .. }) if cause.contains("denied") => Ok(None),
            (Address::Socket(socket), ClientError::Unreachable { .. }) => {
                DataFolder::beside(socket)
            }
            // A frozen agent still listens. If the search has failed all the same, there are two.
            (Address::Socket(socket), ClientError::TimedOut { .. }) if not_found.is_none() => {
                DataFolder::beside(socket)
            }
            _ => Ok(None),
        };
        let folder = folder.map_err(Failure::blind)?;
        folder
            .map(|it| Self::Folder(it.into()))
            .ok_or_else(|| Failure::blind(not_found.unwrap_or(error.into())))
    }

    pub(super) async fn find(
        &self,
        text: &str,
        context: &Context,
    ) -> Result<Vec<Allocation>, Failure> {
        match self {
            Self::Agent(session) => Ok(session.find_allocations(text).await?),
            Self::Folder(folder) => folder
                .find_allocations(text, context.connection.namespace().as_deref())
                .map_err(Failure::bad_input),
        }
    }

    /// The last `lines` lines, or as much of them as fits in `limit` bytes.
    pub(super) async fn tail(
        &self,
        log: Log<'_>,
        lines: usize,
        limit: usize,
    ) -> Result<Vec<u8>, Problem> {
        if let Self::Agent(session) = self {
            return Ok(session.client.log_tail(log, lines, limit).await?);
        }
        let (mut stream, mut end) = (self.stream(log, Some(limit), false).await?, Vec::new());
        while let Some(chunk) = stream.chunk().await? {
            end.extend(chunk);
        }
        Ok(end.split_off(start_of_last(lines, &end).unwrap_or(0)))
    }

    /// The log from its start, or from `last` bytes before its end.
    pub(super) async fn stream<'a>(
        &'a self,
        log: Log<'a>,
        last: Option<usize>,
        follow: bool,
    ) -> Result<Stream<'a>, Problem> {
        match self {
            Self::Agent(session) => {
                Ok(Stream::Agent(session, session.client.log_stream(log, last, follow).await?))
            }
            Self::Folder(folder) => folder
                .log(log.allocation, log.task, log.stream(), last, follow)
                .map(|stored| Stream::Folder(folder, log, stored))
                .map_err(|error| unreadable(folder, log, &error)),
        }
    }
}

impl Stream<'_> {
    /// `None` at its end. Nothing is lost if the wait is cancelled.
    pub(super) async fn chunk(&mut self) -> Result<Option<Vec<u8>>, Problem> {
        let chunk = match self {
            Self::Agent(_, response) => response.chunk().await.ok().map(|it| it.map(Vec::from)),
            Self::Folder(folder, log, stored) => {
                return stored.chunk().await.map_err(|error| unreadable(folder, *log, &error));
            }
        };
        chunk.ok_or_else(|| self.broke_off())
    }

    pub(super) fn broke_off(&self) -> Problem {
        let source = match self {
            Self::Agent(session, _) => session.name(),
            Self::Folder(folder, ..) => folder.path().display().to_string(),
        };
        Problem::new(format!("the log from {source} broke off"), "check the agent, and try again")
    }
}

fn unreadable(folder: &DataFolder, log: Log<'_>, error: &io::Error) -> Problem {
    Problem::new(
        format!("cannot read the {} of task {}: {error}", log.stream(), log.task),
        format!("look at {}", folder.logs(log.allocation).display()),
    )
}
