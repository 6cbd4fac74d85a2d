//! One sandbox's relay: moves frames between its shim and its guest until either is gone.
//!
//! A single task polls every socket of the session, so a frame crosses no channel and no lock. Each
//! side is read only while the other keeps up, which bounds the buffers.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::sync::watch;
use tonic::Status;

use super::attachment::{Attachment, End};
use super::calls::Call;
use super::diagnosis::Progress;
use super::errands::{Errands, Outcome};
use super::error::AttachError;
use super::guest::{Guest, Lost};
use super::setup::Editor;
use super::shims::Shims;
use super::{dial, socket};
use crate::pod::ClientTls;

pub enum State {
    Dialling(Progress),
    Serving { in_use: bool },
    Ended(End),
}

pub struct Session {
    shims: Shims,
    guest: Guest,
    editor: Editor,
    errands: Errands,
    report: watch::Sender<State>,
    reported_in_use: bool,
}

impl Session {
    pub async fn open(
        attachment: Attachment,
        editor: Editor,
        progress: Progress,
        report: watch::Sender<State>,
    ) -> Result<Self, AttachError> {
        let Attachment { agent_socket, forwarder, alternative, tls, dial_timeout, .. } = attachment;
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
            editor,
            errands: Errands::default(),
            report,
            reported_in_use: false,
        })
    }

    pub async fn run(mut self) {
        let end = poll_fn(|cx| self.poll(cx)).await;
        let Self { mut shims, guest, errands, report, .. } = self;
        if let End::GuestLost(why) = &end {
            tracing::warn!("{why}");
            guest.fail_all(why, &mut shims);
            for caller in errands.into_callers() {
                shims.answer(caller, Err(Status::unavailable(why)));
            }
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
            let mut progress = match advanced.and_then(|moved| Ok(self.run_errands(cx)? || moved)) {
                Ok(progress) => progress,
                Err(Lost(why)) => return Poll::Ready(End::GuestLost(why)),
            };
            while !self.guest.is_congested()
                && let Poll::Ready((caller, request)) = self.shims.poll_request(cx)
            {
                let call = request.and_then(|request| Call::admit(caller, request));
                match call.and_then(|call| self.editor.edit(call, &mut self.errands)) {
                    Ok(Some(call)) => self.guest.submit(call, &mut self.shims),
                    Ok(None) => {}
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

    /// Returns whether anything was queued, for either side.
    fn run_errands(&mut self, cx: &mut Context<'_>) -> Result<bool, Lost> {
        while let Some(answer) = self.shims.take_own_answer() {
            self.errands.deliver(answer);
        }
        if self.errands.is_empty() {
            return Ok(false);
        }
        let mut progress = false;
        while let Poll::Ready((caller, outcome)) = self.errands.poll(cx) {
            match outcome {
                Outcome::Answer(answer) => self.shims.answer(caller, answer),
                Outcome::EndSandbox(status) => {
                    let why = status.message().to_owned();
                    self.shims.answer(caller, Err(status));
                    return Err(Lost(why));
                }
            }
            progress = true;
        }
        for call in self.errands.take_calls() {
            self.guest.submit(call, &mut self.shims);
            progress = true;
        }
        Ok(progress)
    }
}
