//! A client that makes one call at a time.

use std::io;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Status;

use super::connection::Connection;
use super::frame::{Frame, Kind};
use super::response::outcome;
use crate::proto::ttrpc::Request;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Connection(#[from] io::Error),
    #[error("{} ({:?})", .0.message(), .0.code())]
    Status(#[from] Status),
}

pub struct Client<S> {
    connection: Connection<S>,
    next_stream: u32,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Client<S> {
    pub fn new(stream: S) -> Self {
        Self { connection: Connection::new(stream), next_stream: 1 }
    }

    /// Calls `method` of `service` (`package.Service`), with no timeout, and returns the payload.
    pub async fn call(
        &mut self,
        service: &str,
        method: &str,
        payload: impl Into<Bytes>,
    ) -> Result<Bytes, CallError> {
        let request = Request {
            service: service.to_owned(),
            method: method.to_owned(),
            payload: payload.into(),
            timeout_nano: 0,
        };
        let stream = self.next_stream;
        self.next_stream = stream.wrapping_add(2);
        let frame = Frame::new(stream, Kind::Request, request.encode_to_vec().into());
        self.connection.queue(&frame.map_err(Status::from)?);
        loop {
            // Any other frame answers a call that was given up on.
            match self.connection.exchange().await? {
                Ok(frame) if frame.stream == stream => return Ok(outcome(frame.body().clone())?),
                Err(frame) if frame.stream == stream => return Err(Status::from(frame).into()),
                _ => {}
            }
        }
    }

    /// The reverse of [`Self::into_parts`].
    pub fn from_parts(connection: Connection<S>, next_stream: u32) -> Self {
        Self { connection, next_stream }
    }

    /// The connection, and the next stream id that it may use.
    pub fn into_parts(self) -> (Connection<S>, u32) {
        (self.connection, self.next_stream)
    }
}
