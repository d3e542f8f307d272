//! The result of decoding an object, and ways to read its metadata without its Rust type.

use std::{borrow::Cow, sync::Arc};

use compact_str::CompactString;
use educe::Educe;
use kube_core::{DynamicObject, ObjectMeta, PartialObjectMeta, Resource};
use serde::{
    Deserialize,
    de::{DeserializeOwned, Error, IgnoredAny},
};

use crate::object::{
    MetaExt,
    decode_error::describe_decode_error,
    meta::inherit_resource,
    size::{self, ALWAYS_SAFE_BYTES, count_in_json},
    slim_meta::slim_meta,
};

/// The metadata of an object of any kind.
pub(crate) type Bare = PartialObjectMeta<DynamicObject>;

/// An object from the server, or its metadata if it was not decoded.
#[derive(Educe)]
#[educe(Clone)]
pub(crate) enum Decoded<K> {
    Object(Arc<K>),
    Undecodable(Arc<Undecodable>),
    /// The decoder's filter does not want the object.
    Skipped(Arc<Metadata>),
}

impl<K: Resource> Decoded<K> {
    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Object(object) => object.meta(),
            Self::Undecodable(bad) => &bad.metadata,
            Self::Skipped(skipped) => &skipped.metadata,
        }
    }

    pub fn version(&self) -> Option<String> {
        self.meta().resource_version().map(str::to_owned)
    }
}

impl<K> Decoded<K> {
    /// Returns `None` for a skipped object.
    pub fn into_result(self) -> Option<Result<Arc<K>, Arc<Undecodable>>> {
        match self {
            Self::Object(object) => Some(Ok(object)),
            Self::Undecodable(bad) => Some(Err(bad)),
            Self::Skipped(_) => None,
        }
    }

    pub(super) fn undecodable(metadata: ObjectMeta, reason: String) -> Self {
        Self::Undecodable(Arc::new(Undecodable { metadata, reason }))
    }
}

/// The part of any object's metadata that the claim and loan rules read.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Metadata {
    #[serde(deserialize_with = "slim_meta")]
    pub metadata: ObjectMeta,
}

#[derive(Deserialize)]
pub(super) struct Identified<'a> {
    #[serde(borrow, default)]
    pub metadata: Identity<'a>,
}

/// The fields that identify one version of one object. A missing field is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity<'a> {
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Cow<'a, str>,
}

impl From<Identity<'_>> for ObjectMeta {
    fn from(identity: Identity<'_>) -> Self {
        Self {
            namespace: Some(identity.namespace.into()),
            name: Some(identity.name.into()),
            uid: Some(identity.uid.into()),
            resource_version: Some(identity.resource_version.into()),
            ..Self::default()
        }
    }
}

/// An object that does not fit its Rust type.
#[derive(Clone, Debug)]
pub(crate) struct Undecodable {
    pub metadata: ObjectMeta,
    pub reason: String,
}

inherit_resource!(Metadata, DynamicObject, metadata);
inherit_resource!(Undecodable, DynamicObject, metadata);

pub(super) fn check_size(json: &[u8]) -> serde_json::Result<()> {
    size::check_size(json, || Ok(count_in_json(json)))
}

/// Parses the JSON value at the start of `text`, and advances `text` past it.
pub(crate) fn parse_prefix<'a, T: Deserialize<'a>>(text: &mut &'a [u8]) -> serde_json::Result<T> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    *text = &text[values.byte_offset()..];
    Ok(value)
}

/// Splits off the first JSON value of `text`. Unlike `RawValue`, accepts serde_json's reserved key.
pub(super) fn leading_text<'a>(text: &mut &'a [u8]) -> serde_json::Result<&'a [u8]> {
    let start = *text;
    parse_prefix::<IgnoredAny>(text)?;
    Ok(&start[..start.len() - text.len()])
}

/// Returns the text of a JSON `object` from the value of its member `name` onwards.
pub(crate) fn find_member<'a>(
    mut object: &'a [u8],
    name: &'static str,
) -> serde_json::Result<&'a [u8]> {
    while let [b'{' | b',', rest @ ..] = object.trim_ascii_start() {
        object = rest;
        let key: CompactString = parse_prefix(&mut object)?;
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
    let reason = describe_decode_error::<K>(object, error);
    Ok(Arc::new(Undecodable { metadata: json_metadata(object)?, reason }))
}

/// Reads the metadata that the rules need, or only the identity if that fails.
pub(super) fn json_metadata(object: &[u8]) -> serde_json::Result<ObjectMeta> {
    let read = find_member(object, "metadata").and_then(|text| {
        if text.len() > ALWAYS_SAFE_BYTES {
            check_size(leading_text(&mut { text })?)?;
        }
        slim_meta(&mut serde_json::Deserializer::from_slice(text))
    });
    read.or_else(|_| json_identity(object))
}

pub(super) fn json_identity(object: &[u8]) -> serde_json::Result<ObjectMeta> {
    Ok(serde_json::from_slice::<Identified<'_>>(object)?.metadata.into())
}
