use std::{any::Any, borrow::Cow, fmt, marker::PhantomData};

use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, ser::Error};
use serde_json::Value;

use super::members::{Members, Packer};
use crate::{
    object::{ObjectName, unfit::describe_unfit},
    protobuf::object::RAW_OBJECT,
};

/// An object of kind `K` with all of its fields, in a fraction of the memory. Its metadata is ready to
/// read, and the rest is compressed until you [`unpack`](Self::unpack) it.
///
/// It is a `Resource` of the same kind, so it goes into a `Watch`, an `Index`, a `Wiring`, and kube's own
/// `Api` and `Store`.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube::ResourceExt;
/// use podindex::Packed;
///
/// let json = r#"{"metadata": {"name": "web-1"}, "spec": {"nodeName": "worker-1", "containers": []}}"#;
/// let pod: Packed<Pod> = serde_json::from_str(json)?;
///
/// assert_eq!(pod.name_any(), "web-1");
/// assert_eq!(pod.unpack()?.spec.unwrap().node_name.unwrap(), "worker-1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It serializes with the fields that `K` lacks too, but without `managedFields`. Those are compressed, out
/// of the reach of `meta_mut` and `trim`, and show only in what `unpack` gives.
#[derive(Educe)]
#[educe(Clone)]
pub struct Packed<K> {
    members: Members,
    kind: PhantomData<fn() -> K>,
}

/// A [`Packed`] object does not fit its Rust type.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot decode {object}: {reason}")]
#[non_exhaustive]
pub struct UnpackError {
    /// The object.
    pub object: ObjectName,
    /// The field at fault, and what is wrong with it. It never quotes a Secret.
    pub reason: String,
}

impl<K> Packed<K> {
    /// Packs an object that you have already. One that is read as a `Packed` is never built in full.
    ///
    /// # Errors
    /// If it does not serialize as a Kubernetes object.
    pub fn pack(object: &K) -> serde_json::Result<Self>
    where
        K: Serialize,
    {
        serde_json::from_slice(&serde_json::to_vec(object)?)
    }

    /// The whole object, with the metadata that this has now. Each call decodes it anew, which takes about as
    /// long as reading it from the server's reply.
    ///
    /// # Errors
    /// If it does not fit `K`.
    pub fn unpack(&self) -> Result<K, UnpackError>
    where
        K: DeserializeOwned,
    {
        let fail = |reason| UnpackError {
            object: ObjectName::of_metadata(&self.members.head.metadata),
            reason,
        };
        let head =
            self.members.managed_head().map_err(|error| fail(format!("metadata: {error}")))?;
        self.members.read(&head).or_else(|_| {
            // The JSON shows the field at fault, and suits a type that can be read from nothing else.
            let json = self.members.json(&head).map_err(|error| fail(error.to_string()))?;
            serde_json::from_slice(&json).map_err(|error| fail(describe_unfit::<K>(&json, &error)))
        })
    }
}

impl<K: Resource> Resource for Packed<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dyntype)
    }

    fn group(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::group(dyntype)
    }

    fn version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::version(dyntype)
    }

    fn api_version(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::api_version(dyntype)
    }

    fn plural(dyntype: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dyntype)
    }

    fn url_path(dyntype: &K::DynamicType, namespace: Option<&str>) -> String {
        K::url_path(dyntype, namespace)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.members.head.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.members.head.metadata
    }
}

impl<'de, K> Deserialize<'de> for Packed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = deserializer.deserialize_newtype_struct(RAW_OBJECT, Packer::Parsing)?;
        Ok(Self { members, kind: PhantomData })
    }
}

impl<K: Resource + 'static> Serialize for Packed<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut head = self.members.head.clone();
        // The items of a built-in kind's list lack their types, which only a static kind can tell.
        if let Some(dyntype) = (&() as &dyn Any).downcast_ref::<K::DynamicType>() {
            head.api_version.get_or_insert(K::api_version(dyntype).into());
            head.kind.get_or_insert(K::kind(dyntype).into());
        }
        self.members.read::<Value>(&head).map_err(Error::custom)?.serialize(serializer)
    }
}

/// Without the contents, which may be a Secret's.
impl<K> fmt::Debug for Packed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({})", ObjectName::of_metadata(&self.members.head.metadata))
    }
}
