//! Bare ttrpc frames, for sending what no client library would.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tonic::Code;
use ttrpc::proto::Codec;

use super::messages::envelope;

pub const REQUEST: u8 = 1;
pub const RESPONSE: u8 = 2;
pub const DATA: u8 = 3;
pub const MAX_BODY: usize = 4 << 20;

pub fn frame(stream: u32, kind: u8, body: &[u8]) -> Vec<u8> {
    let len = body.len() as u32;
    [&len.to_be_bytes()[..], &stream.to_be_bytes(), &[kind, 0], body].concat()
}

/// A well-formed request with no deadline.
pub fn request(stream: u32, method: &str, payload: &[u8]) -> Vec<u8> {
    frame(stream, REQUEST, &envelope(method, payload.into(), Duration::ZERO).encode().unwrap())
}

/// The next frame's stream id, and its payload or status.
pub async fn answer(socket: &mut (impl AsyncRead + Unpin)) -> (u32, Result<Vec<u8>, Code>) {
    let mut body = vec![0; socket.read_u32().await.unwrap() as usize];
    let stream = socket.read_u32().await.unwrap();
    assert_eq!(socket.read_u16().await.unwrap().to_be_bytes(), [RESPONSE, 0]);
    socket.read_exact(&mut body).await.unwrap();
    let response = ttrpc::Response::decode(body).unwrap();
    let status = response.status.as_ref().expect("even a success has a status");
    match Code::from(status.code.value()) {
        Code::Ok => (stream, Ok(response.payload)),
        code => (stream, Err(code)),
    }
}
