//! The agent as its API sees it: requests go in, and views of the state come out.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::Setup;
use super::reconcile::{Accepted, Refusal, Request};
use super::state::{EventKind, State};
use super::workers::Results;

pub(super) type Answer = Result<Accepted, Refusal>;

#[derive(Clone)]
pub(super) struct Handle {
    pub setup: Arc<Setup>,
    pub(super) requests: mpsc::Sender<(Request, oneshot::Sender<Answer>)>,
    pub(super) view: watch::Receiver<Arc<State>>,
    pub(super) health: watch::Receiver<Health>,
    pub(super) checks: Results,
}

/// Facts about this agent process, which are not saved with the state.
#[derive(Clone, Debug, Default)]
pub(super) struct Health {
    /// Why the state cannot be saved just now.
    pub unsaved: Option<String>,
    /// The task events since the agent started.
    pub events: BTreeMap<EventKind, u64>,
}

impl Handle {
    /// The state now. It never changes; a later view has a higher `index`.
    pub(super) fn view(&self) -> Arc<State> {
        self.view.borrow().clone()
    }

    /// The first view from now on that satisfies `condition`, or the last if the agent stops.
    pub(super) async fn until(&self, mut condition: impl FnMut(&State) -> bool) -> Arc<State> {
        let found = self.view.clone().wait_for(|state| condition(state)).await.map(|it| it.clone());
        found.unwrap_or_else(|_| self.view())
    }

    /// Answers once the request is on disk and in the view.
    pub(super) async fn submit(&self, request: Request) -> Answer {
        let stopping = || Refusal::Unavailable("the agent is stopping".to_owned());
        let (reply, answer) = oneshot::channel();
        self.requests.send((request, reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }

    pub(super) fn health(&self) -> Health {
        self.health.borrow().clone()
    }
}
