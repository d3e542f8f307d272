//! Deserializes `ObjectMeta` without `managedFields` and kubectl's last-applied annotation.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube_core::ObjectMeta;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{meta::LAST_APPLIED, time::AnyTime};

/// The fields of `ObjectMeta` that are kept. serde skips the others without allocating.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimMeta {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<AnyTime>,
    deletion_timestamp: Option<AnyTime>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<StringMap<false>>,
    annotations: Option<StringMap<true>>,
    owner_references: Option<Box<[OwnerReference]>>,
    finalizers: Option<Box<[String]>>,
}

/// Reads an `ObjectMeta` without its two large parts. Use it with `#[serde(deserialize_with)]`.
pub(crate) fn slim_meta<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    let slim = Option::<SlimMeta>::deserialize(from)?.unwrap_or_default();
    Ok(ObjectMeta {
        name: slim.name,
        generate_name: slim.generate_name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        generation: slim.generation,
        creation_timestamp: slim.creation_timestamp.map(|time| Time(time.0)),
        deletion_timestamp: slim.deletion_timestamp.map(|time| Time(time.0)),
        deletion_grace_period_seconds: slim.deletion_grace_period_seconds,
        labels: slim.labels.map(|labels| labels.0.unwrap_or_default()),
        annotations: slim.annotations.and_then(|annotations| annotations.0),
        owner_references: slim.owner_references.map(Vec::from),
        finalizers: slim.finalizers.map(Vec::from),
        ..ObjectMeta::default()
    })
}

/// Labels or annotations. The map is `None` only if the input had no entries, not even a skipped
/// one, because a JSON Patch has to know whether the map exists on the server.
struct StringMap<const IS_ANNOTATIONS: bool>(Option<BTreeMap<String, String>>);

impl<'de, const IS_ANNOTATIONS: bool> Deserialize<'de> for StringMap<IS_ANNOTATIONS> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(None))
    }
}

impl<'de, const IS_ANNOTATIONS: bool> Visitor<'de> for StringMap<IS_ANNOTATIONS> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            let kept = self.0.get_or_insert_default();
            if IS_ANNOTATIONS && key == LAST_APPLIED {
                entries.next_value::<IgnoredAny>()?;
            } else {
                // As in Go, `null` stands for an empty value.
                kept.insert(key, entries.next_value::<Option<_>>()?.unwrap_or_default());
            }
        }
        Ok(self)
    }
}
