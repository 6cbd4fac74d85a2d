//! Reads a socket in large pieces, without keeping a buffer for each idle pod.
//!
//! rustls reads 4 KiB at a time. With this beneath it, a 32 KiB answer takes one system call.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_util::io::poll_read_buf;

const PIECE: usize = 34 << 10;

/// A socket's reading half.
pub struct ReadAhead<R> {
    reader: R,
    /// Allocated only while it holds something.
    unread: BytesMut,
}

impl<R> ReadAhead<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, unread: BytesMut::new() }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for ReadAhead<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut piece = std::mem::take(&mut self.unread);
        if piece.is_empty() {
            piece.reserve(PIECE);
            ready!(poll_read_buf(Pin::new(&mut self.reader), cx, &mut piece))?;
        }
        let len = piece.len().min(buffer.remaining());
        buffer.put_slice(&piece[..len]);
        if len < piece.len() {
            piece.advance(len);
            self.unread = piece;
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn one_read_serves_many_small_ones_and_leaves_no_buffer() {
        let sent = Vec::from_iter((0..32 << 10).map(|number| (number % 251) as u8));
        let mut socket = ReadAhead::new(&sent[..]);
        let mut received = vec![0; sent.len()];
        for part in received.chunks_mut(4096) {
            socket.read_exact(part).await.unwrap();
            assert!(socket.reader.is_empty());
        }
        assert_eq!(received, sent);
        assert_eq!(socket.unread.capacity(), 0);
        assert_eq!(socket.read(&mut received).await.unwrap(), 0);
    }
}
