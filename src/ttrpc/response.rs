//! A call's outcome, to and from the frame that carries it.

use bytes::Bytes;
use prost::Message;
use tonic::{Code, Status};

use super::frame::{Frame, Kind, Oversized};
use crate::proto::ttrpc::{self as proto, Response};

/// The frame that answers the request on `stream`.
pub fn response(stream: u32, outcome: Result<Bytes, Status>) -> Frame {
    // Go's servers send an explicit status even for success.
    let (status, payload) = match outcome {
        Ok(payload) => (proto::Status::default(), payload),
        Err(status) => {
            let (code, message) = (status.code().into(), status.message().to_owned());
            (proto::Status { code, message }, Bytes::new())
        }
    };
    let status = Some(status);
    let body = Response { status, payload }.encode_to_vec();
    Frame::new(stream, Kind::Response, body.into())
        .unwrap_or_else(|oversized| response(stream, Err(oversized.into())))
}

/// What the body of a response frame says.
pub fn outcome(body: Bytes) -> Result<Bytes, Status> {
    let Response { status, payload } = Response::decode(body)
        .map_err(|error| Status::internal(format!("the response is not ttrpc: {error}")))?;
    match status {
        Some(status) if status.code != 0 => {
            Err(Status::new(Code::from(status.code), status.message))
        }
        _ => Ok(payload),
    }
}

impl From<Oversized> for Status {
    fn from(oversized: Oversized) -> Self {
        Self::resource_exhausted(oversized.to_string())
    }
}
