//! Serves unary calls on one connection, concurrently.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Status;

use super::connection::Connection;
use super::frame::{Frame, Kind};
use super::response::response;
use crate::proto::ttrpc::Request;

/// More unanswered calls than this on one connection are refused. Ceasing to read instead would
/// hide the caller's hanging up.
const MAX_CALLS: usize = 4096;

/// Answers requests with `handler` until the peer leaves.
///
/// A handler's future is polled at least once, and dropped at its request's timeout or when the
/// connection ends: work that must outlive its caller belongs in a task of its own.
pub async fn serve<S, H, F>(stream: S, handler: H)
where
    S: AsyncRead + AsyncWrite + Unpin,
    H: Fn(Request) -> F,
    F: Future<Output = Result<Bytes, Status>>,
{
    let mut connection = Connection::new(stream);
    let mut calls = FuturesUnordered::new();
    let ended = poll_fn(move |cx| -> Poll<io::Result<()>> {
        loop {
            while let Poll::Ready(Some(answer)) = calls.poll_next_unpin(cx) {
                connection.queue(&answer);
            }
            if connection.poll_flush(cx)?.is_pending() && connection.is_congested() {
                return Poll::Pending;
            }
            let (stream, request) = match ready!(connection.poll_frame(cx))? {
                Ok(frame) if frame.kind == Kind::Request => {
                    (frame.stream, admit(&frame, calls.len()))
                }
                Err(frame) if frame.kind == Kind::Request => (frame.stream, Err(frame.into())),
                _ => continue,
            };
            match request {
                Ok(request) => calls.push(answer(stream, request.timeout_nano, handler(request))),
                Err(status) => connection.queue(&response(stream, Err(status))),
            }
        }
    });
    if let Err(error) = ended.await {
        tracing::trace!(%error, "a ttrpc connection ended");
    }
}

fn admit(frame: &Frame, unanswered: usize) -> Result<Request, Status> {
    if unanswered >= MAX_CALLS {
        let message = format!("this connection already has {MAX_CALLS} unanswered calls");
        return Err(Status::resource_exhausted(message));
    }
    Request::decode(frame.body().clone())
        .map_err(|error| Status::invalid_argument(format!("the request is not ttrpc: {error}")))
}

async fn answer(
    stream: u32,
    timeout_nano: i64,
    call: impl Future<Output = Result<Bytes, Status>>,
) -> Frame {
    let outcome = if timeout_nano == 0 {
        call.await
    } else {
        // Go sends a negative timeout for a deadline that has already passed.
        let limit = Duration::from_nanos(timeout_nano.try_into().unwrap_or(0));
        let expired = |_| Err(Status::deadline_exceeded(format!("no answer within {limit:?}")));
        tokio::time::timeout(limit, call).await.unwrap_or_else(expired)
    };
    response(stream, outcome)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, DuplexStream};
    use tokio::sync::mpsc;
    use tonic::Code;

    use super::super::frame::MAX_BODY;
    use super::super::response::outcome;
    use super::*;

    /// A server whose `Hang` never returns. The receiver closes once every handler is dropped.
    fn server() -> (DuplexStream, mpsc::UnboundedReceiver<String>) {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let (seen, methods) = mpsc::unbounded_channel();
        tokio::spawn(serve(theirs, move |request: Request| {
            let seen = seen.clone();
            async move {
                seen.send(request.method.clone()).unwrap();
                match request.method.as_str() {
                    "Hang" => std::future::pending().await,
                    "Huge" => Ok(vec![0; MAX_BODY].into()),
                    _ => Ok(request.payload),
                }
            }
        }));
        (ours, methods)
    }

    fn request(stream: u32, method: &str, timeout_nano: i64) -> Frame {
        let (method, payload) = (method.into(), "ping".into());
        let request = Request { method, payload, timeout_nano, ..Request::default() };
        Frame::new(stream, Kind::Request, request.encode_to_vec().into()).unwrap()
    }

    async fn next(client: &mut Connection<DuplexStream>) -> (u32, Result<Bytes, Code>) {
        let frame = client.exchange().await.unwrap().unwrap();
        (frame.stream, outcome(frame.body().clone()).map_err(|status| status.code()))
    }

    #[tokio::test]
    async fn calls_overlap_and_each_has_its_own_timeout() {
        let (stream, _methods) = server();
        let mut client = Connection::new(stream);
        client.queue(&request(9, "Hang", 0));
        client.queue(&request(3, "Echo", 0));
        assert_eq!(next(&mut client).await, (3, Ok("ping".into())));
        client.queue(&request(5, "Hang", 1000));
        assert_eq!(next(&mut client).await, (5, Err(Code::DeadlineExceeded)));
    }

    #[tokio::test]
    async fn bad_frames_are_answered_and_the_connection_goes_on() {
        let (mut stream, _methods) = server();
        stream.write_all(b"\0\x40\0\x01\0\0\0\x01\x01\0").await.unwrap();
        stream.write_all(&vec![0; MAX_BODY + 1]).await.unwrap();
        let mut client = Connection::new(stream);
        assert_eq!(next(&mut client).await, (1, Err(Code::ResourceExhausted)));
        client.queue(&Frame::new(3, Kind::Request, vec![0xff; 9].into()).unwrap());
        assert_eq!(next(&mut client).await, (3, Err(Code::InvalidArgument)));
        client.queue(&request(5, "Huge", 0));
        assert_eq!(next(&mut client).await, (5, Err(Code::ResourceExhausted)));
        client.queue(&request(7, "Echo", 0));
        assert_eq!(next(&mut client).await, (7, Ok("ping".into())));
    }

    #[tokio::test]
    async fn a_caller_that_hangs_up_at_once_is_heard_and_its_handler_dropped() {
        let (stream, mut methods) = server();
        let mut client = Connection::new(stream);
        client.queue(&request(1, "Hang", 0));
        poll_fn(|cx| client.poll_flush(cx)).await.unwrap();
        drop(client);
        assert_eq!(methods.recv().await.as_deref(), Some("Hang"));
        assert_eq!(methods.recv().await, None);
    }
}
