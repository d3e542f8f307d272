//! Refusing an object that would take far more memory than it has bytes.
//!
//! An empty item of a list takes two or three bytes on the wire, and up to a thousand once decoded.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

const ALWAYS_ALLOWED: usize = 10_000;
const NEVER_EXCEEDED: usize = 100_000;
const BYTES_FOR_EACH: usize = 16;

/// No shorter JSON has too many items.
pub(crate) const SHORT_JSON: usize = 3 * ALWAYS_ALLOWED;

#[derive(Debug, thiserror::Error)]
#[error("its lists have {items} items, and at its size the limit is {limit}")]
pub(super) struct TooManyItems {
    items: usize,
    limit: usize,
}

/// The tags of the messages within one whose fields are decoded into lists, and so on.
pub(super) struct Nested(&'static [(u32, Nested)]);

const FLAT: Nested = Nested(&[]);
const CONTAINER: Nested = Nested(&[(8, FLAT)]);
const SPEC: Nested =
    Nested(&[(2, CONTAINER), (20, CONTAINER), (34, Nested(&[(1, CONTAINER)])), (40, FLAT)]);
pub(super) const METADATA: Nested = Nested(&[(1, FLAT)]);
pub(super) const POD: Nested = Nested(&[(1, FLAT), (2, SPEC), (3, FLAT)]);

pub(super) fn check_json(text: &[u8]) -> Result<(), TooManyItems> {
    if text.len() <= SHORT_JSON {
        return Ok(());
    }
    let mut items = 0;
    let mut previous = b' ';
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'{' if matches!(previous, b'[' | b',') => items += 1,
            b'"' => skip_string(&mut bytes),
            _ if byte.is_ascii_whitespace() => continue,
            _ => {}
        }
        previous = byte;
    }
    check(items, text.len())
}

pub(super) fn check_protobuf(message: &[u8], nested: &Nested) -> Result<(), TooManyItems> {
    if message.len() <= 2 * ALWAYS_ALLOWED {
        return Ok(());
    }
    check(count_fields(message, nested), message.len())
}

fn check(items: usize, bytes: usize) -> Result<(), TooManyItems> {
    let limit = (bytes / BYTES_FOR_EACH).clamp(ALWAYS_ALLOWED, NEVER_EXCEEDED);
    if items > limit { Err(TooManyItems { items, limit }) } else { Ok(()) }
}

fn skip_string(bytes: &mut std::slice::Iter<'_, u8>) {
    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
        bytes.next();
    }
}

/// Up to the first malformed one, at which the decoder stops too.
fn count_fields(mut message: &[u8], nested: &Nested) -> usize {
    let mut count = 0;
    while !message.is_empty() {
        let Ok((tag, wire_type)) = decode_key(&mut message) else { break };
        let mut contents = message;
        if skip_field(wire_type, tag, &mut message, DecodeContext::default()).is_err() {
            break;
        }
        count += 1;
        if let Some((_, inner)) = nested.0.iter().find(|(it, _)| *it == tag)
            && wire_type == WireType::LengthDelimited
            && decode_varint(&mut contents).is_ok()
        {
            count += count_fields(&contents[..contents.len() - message.len()], inner);
        }
    }
    count
}
