//! A task's output.

use std::io;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::json;

use super::reply::{Agent, Answer, Failure};
use crate::agent::handle::Handle;
use crate::agent::log_reader::{Files, Origin, POLL, Reader};
use crate::model::AllocId;
use crate::os;

const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wanted {
    task: String,
    r#type: String,
    origin: String,
    offset: u64,
    follow: bool,
    plain: bool,
}

pub(super) async fn read(
    agent: Agent,
    Path(id): Path<AllocId>,
    Query(wanted): Query<Wanted>,
) -> Answer {
    let state = agent.view();
    let allocation = state.allocations.get(&id).ok_or_else(|| Failure::not_found("alloc"))?;
    let task = state.group_of(allocation).and_then(|group| group.task(&wanted.task));
    let task = task.ok_or_else(|| Failure::bad_request("the allocation has no such task"))?;
    if task.logs.disabled {
        return Err(Failure::bad_request("the task's logs are disabled"));
    }
    if !["stdout", "stderr"].contains(&wanted.r#type.as_str()) {
        return Err(Failure::bad_request("type is stdout or stderr"));
    }
    let origin = match wanted.origin.as_str() {
        "" | "start" => Origin::Start(wanted.offset),
        "end" => Origin::End(wanted.offset),
        _ => return Err(Failure::bad_request("origin is start or end")),
    };
    let files = Files::of(&agent.setup.layout, &id, &task.name, &wanted.r#type);
    let reader = os::blocking_io(move || Reader::open(files, origin, wanted.follow)).await;
    let reader =
        reader.map_err(|error| Failure::internal(format!("cannot read the log: {error}")))?;
    let feed = Feed { agent: agent.0, id, follow: wanted.follow, plain: wanted.plain, reader };
    let body = Body::from_stream(futures_util::stream::try_unfold(feed, Feed::next));
    let kind = if wanted.plain { "text/plain" } else { "application/json" };
    Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
}

struct Feed {
    agent: Handle,
    id: AllocId,
    follow: bool,
    plain: bool,
    reader: Reader,
}

impl Feed {
    async fn next(mut self) -> io::Result<Option<(Vec<u8>, Self)>> {
        let start = Instant::now();
        loop {
            // Checked before reading, so that the task's last output is not missed.
            let may_grow =
                self.agent.view().allocations.get(&self.id).is_some_and(|it| !it.is_gone());
            let mut reader = self.reader;
            let chunk;
            (chunk, self.reader) = os::blocking_io(move || Ok((reader.read()?, reader))).await?;
            if !chunk.is_empty() {
                return Ok(Some((if self.plain { chunk } else { self.frame(&chunk) }, self)));
            } else if !(self.follow && may_grow) {
                return Ok(None);
            } else if !self.plain && start.elapsed() >= HEARTBEAT {
                return Ok(Some((b"{}\n".to_vec(), self)));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn frame(&self, chunk: &[u8]) -> Vec<u8> {
        let (name, offset) = self.reader.position();
        let file = format!("alloc/logs/{name}");
        format!("{}\n", json!({"File": file, "Offset": offset, "Data": BASE64.encode(chunk)}))
            .into()
    }
}
