//! A limit on the JSON objects and arrays in one Kubernetes object, to bound decoding memory.
//!
//! An empty item of a list takes two or three bytes on the wire, and up to 4,000 once decoded.

use serde::de::Error;
use serde_json::Result;

/// The most JSON objects and arrays, or what stands for them in protobuf, in one Kubernetes object.
const MAX_OBJECTS: usize = 100_000;

/// Input of up to this many bytes cannot exceed the limit, in JSON or in protobuf.
pub(crate) const ALWAYS_SAFE_BYTES: usize = MAX_OBJECTS;

/// Fails if `count` exceeds the limit. `count` is called only if `bytes` are long enough for that.
pub(crate) fn check_size(bytes: &[u8], count: impl FnOnce() -> Result<usize>) -> Result<()> {
    let objects = if bytes.len() <= ALWAYS_SAFE_BYTES { 0 } else { count()? };
    if objects <= MAX_OBJECTS {
        return Ok(());
    }
    Err(Error::custom(format_args!(
        "it holds {objects} objects and arrays, and the limit is {MAX_OBJECTS}"
    )))
}

/// Counts the objects and arrays in JSON `text`, without parsing it.
pub(crate) fn count_in_json(text: &[u8]) -> usize {
    let mut objects = 0;
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        objects += usize::from(matches!(byte, b'{' | b'['));
        if byte == b'"' {
            // Skip the string, whose brackets do not count. A backslash escapes the next byte.
            while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                bytes.next();
            }
        }
    }
    objects
}
