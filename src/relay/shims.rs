//! The shim's side of a session: the agent socket and the connections to it.

use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use tokio::net::UnixStream;
use tonic::Status;

use super::calls::Caller;
use super::socket::Incoming;
use crate::ttrpc::{self, Connection, Frame, Kind};

/// A shim opens one or two.
const MAX_CONNECTIONS: usize = 32;

pub struct Shims {
    incoming: Incoming,
    open: Vec<Shim>,
    accepted: u64,
    anyone_spoke: bool,
    /// The answers to calls of the relay's own.
    own_answers: Vec<Frame>,
}

struct Shim {
    id: u64,
    connection: Connection<UnixStream>,
    /// runtime-rs opens a second connection for the agent's log, and never writes to it. Neither
    /// its silence nor its staying open says anything about the shim.
    spoke: bool,
}

impl Shims {
    pub fn new(incoming: Incoming) -> Self {
        Self {
            incoming,
            open: Vec::new(),
            accepted: 0,
            anyone_spoke: false,
            own_answers: Vec::new(),
        }
    }

    pub fn in_use(&self) -> bool {
        !self.open.is_empty()
    }

    /// Whether the last connection that carried a request has closed.
    pub fn have_left(&self) -> bool {
        self.anyone_spoke && !self.open.iter().any(|shim| shim.spoke)
    }

    /// Whether one of them is behind with reading its answers.
    pub fn are_congested(&self) -> bool {
        self.open.iter().any(|shim| shim.connection.is_congested())
    }

    pub fn accept(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some(stream)) = self.incoming.poll_next_unpin(cx) {
            if self.open.len() == MAX_CONNECTIONS {
                tracing::warn!("refusing an agent connection: {MAX_CONNECTIONS} are open already");
                continue;
            }
            self.accepted += 1;
            let connection = Connection::new(stream);
            self.open.push(Shim { id: self.accepted, connection, spoke: false });
        }
    }

    pub fn flush(&mut self, cx: &mut Context<'_>) {
        self.open.retain_mut(|shim| !matches!(shim.connection.poll_flush(cx), Poll::Ready(Err(_))));
    }

    /// The next request from a connection that is keeping up with its answers.
    pub fn poll_request(&mut self, cx: &mut Context<'_>) -> Poll<(Caller, Result<Frame, Status>)> {
        let mut index = 0;
        while let Some(shim) = self.open.get_mut(index) {
            let item = match shim.connection.is_congested() {
                true => Poll::Pending,
                false => shim.connection.poll_frame(cx),
            };
            let (stream, request) = match item {
                Poll::Ready(Ok(Ok(frame))) if frame.kind == Kind::Request => {
                    (frame.stream, Ok(frame))
                }
                Poll::Ready(Ok(Err(frame))) if frame.kind == Kind::Request => {
                    (frame.stream, Err(frame.into()))
                }
                Poll::Ready(Ok(_)) => continue,
                Poll::Ready(Err(_)) => {
                    self.open.remove(index);
                    continue;
                }
                Poll::Pending => {
                    index += 1;
                    continue;
                }
            };
            (shim.spoke, self.anyone_spoke) = (true, true);
            let caller = Caller { shim: shim.id, stream };
            // The others go first next time, so that a busy connection cannot starve them.
            self.open.rotate_left(index + 1);
            return Poll::Ready((caller, request));
        }
        Poll::Pending
    }

    /// Passes on the guest's answer, if the caller is still there.
    pub fn forward(&mut self, caller: Caller, mut response: Frame) {
        response.stream = caller.stream;
        if caller.is_relay() {
            self.own_answers.push(response);
        } else if let Some(shim) = self.open.iter_mut().find(|shim| shim.id == caller.shim) {
            shim.connection.queue(&response);
        }
    }

    pub fn take_own_answer(&mut self) -> Option<Frame> {
        self.own_answers.pop()
    }

    /// Gives an answer of our own.
    pub fn answer(&mut self, caller: Caller, outcome: Result<Bytes, Status>) {
        self.forward(caller, ttrpc::response(caller.stream, outcome));
    }
}
