//! The slower ways through an object's JSON, for when its Rust type is of no use.

use std::{borrow::Cow, sync::Arc};

use kube_core::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    limit::check_json,
    metadata::{Fields, Undecodable},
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
pub(crate) fn undecodable<K: DeserializeOwned>(
    object: &[u8],
    error: &serde_json::Error,
) -> serde_json::Result<Arc<Undecodable>> {
    Ok(Arc::new(Undecodable {
        metadata: salvage(object)?,
        reason: describe_unfit::<K>(object, error),
    }))
}

/// Its metadata, or failing that its identity.
pub(super) fn salvage(mut object: &[u8]) -> serde_json::Result<ObjectMeta> {
    leading_metadata(&mut object)
}

/// The same for the object at the start of `text`, which it takes off.
pub(super) fn leading_metadata(text: &mut &[u8]) -> serde_json::Result<ObjectMeta> {
    #[derive(Deserialize)]
    struct Unparsed<'a> {
        #[serde(borrow)]
        metadata: &'a RawValue,
    }
    let mut rest = *text;
    if let Ok(Unparsed { metadata }) = leading(&mut rest)
        && check_json(metadata.get().as_bytes()).is_ok()
        && let Ok(fields) = serde_json::from_str::<Fields>(metadata.get())
    {
        *text = rest;
        return Ok(fields.into());
    }
    leading_identity(text)
}

pub(super) fn leading_identity(text: &mut &[u8]) -> serde_json::Result<ObjectMeta> {
    Ok(leading::<Identified<'_>>(text)?.metadata.into())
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
