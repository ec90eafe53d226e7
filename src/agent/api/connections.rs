//! A bounded number of client connections. Clients can neither use up the descriptors that
//! supervision needs, nor keep an operator out by leaving connections open.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout_at};

use crate::os::{self, Endpoint};

const MAX_SOCKET_CONNECTIONS: usize = 1024;
/// A connection is not closed to make room until it has done nothing new for this long.
const GRACE: Duration = Duration::from_millis(200);

/// Never returns. Dropping it closes every connection.
pub(crate) async fn serve_socket(mut endpoint: Endpoint, router: Router) {
    let mut connections = Connections::new(MAX_SOCKET_CONNECTIONS);
    loop {
        connections.make_room().await;
        let (stream, ()) = endpoint.accept().await;
        connections.spawn(|connection| connection.serve(stream, router.clone(), None));
    }
}

pub(super) struct Connections {
    limit: usize,
    tasks: JoinSet<()>,
    open: Vec<(AbortHandle, Connection)>,
}

#[derive(Clone)]
pub(super) struct Connection(Arc<Mutex<Activity>>);

/// The least is closed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    is_answering: bool,
    since: Instant,
}

impl Connections {
    pub(super) fn new(most: usize) -> Self {
        let limit = (os::open_files() / 8).clamp(2, most);
        Self { limit, tasks: JoinSet::new(), open: Vec::new() }
    }

    /// Returns when there is room for one more.
    pub(super) async fn make_room(&mut self) {
        loop {
            while self.tasks.try_join_next().is_some() {}
            self.open.retain(|(task, _)| !task.is_finished());
            let idlest =
                self.open.iter().map(|(task, it)| (task, *it.activity())).min_by_key(|it| it.1);
            let Some((task, activity)) = idlest.filter(|_| self.open.len() >= self.limit) else {
                return;
            };
            if activity.since.elapsed() >= GRACE {
                task.abort();
                self.tasks.join_next().await;
            } else {
                let _ = timeout_at(activity.since + GRACE, self.tasks.join_next()).await;
            }
        }
    }

    pub(super) fn spawn<F>(&mut self, serve: impl FnOnce(Connection) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let activity = Activity { is_answering: false, since: Instant::now() };
        let connection = Connection(Arc::new(Mutex::new(activity)));
        self.open.push((self.tasks.spawn(serve(connection.clone())), connection));
    }
}

impl Connection {
    /// `read_timeout` is for the head of each request.
    pub(super) async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        router: Router,
        read_timeout: Option<Duration>,
    ) {
        let router = TowerToHyperService::new(router);
        let service = service_fn(|request| {
            let (connection, answer) = (self.clone(), router.call(request));
            async move {
                *connection.activity() = Activity { is_answering: true, since: Instant::now() };
                let answer = answer.await;
                *connection.activity() = Activity { is_answering: false, since: Instant::now() };
                answer
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(read_timeout);
        // A client that disconnects, or does not speak HTTP, is not worth logging.
        let _ = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
    }

    fn activity(&self) -> MutexGuard<'_, Activity> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
