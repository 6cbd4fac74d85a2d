//! Any bytes, in any chunks, must split into the frames that a naive reader finds.

#![no_main]

#[path = "../../src/ttrpc/frame.rs"]
mod frame;

use bytes::{Bytes, BytesMut};
use frame::{Codec, Frame, Kind, Oversized};
use tokio_util::codec::Decoder;

type Item = Result<Frame, Oversized>;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&chunk, wire)) = data.split_first() else {
        return;
    };
    let items = decode(wire, usize::from(chunk) + 1);
    assert_eq!(items, naive(wire));

    let frames: Vec<Item> = items.into_iter().filter(Result::is_ok).collect();
    let mut again = BytesMut::new();
    frames.iter().flatten().for_each(|frame| frame.encode(&mut again));
    assert_eq!(naive(&again), frames);
});

fn decode(wire: &[u8], chunk: usize) -> Vec<Item> {
    let (mut codec, mut input, mut items) = (Codec::default(), BytesMut::new(), Vec::new());
    for chunk in wire.chunks(chunk) {
        input.extend_from_slice(chunk);
        items.extend(std::iter::from_fn(|| codec.decode(&mut input).unwrap()));
        assert!(input.capacity() < 3 * frame::MAX_BODY, "the buffer is unbounded");
    }
    items
}

fn naive(mut wire: &[u8]) -> Vec<Item> {
    let mut items = Vec::new();
    while let Some((&[a, b, c, d, e, f, g, h, kind, _], rest)) = wire.split_first_chunk() {
        let len = u32::from_be_bytes([a, b, c, d]) as usize;
        let stream = u32::from_be_bytes([e, f, g, h]);
        let kind = [Kind::Request, Kind::Response].into_iter().find(|known| *known as u8 == kind);
        match (kind, rest.get(..len)) {
            (Some(kind), _) if len > 4_194_304 => items.push(Err(Oversized { stream, kind, len })),
            (Some(kind), Some(body)) => {
                items.push(Frame::new(stream, kind, Bytes::copy_from_slice(body)))
            }
            _ => {}
        }
        wire = rest.get(len..).unwrap_or_default();
    }
    items
}
