//! The slower ways through an object's JSON, for when its Rust type is of no use.

use std::sync::Arc;

use compact_str::CompactString;
use kube_core::ObjectMeta;
use serde::{
    Deserialize,
    de::{DeserializeOwned, Error, IgnoredAny},
};

use super::metadata::{Identified, Undecodable};
use crate::object::{
    size::{self, SHORT, count_in_json},
    slim_meta::slim_meta,
    unfit::describe_unfit,
};

pub(super) fn check_size(json: &[u8]) -> serde_json::Result<()> {
    size::check_size(json, || Ok(count_in_json(json)))
}

/// Parses the JSON value at the start of `text`, and advances `text` past it.
pub(crate) fn leading<'a, T: Deserialize<'a>>(text: &mut &'a [u8]) -> serde_json::Result<T> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    *text = &text[values.byte_offset()..];
    Ok(value)
}

/// Splits off the JSON value at the start of `text`. `RawValue` would reject its reserved key.
pub(super) fn leading_text<'a>(text: &mut &'a [u8]) -> serde_json::Result<&'a [u8]> {
    let start = *text;
    leading::<IgnoredAny>(text)?;
    Ok(&start[..start.len() - text.len()])
}

/// Returns the text of a JSON `object` from the value of its member `name` onwards.
pub(crate) fn member<'a>(mut object: &'a [u8], name: &'static str) -> serde_json::Result<&'a [u8]> {
    while let [b'{' | b',', rest @ ..] = object.trim_ascii_start() {
        object = rest;
        let key: CompactString = leading(&mut object)?;
        let [b':', value @ ..] = object.trim_ascii_start() else { break };
        object = value.trim_ascii_start();
        if key == name {
            return Ok(object);
        }
        leading_text(&mut object)?;
    }
    Err(Error::missing_field(name))
}

/// Describes a JSON `object` that failed to decode as a `K`.
pub(crate) fn undecodable<K: DeserializeOwned>(
    object: &[u8],
    error: &serde_json::Error,
) -> serde_json::Result<Arc<Undecodable>> {
    let reason = describe_unfit::<K>(object, error);
    Ok(Arc::new(Undecodable { metadata: metadata(object)?, reason }))
}

/// Reads the metadata that the rules need, or only the identity if that fails.
pub(super) fn metadata(object: &[u8]) -> serde_json::Result<ObjectMeta> {
    let read = member(object, "metadata").and_then(|text| {
        if text.len() > SHORT {
            check_size(leading_text(&mut { text })?)?;
        }
        slim_meta(&mut serde_json::Deserializer::from_slice(text))
    });
    read.or_else(|_| identity(object))
}

pub(super) fn identity(object: &[u8]) -> serde_json::Result<ObjectMeta> {
    Ok(serde_json::from_slice::<Identified<'_>>(object)?.metadata.into())
}
