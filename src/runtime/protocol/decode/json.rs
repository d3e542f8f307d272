//! The slower ways through an object's JSON, for when its Rust type is of no use.

use std::borrow::Cow;

use kube_core::ObjectMeta;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::metadata::{Decoded, Metadata};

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

/// Takes the object at the start of `text` off it, given that it does not fit `K`.
pub(super) fn undecodable<K: DeserializeOwned>(
    text: &mut &[u8],
    error: &serde_json::Error,
) -> serde_json::Result<Decoded<K>> {
    let start = *text;
    leading::<IgnoredAny>(text)?;
    let object = &start[..start.len() - text.len()];
    let metadata = match serde_json::from_slice(object) {
        Ok(Metadata(metadata)) => metadata,
        Err(_) => serde_json::from_slice::<Identified<'_>>(object)?.metadata.into(),
    };

    let again = &mut serde_json::Deserializer::from_slice(object);
    let located = serde_path_to_error::deserialize::<_, K>(again).err();
    let field = located.map(|it| it.path().to_string()).unwrap_or_default();
    // serde's messages quote the value at fault.
    let is_secret = matches!(field.split('.').next(), Some("data" | "stringData"));
    let reason = if is_secret { format!("{field}: invalid") } else { format!("{field}: {error}") };
    Ok(Decoded::undecodable(metadata, reason))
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
