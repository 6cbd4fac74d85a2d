//! The frame codec.
//!
//! A frame is a body's length and a stream id (each 32 bits, big-endian), a type byte, a flags byte
//! and the body. Flags matter only to streaming calls, of which Kata has none.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::Decoder;

/// The largest body that the protocol allows.
pub const MAX_BODY: usize = 4 << 20;

/// A buffer that grew past this is given back after use, so that idle connections stay small.
pub(super) const KEPT_BUFFER: usize = 64 << 10;

/// The least room offered to a read.
pub(super) const MIN_READ: usize = 1 << 10;

const HEADER: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request = 1,
    Response = 2,
}

/// A request or response whose body is within [`MAX_BODY`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub stream: u32,
    pub kind: Kind,
    body: Bytes,
}

/// What is known of a frame that is too large to take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message of {len} bytes is over ttrpc's limit of {MAX_BODY}")]
pub struct Oversized {
    pub stream: u32,
    pub kind: Kind,
    pub len: usize,
}

impl Frame {
    pub fn new(stream: u32, kind: Kind, body: Bytes) -> Result<Self, Oversized> {
        match body.len() {
            len if len > MAX_BODY => Err(Oversized { stream, kind, len }),
            _ => Ok(Self { stream, kind, body }),
        }
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// A copy that does not keep alive the buffer that this frame was read into.
    pub fn detached(&self) -> Self {
        let body = Bytes::copy_from_slice(&self.body);
        Self { body, ..*self }
    }

    /// This frame without its body.
    pub fn emptied(&self) -> Self {
        Self { body: Bytes::new(), ..*self }
    }

    pub fn encode(&self, out: &mut BytesMut) {
        out.reserve(HEADER + self.body.len());
        out.put_u32(self.body.len() as u32);
        out.put_u32(self.stream);
        out.put_slice(&[self.kind as u8, 0]);
        out.put_slice(&self.body);
    }
}

/// Splits bytes into frames. No input is an error: an oversized frame is reported and skipped, and
/// one of any other type is skipped in silence. (A stray data frame would crash the forwarder.)
#[derive(Debug, Default)]
pub struct Codec {
    /// What remains of a body that is being thrown away.
    skip: usize,
}

impl Decoder for Codec {
    type Item = Result<Frame, Oversized>;
    type Error = io::Error;

    fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Self::Item>> {
        loop {
            let skipped = self.skip.min(input.len());
            input.advance(skipped);
            self.skip -= skipped;

            let Some(mut header) = input.get(..HEADER) else {
                input.reserve(MIN_READ);
                return Ok(None);
            };
            let (len, stream) = (header.get_u32() as usize, header.get_u32());
            let kind = match header.get_u8() {
                1 => Some(Kind::Request),
                2 => Some(Kind::Response),
                _ => None,
            };

            let Some(kind) = kind.filter(|_| len <= MAX_BODY) else {
                input.advance(HEADER);
                self.skip = len;
                match kind {
                    Some(kind) => return Ok(Some(Err(Oversized { stream, kind, len }))),
                    None => continue,
                }
            };
            if input.len() < HEADER + len {
                input.reserve(HEADER + len - input.len());
                return Ok(None);
            }

            input.advance(HEADER);
            let body = input.split_to(len).freeze();
            if len > KEPT_BUFFER {
                *input = BytesMut::from(&input[..]);
            }
            return Ok(Some(Ok(Frame { stream, kind, body })));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn raw(len: usize, stream: u32, kind: u8) -> Vec<u8> {
        [&(len as u32).to_be_bytes()[..], &stream.to_be_bytes(), &[kind, 0]].concat()
    }

    fn decode(wire: &[u8], chunk: usize) -> Vec<Result<Frame, Oversized>> {
        let (mut codec, mut input, mut items) = (Codec::default(), BytesMut::new(), Vec::new());
        for chunk in wire.chunks(chunk) {
            input.extend_from_slice(chunk);
            items.extend(std::iter::from_fn(|| codec.decode(&mut input).unwrap()));
        }
        items
    }

    fn frames() -> impl Strategy<Value = Vec<Frame>> {
        let kind = prop_oneof![Just(Kind::Request), Just(Kind::Response)];
        let frame = (any::<u32>(), kind, vec(any::<u8>(), 0..100))
            .prop_map(|(stream, kind, body)| Frame::new(stream, kind, body.into()).unwrap());
        vec(frame, 0..6)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn frames_survive_any_chunking_and_frames_of_other_types(
            frames in frames(),
            chunk in 1..200_usize,
            (other, junk) in (3..=u8::MAX, vec(any::<u8>(), 0..30)),
        ) {
            let mut wire = BytesMut::new();
            for frame in &frames {
                wire.extend(raw(junk.len(), frame.stream, other).iter().chain(&junk));
                frame.encode(&mut wire);
            }
            prop_assert_eq!(decode(&wire, chunk), frames.into_iter().map(Ok).collect::<Vec<_>>());
        }

        #[test]
        fn garbage_decodes_the_same_however_it_arrives(
            wire in vec(prop_oneof![4 => Just(0), 2 => 0..4_u8, 1 => any::<u8>()], 0..300),
            chunk in 1..40_usize,
        ) {
            prop_assert_eq!(decode(&wire, chunk), decode(&wire, usize::MAX));
        }
    }

    #[test]
    fn the_header_is_length_stream_type_and_flags() {
        let mut wire = BytesMut::new();
        Frame::new(0x0103, Kind::Response, "hi".into()).unwrap().encode(&mut wire);
        assert_eq!(&wire[..], b"\0\0\0\x02\0\0\x01\x03\x02\0hi");
    }

    #[test]
    fn the_limit_is_exact_and_the_frame_after_an_oversized_one_is_read() {
        let (kind, len) = (Kind::Request, MAX_BODY + 1);
        let wire =
            [raw(MAX_BODY, 1, 1), vec![7; MAX_BODY], raw(len, 3, 1), vec![7; len], raw(0, 5, 1)];
        let lengths: Vec<_> = decode(&wire.concat(), 1 << 16)
            .into_iter()
            .map(|item| item.map(|frame| (frame.stream, frame.body.len())))
            .collect();
        let oversized = Oversized { stream: 3, kind, len };
        assert_eq!(lengths, [Ok((1, MAX_BODY)), Err(oversized), Ok((5, 0))]);
    }

    #[test]
    fn the_buffer_of_a_large_frame_is_not_kept() {
        let mut input = BytesMut::from(&[raw(1 << 20, 1, 1), vec![0; 1 << 20]].concat()[..]);
        let mut codec = Codec::default();
        assert!(codec.decode(&mut input).unwrap().is_some());
        assert!(codec.decode(&mut input).unwrap().is_none());
        assert!(input.capacity() <= KEPT_BUFFER);
    }
}
