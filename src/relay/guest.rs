//! The guest's side of a session: the forwarder connection, its unanswered calls, and redialling.
//!
//! The guest is either connected or being redialled. A break sorts the unanswered calls by
//! [`OnBreak`]. Those to be repeated wait, with any new ones, for the next connection.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;
use tonic::Status;

use super::calls::{Call, OnBreak, SERVING};
use super::diagnosis::Progress;
use super::dial::{Dialler, Link, SILENCE};
use super::shims::Shims;
use super::statistics;
use crate::clock;
use crate::ttrpc::Kind;

/// Further calls are refused. Ceasing to read them instead would hide the shim's leaving.
const MAX_CALLS: usize = 4096;

/// The most that may wait for a redial. We must keep reading then, to see the health checks.
const MAX_WAITING_BYTES: usize = 8 << 20;

/// A guest that has not been heard for this long is dead. It leaves a margin within a minute.
const DEAD_AFTER: Duration = Duration::from_secs(58);

/// The least time between two connections, in case each breaks at once.
const REDIAL_PACE: Duration = Duration::from_millis(500);

/// Why the guest is given up.
pub struct Lost(pub String);

pub struct Guest {
    /// Absent where a new connection might reach another VM that has taken over the address.
    dialler: Option<Arc<Dialler>>,
    state: State,
    statistics: statistics::Timer,
}

enum State {
    Connected(Connected),
    Redialling(Redialling),
}

struct Connected {
    link: Link,
    /// By our stream id, which is also the order of sending.
    unanswered: BTreeMap<u32, Call>,
    /// The length of the largest request since the queue was last empty.
    largest_queued: usize,
    since: Instant,
    last_heard: Instant,
}

struct Redialling {
    link: BoxFuture<'static, Result<Link, Lost>>,
    waiting: Vec<Call>,
    waiting_bytes: usize,
}

impl Guest {
    pub fn new(link: Link, dialler: Option<Dialler>) -> Self {
        let state = State::Connected(Connected::new(link));
        Self { dialler: dialler.map(Arc::new), state, statistics: statistics::Timer::default() }
    }

    /// Whether the forwarder is behind with reading its requests. One large request alone must not
    /// hide the calls behind it, nor the shim's leaving.
    pub fn is_congested(&self) -> bool {
        matches!(&self.state, State::Connected(guest) if guest.link.connection.is_congested_beyond(guest.largest_queued))
    }

    pub fn submit(&mut self, call: Call, shims: &mut Shims) {
        if !self.statistics.admit(&call) {
            return shims.answer(call.caller, Err(statistics::timed_out()));
        }
        match &mut self.state {
            State::Connected(connected) => connected.send(call, shims),
            State::Redialling(redialling) => redialling.hold(call, shims),
        }
    }

    /// Writes requests and passes answers on, as far as both can go now. Returns whether anything
    /// was queued, for either side.
    pub fn advance(&mut self, cx: &mut Context<'_>, shims: &mut Shims) -> Result<bool, Lost> {
        if self.statistics.has_rung(cx) {
            self.fail_overdue_statistics(shims);
            return Ok(true);
        }
        match &mut self.state {
            State::Connected(connected) => match connected.advance(cx, shims, &mut self.statistics)
            {
                Ok(progress) => return Ok(progress),
                Err(error) => {
                    let redialling = connected.broke(&error, self.dialler.clone(), shims)?;
                    self.state = State::Redialling(redialling);
                }
            },
            State::Redialling(redialling) => {
                let Poll::Ready(link) = redialling.link.poll_unpin(cx) else {
                    return Ok(false);
                };
                let connected = redialling.resume(link?, shims);
                self.state = State::Connected(connected);
                self.statistics.guest_was_heard();
            }
        }
        Ok(true)
    }

    fn fail_overdue_statistics(&mut self, shims: &mut Shims) {
        let mut goes_on = |call: &Call| {
            let is_overdue = self.statistics.is_overdue(call);
            if is_overdue {
                shims.answer(call.caller, Err(statistics::timed_out()));
            }
            !is_overdue
        };
        match &mut self.state {
            State::Connected(connected) => connected.unanswered.retain(|_, call| goes_on(call)),
            State::Redialling(redialling) => redialling.waiting.retain(goes_on),
        }
    }

    /// Tells every caller that is still waiting why no answer will come.
    pub fn fail_all(self, why: &str, shims: &mut Shims) {
        let calls = match self.state {
            State::Connected(connected) => connected.unanswered.into_values().collect(),
            State::Redialling(redialling) => redialling.waiting,
        };
        for call in calls {
            shims.answer(call.caller, Err(Status::unavailable(why)));
        }
    }
}

impl Connected {
    fn new(link: Link) -> Self {
        let now = Instant::now();
        Self { link, unanswered: BTreeMap::new(), largest_queued: 0, since: now, last_heard: now }
    }

    /// The forwarder wants odd ids that only ever rise, which the shims' own need not be.
    fn send(&mut self, mut call: Call, shims: &mut Shims) {
        if self.unanswered.len() >= MAX_CALLS {
            let message = format!("the pod's VM already has {MAX_CALLS} unanswered calls");
            return shims.answer(call.caller, Err(Status::resource_exhausted(message)));
        }
        call.request.stream = self.link.next_stream;
        self.link.next_stream = self.link.next_stream.saturating_add(2);
        self.link.connection.queue(&call.request);
        self.largest_queued = self.largest_queued.max(call.request.body().len());
        self.unanswered.insert(call.request.stream, call.sent());
    }

    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        shims: &mut Shims,
        statistics: &mut statistics::Timer,
    ) -> io::Result<bool> {
        // With room to spare for the calls that one turn of the session can send.
        if self.link.next_stream > u32::MAX - 4 * MAX_CALLS as u32 {
            return Err(io::Error::other("its stream ids are used up"));
        }
        if self.link.connection.poll_flush(cx)?.is_ready() {
            self.largest_queued = 0;
        }
        let mut progress = false;
        while !shims.are_congested()
            && let Poll::Ready(item) = self.link.connection.poll_frame(cx)?
        {
            let (stream, kind) = match &item {
                Ok(frame) => (frame.stream, frame.kind),
                Err(frame) => (frame.stream, frame.kind),
            };
            statistics.guest_was_heard();
            let call = (kind == Kind::Response).then(|| self.unanswered.remove(&stream));
            let Some(call) = call.flatten() else {
                self.link.budget.strayed();
                continue;
            };
            match item {
                Ok(response) => {
                    self.link.budget.answered(response.body().len());
                    shims.forward(call.caller, response);
                }
                Err(oversized) => shims.answer(call.caller, Err(oversized.into())),
            }
            progress = true;
        }
        if progress {
            self.last_heard = Instant::now();
        }
        Ok(progress)
    }

    fn broke(
        &mut self,
        error: &io::Error,
        dialler: Option<Arc<Dialler>>,
        shims: &mut Shims,
    ) -> Result<Redialling, Lost> {
        let broke = format!("the connection to the pod's VM broke ({error})");
        let Some(dialler) = dialler else {
            return Err(Lost(format!(
                "{broke}, and with custom or disabled TLS a new one might reach another VM"
            )));
        };
        tracing::warn!("{broke}; redialling");

        // An idle guest is not heard, but then the kernel's probes vouch for it. They can be
        // overtaken by a request just before they give up, so the break is at most two silences old.
        let least = clock::limit(DEAD_AFTER - 2 * SILENCE);
        let dial_timeout =
            clock::limit(DEAD_AFTER).saturating_sub(self.last_heard.elapsed()).max(least);
        let pause = clock::scaled(REDIAL_PACE).saturating_sub(self.since.elapsed());
        let why = broke.clone();
        let link = async move {
            tokio::time::sleep(pause).await;
            dialler.dial(dial_timeout, &Progress::default()).await.map_err(|obstacle| {
                Lost(format!("{why}, and redialling for {dial_timeout:.0?} ended with: {obstacle}"))
            })
        };

        let mut redialling =
            Redialling { link: link.boxed(), waiting: Vec::new(), waiting_bytes: 0 };
        for call in std::mem::take(&mut self.unanswered).into_values() {
            if call.on_break == OnBreak::Fail {
                let message = format!("{broke}; the call may or may not have taken effect");
                shims.answer(call.caller, Err(Status::unavailable(message)));
            } else {
                redialling.hold(call, shims);
            }
        }
        Ok(redialling)
    }
}

impl Redialling {
    fn hold(&mut self, call: Call, shims: &mut Shims) {
        let bytes = self.waiting_bytes + call.request.body().len();
        if call.on_break == OnBreak::AnswerServing {
            shims.answer(call.caller, Ok(SERVING));
        } else if bytes > MAX_WAITING_BYTES || self.waiting.len() >= MAX_CALLS {
            let message = "the pod's VM is being redialled, and too many calls are waiting for it";
            shims.answer(call.caller, Err(Status::unavailable(message)));
        } else {
            self.waiting_bytes = bytes;
            self.waiting.push(Call { request: call.request.detached(), ..call });
        }
    }

    fn resume(&mut self, link: Link, shims: &mut Shims) -> Connected {
        tracing::info!(calls = self.waiting.len(), "reconnected to the pod's VM");
        let mut connected = Connected::new(link);
        for call in self.waiting.drain(..) {
            if call.deadline.is_some_and(|deadline| deadline <= connected.since) {
                let message = "the call expired while the pod's VM was being redialled";
                shims.answer(call.caller, Err(Status::deadline_exceeded(message)));
            } else {
                connected.send(call, shims);
            }
        }
        connected
    }
}
