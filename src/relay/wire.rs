//! Reads protobuf a field at a time, so that a message can be changed without knowing all of it.

use prost::encoding::{decode_varint, encode_varint};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED32: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not well-formed protobuf")]
pub struct Malformed;

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    key: u64,
    value: &'a [u8],
    /// The whole field, exactly as it was written.
    pub raw: &'a [u8],
}

impl<'a> Field<'a> {
    /// The contents, if this is the string, bytes or message numbered `number`. A field of the
    /// right number and another type is an unknown field, as it is to the forwarder.
    pub fn bytes(&self, number: u32) -> Option<&'a [u8]> {
        (self.key == key(number, DELIMITED)).then_some(self.value)
    }

    pub fn varint(&self, number: u32) -> Option<u64> {
        let value = (self.key == key(number, VARINT)).then_some(self.value);
        decode_varint(&mut value?).ok()
    }
}

fn key(number: u32, wire_type: u64) -> u64 {
    u64::from(number) << 3 | wire_type
}

/// A message's fields in order. An error is the last item.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| first(message))?;
        message = field.map_or(&[], |field| &message[field.raw.len()..]);
        Some(field)
    })
}

fn first(message: &[u8]) -> Result<Field<'_>, Malformed> {
    let varint = |input: &mut &[u8]| decode_varint(input).map_err(|_| Malformed);
    let mut rest = message;
    let key = varint(&mut rest)?;
    if key >> 3 == 0 || key > u32::MAX.into() {
        return Err(Malformed);
    }
    let len = match key & 7 {
        VARINT => {
            let mut after = rest;
            varint(&mut after)?;
            rest.len() - after.len()
        }
        FIXED64 => 8,
        DELIMITED => varint(&mut rest)?.try_into().map_err(|_| Malformed)?,
        FIXED32 => 4,
        // Groups, which proto3 does not have.
        _ => return Err(Malformed),
    };
    let (value, after) = rest.split_at_checked(len).ok_or(Malformed)?;
    let raw = &message[..message.len() - after.len()];
    Ok(Field { key, value, raw })
}

/// The strings with these numbers. As in any parser, an absent one is empty and the last one wins.
pub fn strings<const N: usize>(message: &[u8], numbers: [u32; N]) -> Result<[&[u8]; N], Malformed> {
    let mut values = [&[][..]; N];
    for field in fields(message) {
        let field = field?;
        for (value, number) in values.iter_mut().zip(numbers) {
            *value = field.bytes(number).unwrap_or(value);
        }
    }
    Ok(values)
}

/// Appends a string, bytes or message field.
pub fn put(out: &mut Vec<u8>, number: u32, value: &[u8]) {
    encode_varint(key(number, DELIMITED), out);
    encode_varint(value.len() as u64, out);
    out.extend_from_slice(value);
}
