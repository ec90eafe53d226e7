//! gRPC without generated code: answering calls, and making one.

use std::convert::Infallible;
use std::path::Path;

use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt};
use hyper::body::Incoming;
use hyper::http::uri::{PathAndQuery, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::proto::{AnyMessage, ErrorDetails};
use crate::os;

/// A task's environment and arguments come in one message.
const LARGEST_MESSAGE: usize = 16 << 20;

pub(super) struct Call(hyper::Request<Incoming>);

/// It is boxed so that a call that waits for hours holds only the memory of its own kind.
pub(super) type Answer = BoxFuture<'static, hyper::Response<Body>>;

/// Answers the calls on one connection until it closes.
pub(super) async fn serve(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Call) -> Answer,
) {
    let service = hyper::service::service_fn(|request| {
        let answer = answer(Call(request));
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    // Each task keeps up to two calls open, and at any limit further tasks would stay pending.
    server.max_concurrent_streams(None).max_pending_accept_reset_streams(usize::MAX);
    // Input that one command does not read must not hold up the other calls.
    server.initial_connection_window_size(u32::MAX / 2);
    let _ = server.serve_connection(TokioIo::new(connection), service).await;
}

impl Call {
    /// The service without its package, and the method: `Driver/StartTask`.
    pub(super) fn method(&self) -> &str {
        self.0.uri().path().rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn refuse(self) -> Answer {
        Box::pin(async { Status::unimplemented("opsctl does not need this call").into_http() })
    }

    /// One request and one reply.
    pub(super) fn reply<In, Out, Work>(
        self,
        work: impl FnOnce(In) -> Work + Send + 'static,
    ) -> Answer
    where
        In: Message + Default + 'static,
        Out: Message + 'static,
        Work: Future<Output = Result<Out, Status>> + Send,
    {
        self.stream(|request| async { Ok(futures_util::stream::iter([work(request).await?])) })
    }

    /// One request and any number of replies.
    pub(super) fn stream<In, Replies, Work>(
        self,
        work: impl FnOnce(In) -> Work + Send + 'static,
    ) -> Answer
    where
        In: Message + Default + 'static,
        Replies: Stream<Item: Message + 'static> + Send + 'static,
        Work: Future<Output = Result<Replies, Status>> + Send,
    {
        self.converse(|mut requests| async move {
            let first = requests.try_next().await?;
            drop(requests);
            work(first.ok_or_else(|| Status::invalid_argument("the request is missing"))?).await
        })
    }

    /// Any number of both.
    pub(super) fn converse<In, Replies, Work>(
        self,
        work: impl FnOnce(Streaming<In>) -> Work + Send + 'static,
    ) -> Answer
    where
        In: Message + Default + 'static,
        Replies: Stream<Item: Message + 'static> + Send + 'static,
        Work: Future<Output = Result<Replies, Status>> + Send,
    {
        let mut work = Some(work);
        let service = service_fn(move |request: Request<Streaming<In>>| {
            let work = work.take().map(|work| work(request.into_inner()));
            async {
                let replies = work.ok_or_else(|| Status::internal("a call was answered twice"))?;
                Ok(Response::new(futures_util::StreamExt::map(replies.await?, Ok)))
            }
        });
        let mut grpc = Grpc::new(ProstCodec::default()).max_decoding_message_size(LARGEST_MESSAGE);
        Box::pin(async move { grpc.streaming(service, self.0).await })
    }
}

/// After this error from a start, Nomad fails the task at once.
pub(super) fn failure(why: impl Into<String>) -> Status {
    Status::unknown(why)
}

/// After this error from a start, Nomad tries again as the task's restart policy allows.
pub(super) fn passing_failure(why: impl Into<String>) -> Status {
    let type_url = "type.googleapis.com/hashicorp.nomad.plugins.shared.structs.RecoverableError";
    let detail = Some(AnyMessage { type_url: type_url.to_owned(), value: true.encode_to_vec() });
    let details = ErrorDetails { code: Code::Unknown.into(), message: why.into(), detail };
    Status::with_details(Code::Unknown, &details.message, details.encode_to_vec().into())
}

/// Calls a method that takes no arguments, on one of Nomad's own helpers.
pub(super) async fn call<Out: Message + Default + 'static>(
    socket: &Path,
    method: &'static str,
) -> Result<Out, Status> {
    let stream = TokioIo::new(os::connect_socket(socket).await?);
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await;
    let (mut sender, connection) = handshake.map_err(|error| failure(error.to_string()))?;
    tokio::spawn(connection);
    let channel = service_fn(move |request: hyper::Request<Body>| sender.send_request(request));
    let mut client =
        tonic::client::Grpc::with_origin(channel, Uri::from_static("http://localhost"));
    let method = PathAndQuery::from_static(method);
    Ok(client.unary(Request::new(()), method, ProstCodec::default()).await?.into_inner())
}
