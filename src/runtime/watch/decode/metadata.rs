//! Decoding that one bad object cannot stop.

use std::{any::TypeId, borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
    jiff::Timestamp,
};
use kube_core::{DynamicResourceScope, ObjectMeta, Resource};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use crate::data::{meta::ObjectName, pod::SlimPod};

/// The part of any object's metadata that the rules read. It has no field that could fail to parse.
#[derive(Clone, Debug)]
pub(crate) struct Metadata(pub ObjectMeta);

impl Metadata {
    pub fn of_reply(object: Value) -> kube_client::Result<Self> {
        Self::deserialize(object).map_err(kube_client::Error::SerdeError)
    }
}

impl<'de> Deserialize<'de> for Metadata {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Fields,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            name: Option<String>,
            namespace: Option<String>,
            uid: Option<String>,
            resource_version: Option<String>,
            labels: Option<BTreeMap<String, String>>,
            annotations: Option<BTreeMap<String, String>>,
            owner_references: Option<Vec<OwnerReference>>,
            finalizers: Option<Vec<String>>,
            deletion_timestamp: Option<IgnoredAny>,
        }
        let fields = Object::deserialize(deserializer)?.metadata;
        Ok(Self(ObjectMeta {
            name: fields.name,
            namespace: fields.namespace,
            uid: fields.uid,
            resource_version: fields.resource_version,
            labels: fields.labels,
            annotations: fields.annotations,
            owner_references: fields.owner_references,
            finalizers: fields.finalizers,
            deletion_timestamp: fields.deletion_timestamp.map(|_| Time(Timestamp::UNIX_EPOCH)),
            ..ObjectMeta::default()
        }))
    }
}

/// An object that does not fit its Rust type.
#[derive(Clone, Debug)]
pub(crate) struct Undecodable {
    pub metadata: ObjectMeta,
    pub reason: String,
}

impl Undecodable {
    pub fn error(&self) -> super::Error {
        super::Error::Undecodable { object: ObjectName::of(self), reason: self.reason.clone() }
    }
}

macro_rules! untyped_resource {
    ($type:ty, $metadata:tt) => {
        impl k8s_openapi::Resource for $type {
            const API_VERSION: &'static str = "";
            const GROUP: &'static str = "";
            const KIND: &'static str = "";
            const VERSION: &'static str = "";
            const URL_PATH_SEGMENT: &'static str = "";
            type Scope = DynamicResourceScope;
        }

        impl k8s_openapi::Metadata for $type {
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

untyped_resource!(Metadata, 0);
untyped_resource!(Undecodable, metadata);

/// Like kube's `DeserializeGuard`, but it builds no tree of the object on the way, names the field
/// at fault, and survives a bad time in the metadata.
#[derive(Clone, Debug)]
pub(crate) struct Decoded<K>(pub Result<K, Box<Undecodable>>);

impl<'de, K: DeserializeOwned + Clone + 'static> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // It fits whatever the server accepts and has no spare room, and the guard would double
        // its cost.
        if TypeId::of::<K>() == TypeId::of::<SlimPod>() {
            return K::deserialize(deserializer).map(|pod| Self(Ok(pod)));
        }
        let text = Box::<RawValue>::deserialize(AnyMemberOrder(deserializer))?;
        let error = match serde_json::from_str::<K>(text.get()) {
            // A decoded list has room for at least four items. A clone has none to spare.
            Ok(object) => return Ok(Self(Ok(K::clone(&object)))),
            Err(error) => error,
        };
        let Metadata(metadata) = serde_json::from_str(text.get()).map_err(de::Error::custom)?;
        let again = &mut serde_json::Deserializer::from_str(text.get());
        let located = serde_path_to_error::deserialize::<_, K>(again).err();
        let field = located.map(|it| it.path().to_string()).unwrap_or_default();
        // serde's messages quote the value at fault.
        let is_secret = matches!(field.split('.').next(), Some("data" | "stringData"));
        let reason =
            if is_secret { format!("{field}: invalid") } else { format!("{field}: {error}") };
        Ok(Self(Err(Box::new(Undecodable { metadata, reason }))))
    }
}

impl<K: Resource> Resource for Decoded<K> {
    type DynamicType = K::DynamicType;
    type Scope = DynamicResourceScope;

    fn kind(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dyntype)
    }

    fn group(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::group(dyntype)
    }

    fn version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::version(dyntype)
    }

    fn plural(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dyntype)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn url_path(dyntype: &K::DynamicType, namespace: Option<&str>) -> String {
        K::url_path(dyntype, namespace)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|bad| &bad.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.as_mut().map_or_else(|bad| &mut bad.metadata, K::meta_mut)
    }
}

/// Lets a `RawValue` be read from a watch event whose `object` precedes its `type`, as a proxy or a
/// mock may write it. serde has buffered the object by then, and its text is gone.
struct AnyMemberOrder<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for AnyMemberOrder<D> {
    type Error = D::Error;

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0.deserialize_newtype_struct(name, AnyMemberOrder((name, visitor)))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for AnyMemberOrder<(&'static str, V)> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, text: A) -> Result<V::Value, A::Error> {
        self.0.1.visit_map(text)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, buffered: D) -> Result<V::Value, D::Error> {
        let (name, visitor) = self.0;
        let tree = Value::deserialize(buffered)?;
        tree.deserialize_newtype_struct(name, visitor).map_err(de::Error::custom)
    }
}
