//! What can be known of an object without its Rust type.

use std::{collections::BTreeMap, sync::Arc};

use educe::Educe;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
    jiff::Timestamp,
};
use kube_core::{DynamicObject, ObjectMeta, PartialObjectMeta, Resource};
use serde::{Deserialize, Deserializer, de::IgnoredAny};
use serde_json::Value;

use crate::{object::MetaExt, runtime::protocol::redaction::unreadable};

/// The metadata of an object of any kind.
pub(crate) type Bare = PartialObjectMeta<DynamicObject>;

/// An object from the server. One that does not fit its Rust type stops no other.
#[derive(Educe)]
#[educe(Clone)]
pub(crate) enum Decoded<K> {
    Object(Arc<K>),
    Undecodable(Arc<Undecodable>),
    /// The decoder's filter does not want it.
    Skipped(Arc<Metadata>),
}

impl<K: Resource> Decoded<K> {
    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Object(object) => object.meta(),
            Self::Undecodable(bad) => &bad.metadata,
            Self::Skipped(skipped) => &skipped.0,
        }
    }

    pub fn version(&self) -> Option<String> {
        self.meta().resource_version().map(str::to_owned)
    }
}

impl<K> Decoded<K> {
    /// `None` if it has been skipped.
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

/// The part of any object's metadata that the rules read. It has no field that could fail to parse.
#[derive(Clone, Debug)]
pub(crate) struct Metadata(pub ObjectMeta);

impl Metadata {
    pub fn of_reply(object: Value) -> kube_client::Result<Self> {
        Self::deserialize(object).map_err(unreadable)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Fields,
        }
        Ok(Self(Object::deserialize(deserializer)?.metadata.into()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fields {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    labels: Option<BTreeMap<String, Option<String>>>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<String>>,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
}

impl From<Fields> for ObjectMeta {
    fn from(fields: Fields) -> Self {
        // As in Go, `null` stands for an empty value.
        let texts = |map: BTreeMap<String, Option<String>>| {
            map.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect()
        };
        Self {
            name: fields.name,
            namespace: fields.namespace,
            uid: fields.uid,
            resource_version: fields.resource_version,
            generation: fields.generation,
            labels: fields.labels.map(texts),
            annotations: fields.annotations.map(texts),
            owner_references: fields.owner_references,
            finalizers: fields.finalizers,
            deletion_grace_period_seconds: fields.deletion_grace_period_seconds,
            deletion_timestamp: fields.deletion_timestamp.map(|_| Time(Timestamp::UNIX_EPOCH)),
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

/// Lets an index hold a type that is of no one kind.
macro_rules! untyped_resource {
    ($type:ident$(<$parameter:ident>)?, $metadata:tt) => {
        impl$(<$parameter>)? k8s_openapi::Resource for $type$(<$parameter>)? {
            const API_VERSION: &'static str = "";
            const GROUP: &'static str = "";
            const KIND: &'static str = "";
            const VERSION: &'static str = "";
            const URL_PATH_SEGMENT: &'static str = "";
            type Scope = kube_core::DynamicResourceScope;
        }

        impl$(<$parameter>)? k8s_openapi::Metadata for $type$(<$parameter>)? {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.$metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.$metadata
            }
        }
    };
}

pub(crate) use untyped_resource;

untyped_resource!(Metadata, 0);
untyped_resource!(Undecodable, metadata);
