//! One sandbox's relay: moves frames between its shim and its guest until either is gone.
//!
//! A single task polls every socket of the session, so a frame crosses no channel and no lock. Each
//! side is read only while the other keeps up, which bounds the buffers.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::sync::watch;
use tonic::Status;

use super::attachment::{Attachment, End};
use super::calls::{Call, Caller};
use super::claim::{Claiming, Next};
use super::diagnosis::Progress;
use super::error::AttachError;
use super::guest::{Guest, Lost};
use super::shims::Shims;
use super::{dial, socket};
use crate::pod::{ClientTls, Volume};
use crate::ttrpc::Frame;

pub enum State {
    Dialling(Progress),
    Serving { in_use: bool },
    Ended(End),
}

pub struct Session {
    shims: Shims,
    guest: Guest,
    volumes: Vec<Volume>,
    claiming: Option<Box<Claiming>>,
    report: watch::Sender<State>,
    reported_in_use: bool,
}

impl Session {
    pub async fn open(
        attachment: Attachment,
        claiming: Option<Box<Claiming>>,
        progress: Progress,
        report: watch::Sender<State>,
    ) -> Result<Self, AttachError> {
        let Attachment { agent_socket, forwarder, alternative, tls, volumes, dial_timeout, .. } =
            attachment;
        let (dialler, link) =
            dial::first(forwarder, alternative, tls.as_ref(), dial_timeout, &progress).await?;
        link.budget.fill();
        let incoming = socket::listen(&agent_socket).map_err(|error| {
            AttachError::Failed(format!("cannot listen on {}: {error}", agent_socket.display()))
        })?;
        tracing::debug!(%forwarder, "the agent answered");

        report.send_replace(State::Serving { in_use: false });
        let may_redial = tls.as_ref().is_some_and(ClientTls::identifies_vm);
        Ok(Self {
            shims: Shims::new(incoming),
            guest: Guest::new(link, may_redial.then_some(dialler)),
            volumes,
            claiming,
            report,
            reported_in_use: false,
        })
    }

    pub async fn run(mut self) {
        let end = poll_fn(|cx| self.poll(cx)).await;
        let Self { mut shims, guest, report, .. } = self;
        if let End::GuestLost(why) = &end {
            tracing::warn!("{why}");
            guest.fail_all(why, &mut shims);
            // One try: a shim that is not reading must not hold up its sandbox's end.
            poll_fn(|cx| {
                shims.flush(cx);
                Poll::Ready(())
            })
            .await;
        } else {
            tracing::debug!("the shim closed its agent connection");
        }
        drop(shims);
        report.send_replace(State::Ended(end));
    }

    /// Each side is flushed before its congestion is looked at. So after a turn that moved nothing,
    /// whatever stands in the way has our waker.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<End> {
        self.shims.accept(cx);
        loop {
            self.shims.flush(cx);
            let advanced = self.guest.advance(cx, &mut self.shims);
            let mut progress = match advanced.and_then(|moved| Ok(self.advance_claim()? || moved)) {
                Ok(progress) => progress,
                Err(Lost(why)) => return Poll::Ready(End::GuestLost(why)),
            };
            while !self.guest.is_congested()
                && let Poll::Ready((caller, request)) = self.shims.poll_request(cx)
            {
                match request.and_then(|request| self.admit(caller, request)) {
                    Ok(call) => self.guest.submit(call, &mut self.shims),
                    Err(status) => self.shims.answer(caller, Err(status)),
                }
                progress = true;
            }
            if !progress {
                break;
            }
        }

        if self.shims.have_left() {
            return Poll::Ready(End::ShimLeft);
        }
        let in_use = self.shims.in_use();
        if std::mem::replace(&mut self.reported_in_use, in_use) != in_use {
            self.report.send_replace(State::Serving { in_use });
        }
        Poll::Pending
    }

    fn admit(&mut self, caller: Caller, request: Frame) -> Result<Call, Status> {
        let call = Call::admit(caller, request, &self.volumes)?;
        match &mut self.claiming {
            Some(claiming) if call.creates_container => claiming.begin(call),
            _ => Ok(call),
        }
    }

    /// Returns whether the claim has taken a step.
    fn advance_claim(&mut self) -> Result<bool, Lost> {
        let answer = self.shims.take_own_answer().zip(self.claiming.as_mut());
        match answer.and_then(|(answer, claiming)| claiming.advance(answer)) {
            None => return Ok(false),
            Some(Next::Send(call)) => self.guest.submit(call, &mut self.shims),
            Some(Next::Forward(caller, created)) => {
                self.shims.forward(caller, created);
                self.claiming = None;
            }
            Some(Next::Fail(caller, status)) => {
                let why = status.message().to_owned();
                self.shims.answer(caller, Err(status));
                return Err(Lost(why));
            }
        }
        Ok(true)
    }
}
