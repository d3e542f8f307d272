//! The result of decoding an object, and ways to read its metadata without its Rust type.

use std::{borrow::Cow, sync::Arc};

use educe::Educe;
use kube_core::{DynamicObject, ObjectMeta, PartialObjectMeta, Resource};
use serde::Deserialize;

use crate::object::{MetaExt, meta::inherit_resource, slim_meta::slim_meta};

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

inherit_resource!(Metadata, DynamicObject);
inherit_resource!(Undecodable, DynamicObject);
