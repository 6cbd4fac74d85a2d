//! Lets kubelet's calls past our HTTP/2 library.
//!
//! Kubelet gives the socket's path as a request's `:authority`. That is no host name, so `h2` resets
//! the stream, and has no setting against it. So the value is overwritten on its way in.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_LEN: usize = 24;
const FRAME_HEADER_LEN: usize = 9;
/// HTTP/2's default, which our server never raises.
const MAX_FRAME: usize = 16 << 10;
const HEADERS: u8 = 1;
const PADDED_OR_PRIORITY: u8 = 0x08 | 0x20;
/// In HPACK's static table.
const AUTHORITY: usize = 1;

/// The connection as the server is to see it. Its task ends when either side closes.
pub fn mended(mut client: UnixStream) -> DuplexStream {
    let (server, ours) = tokio::io::duplex(MAX_FRAME);
    tokio::spawn(async move {
        let ((from_client, mut to_client), (mut from_server, to_server)) =
            (client.split(), tokio::io::split(ours));
        tokio::select! {
            _ = pass_frames(from_client, to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    });
    server
}

async fn pass_frames(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE_LEN];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    loop {
        let mut header = [0; FRAME_HEADER_LEN];
        from.read_exact(&mut header).await?;
        let [high, middle, low, kind, flags, ..] = header;
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if length > MAX_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).await?;
        if kind == HEADERS && flags & PADDED_OR_PRIORITY == 0 {
            overwrite_authority(&mut payload);
        }
        to.write_all(&header).await?;
        to.write_all(&payload).await?;
    }
}

/// Walks an HPACK block (RFC 7541, section 6), and returns `None` if that spells out no authority.
///
/// The new value is as long as the old one's encoding, so no longer than the old value. The server's
/// table then holds all that the client's does, and later requests can refer to it.
fn overwrite_authority(block: &mut [u8]) -> Option<()> {
    let mut at = 0;
    loop {
        let (bits, is_literal) = match *block.get(at)? {
            0x80.. => (7, false),
            0x40.. => (6, true),
            0x20.. => (5, false),
            _ => (4, true),
        };
        let name = integer(block, &mut at, bits)?;
        if !is_literal {
            continue;
        }
        if name == 0 {
            let length = integer(block, &mut at, 7)?;
            at += length;
        }
        let start = at;
        let length = integer(block, &mut at, 7)?;
        if name == AUTHORITY {
            block.get_mut(at..at + length)?.fill(b'x');
            // This bit says that the value has Huffman's code.
            block[start] &= 0x7f;
            return Some(());
        }
        at += length;
    }
}

/// One that begins in the low `bits` of its first byte. Three more hold any length in a frame.
fn integer(block: &[u8], at: &mut usize, bits: u32) -> Option<usize> {
    let mut next = || block.get(*at).map(|byte| usize::from(*byte)).inspect(|_| *at += 1);
    let most = (1 << bits) - 1;
    let mut value = next()? & most;
    if value < most {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A change of the table's size, two indexed fields, a long path, and a field with a new name.
    fn before() -> Vec<u8> {
        [&[0x3f, 0xe1, 0x1f, 0x83, 0x86, 0x45, 0x7f, 3][..], &[0x41; 130], b"\x00\x01\x41\x01\x41"]
            .concat()
    }

    #[test]
    fn only_the_authoritys_value_changes() {
        for (sent, passed) in
            [(b"\x41\x83\x60\xee\x1f", b"\x41\x03xxx"), (b"\x01\x03/a/", b"\x01\x03xxx")]
        {
            let mut block = [&before()[..], sent, b"\x5f\x01a"].concat();
            overwrite_authority(&mut block).unwrap();
            assert_eq!(block, [&before()[..], passed, b"\x5f\x01a"].concat());
        }
    }

    #[test]
    fn a_block_that_is_cut_short_anywhere_is_left_alone() {
        let whole = [&before()[..], b"\x41\x83\x60\xee\x1f"].concat();
        for length in 0..whole.len() {
            let mut block = whole[..length].to_vec();
            assert_eq!(overwrite_authority(&mut block), None);
            assert_eq!(block, whole[..length]);
        }
        assert_eq!(overwrite_authority(&mut [0xff; 20]), None);
    }
}
