//! Calls of the shim that take the relay more than passing them on.
//!
//! An errand is a future that makes calls of its own through an [`Agent`], and ends with the answer
//! for the shim. The session polls it, so it shares the session's connection and ends with it.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::calls::{AGENT, Call, Caller};
use crate::ttrpc::{self, Frame, Kind, Request};

/// A shim has one or two at a time.
const MAX_ERRANDS: usize = 256;

pub enum Outcome {
    Answer(Result<Bytes, Status>),
    /// The call fails, and the sandbox is of no more use.
    EndSandbox(Status),
}

#[derive(Default)]
pub struct Errands {
    running: Vec<(Caller, BoxFuture<'static, Outcome>)>,
    agent: Agent,
}

/// An errand's way to the guest.
#[derive(Clone, Default)]
pub struct Agent(Arc<Mutex<Mailbox>>);

#[derive(Default)]
struct Mailbox {
    unsent: Vec<Call>,
    waiting: HashMap<u32, oneshot::Sender<Frame>>,
    last_stream: u32,
}

impl Errands {
    pub fn start<F>(
        &mut self,
        caller: Caller,
        errand: impl FnOnce(Agent) -> F,
    ) -> Result<(), Status>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        if self.running.len() >= MAX_ERRANDS {
            let message = format!("the relay is already changing {MAX_ERRANDS} calls of this pod");
            return Err(Status::resource_exhausted(message));
        }
        self.running.push((caller, errand(self.agent.clone()).boxed()));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Takes the answer to a call of [`Self::take_calls`].
    pub fn deliver(&self, answer: Frame) {
        if let Some(waiting) = self.agent.0.lock().waiting.remove(&answer.stream) {
            let _ = waiting.send(answer);
        }
    }

    /// The next errand that has ended. Polling may also leave calls to send.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Caller, Outcome)> {
        for index in 0..self.running.len() {
            if let Poll::Ready(outcome) = self.running[index].1.poll_unpin(cx) {
                return Poll::Ready((self.running.remove(index).0, outcome));
            }
        }
        Poll::Pending
    }

    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.agent.0.lock().unsent)
    }

    /// Those who still wait for an errand.
    pub fn into_callers(self) -> impl Iterator<Item = Caller> {
        self.running.into_iter().map(|(caller, _)| caller)
    }
}

impl Agent {
    /// Sends a shim's call, unless the shim has given up on it, and waits with no limit.
    pub async fn pass(&self, call: Call) -> Result<Bytes, Status> {
        if call.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(Status::deadline_exceeded("the call expired before its turn"));
        }
        let (sender, answer) = oneshot::channel();
        {
            let mut mailbox = self.0.lock();
            let stream = mailbox.last_stream.wrapping_add(1);
            mailbox.last_stream = stream;
            mailbox.waiting.insert(stream, sender);
            mailbox.unsent.push(Call { caller: Caller::relay(stream), ..call });
        }
        let answer = answer.await.map_err(|_| Status::unavailable("the sandbox has ended"))?;
        ttrpc::outcome(answer.body().clone())
    }

    pub async fn pass_within(&self, limit: Duration, call: Call) -> Result<Bytes, Status> {
        let late = |_| Status::deadline_exceeded(format!("no answer came within {limit:.0?}"));
        timeout(limit, self.pass(call)).await.map_err(late)?
    }

    /// Makes a call of the relay's own.
    pub async fn call(
        &self,
        method: &str,
        message: impl Message,
        limit: Duration,
    ) -> Result<Bytes, Status> {
        let request = Request {
            service: AGENT.to_owned(),
            method: method.to_owned(),
            payload: message.encode_to_vec().into(),
            timeout_nano: limit.as_nanos() as i64,
        };
        let request = Frame::new(0, Kind::Request, request.encode_to_vec().into())?;
        self.pass_within(limit, Call::admit(Caller::relay(0), request)?).await
    }
}
