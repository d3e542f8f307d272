//! Refusing an object that would take far more memory than it has bytes.
//!
//! An empty item of a list takes two or three bytes on the wire, and up to 4,000 once decoded.

use serde::de::Error;
use serde_json::Result;

/// The most JSON objects and arrays, or what stands for them in protobuf, in one Kubernetes object.
const MAX_OBJECTS: usize = 100_000;

/// Nothing of this many bytes can be past the limit, in either format.
pub(crate) const SHORT: usize = MAX_OBJECTS;

/// Fails if these `bytes` hold more objects than the limit. Short ones need no `count`.
pub(crate) fn check_size(bytes: &[u8], count: impl FnOnce() -> Result<usize>) -> Result<()> {
    let objects = if bytes.len() <= SHORT { 0 } else { count()? };
    if objects <= MAX_OBJECTS {
        return Ok(());
    }
    Err(Error::custom(format_args!(
        "it holds {objects} objects and arrays, and the limit is {MAX_OBJECTS}"
    )))
}

pub(crate) fn count_in_json(text: &[u8]) -> usize {
    let mut objects = 0;
    let mut bytes = text.iter();
    while let Some(&byte) = bytes.next() {
        objects += usize::from(matches!(byte, b'{' | b'['));
        // Brackets in a string do not count, and a backslash hides the byte after it.
        while byte == b'"' && bytes.find(|it| matches!(it, b'"' | b'\\')) == Some(&b'\\') {
            bytes.next();
        }
    }
    objects
}
