//! Long-running operations.

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use url::Url;

use super::error::Fault;
use super::{Arm, Error, Request, Response};
use crate::clock;

/// With its jitter this stays under 10 s, so a failure is noticed by then. Azure's `Retry-After`
/// of 30 s and more is a hint; the real limit is the operation's bucket, which refills every 4 s.
pub const POLL_INTERVAL: Duration = Duration::from_millis(7500);

/// Work that Azure has accepted and not finished. Its URL is signed, hence no `Debug`.
pub struct Operation {
    call: String,
    url: Url,
    /// A `Location` URL answers 202 until it is done; the other kind has a status in its body.
    pub(super) by_location: bool,
}

#[derive(Deserialize)]
struct Progress {
    status: String,
    error: Option<Fault>,
}

impl Response {
    /// The operation that the request began, if it did not finish at once.
    pub fn operation(&self) -> Option<Operation> {
        let status_url = self.header("azure-asyncoperation");
        let url = status_url.or_else(|| self.header("location"))?.parse().ok()?;
        Some(Operation { call: self.call.clone(), url, by_location: status_url.is_none() })
    }

    /// Reads this as the answer to a poll: the outcome, if there is one yet.
    pub(super) fn outcome(&self) -> Result<Option<Result<(), Error>>, Error> {
        let Progress { status, error } = self.json()?;
        Ok(match status.to_ascii_lowercase().as_str() {
            "succeeded" => Some(Ok(())),
            "failed" | "canceled" => {
                let message = "Azure gave no reason".to_owned();
                let fault = error.unwrap_or(Fault { code: status, message, ..Fault::default() });
                Some(Err(self.refusal(None, fault).into()))
            }
            _ => None,
        })
    }
}

impl Arm {
    /// Asks once how the operation has ended, if it has.
    ///
    /// The inner result is the operation's own. The outer error says nothing of how it went.
    pub async fn poll(&self, operation: &Operation) -> Result<Option<Result<(), Error>>, Error> {
        let poll = Request::link("poll_operation", &operation.call, operation.url.clone());
        let answer = self.send(poll.background()).await?;
        if operation.by_location {
            return Ok((answer.status != StatusCode::ACCEPTED).then_some(Ok(())));
        }
        answer.outcome()
    }

    /// Polls about every `interval` until the operation ends, or cannot be polled.
    pub async fn follow(
        &self,
        operation: &Operation,
        interval: Duration,
    ) -> Result<Result<(), Error>, Error> {
        loop {
            clock::sleep(clock::jittered(interval)).await;
            // Boxed, so that a request's state is not held between polls.
            if let Some(outcome) = Box::pin(self.poll(operation)).await? {
                return Ok(outcome);
            }
        }
    }
}
