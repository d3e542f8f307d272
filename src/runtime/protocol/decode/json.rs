//! The slower ways through an object's JSON, for when its Rust type is of no use.

use std::borrow::Cow;

use kube_core::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    limit::check_json,
    metadata::{Decoded, Metadata},
};
use crate::object::unfit::describe_unfit;

/// Takes the value at the start of `text` off it.
pub(crate) fn leading<'a, T: Deserialize<'a>>(text: &mut &'a [u8]) -> serde_json::Result<T> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    *text = &text[values.byte_offset()..];
    Ok(value)
}

#[derive(Deserialize)]
pub(super) struct Identified<'a> {
    #[serde(borrow, default)]
    pub metadata: Identity<'a>,
}

/// Which version of which object. Text is empty for absent.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity<'a> {
    #[serde(borrow)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
}

/// What is left to know of an `object` that does not fit `K`.
pub(super) fn undecodable<K: DeserializeOwned>(
    object: &[u8],
    error: &serde_json::Error,
) -> serde_json::Result<Decoded<K>> {
    Ok(Decoded::undecodable(salvage(object)?, describe_unfit::<K>(object, error)))
}

/// Its metadata, or failing that its identity.
pub(super) fn salvage(object: &[u8]) -> serde_json::Result<ObjectMeta> {
    #[derive(Deserialize)]
    struct Unparsed<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    let is_within_limit = |it: Unparsed<'_>| check_json(it.metadata.get().as_bytes()).is_ok();
    if serde_json::from_slice(object).is_ok_and(is_within_limit)
        && let Ok(Metadata(metadata)) = serde_json::from_slice(object)
    {
        return Ok(metadata);
    }
    Ok(serde_json::from_slice::<Identified<'_>>(object)?.metadata.into())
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
