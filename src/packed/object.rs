//! [`Packed`]: an object of any kind that is kept compressed, except for its metadata.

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
/// Serializing it writes the fields that `K` lacks too, but not `managedFields`. Those are
/// compressed, so `meta_mut` and `trim` do not see them, and only `unpack` returns them.
#[derive(Educe)]
#[educe(Clone)]
pub struct Packed<K> {
    members: Members,
    kind: PhantomData<fn() -> K>,
}

/// A [`Packed`] object does not deserialize into its Rust type.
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
    /// Packs an existing object. Deserializing straight into a `Packed` avoids building a `K`.
    ///
    /// # Errors
    /// If it does not serialize as a Kubernetes object.
    pub fn pack(object: &K) -> serde_json::Result<Self>
    where
        K: Serialize,
    {
        serde_json::from_slice(&serde_json::to_vec(object)?)
    }

    /// Decodes the whole object, with its current metadata. Each call decodes anew, which takes
    /// about as long as decoding the server's response.
    ///
    /// If the object does not deserialize into `K`.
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
            // Retry from JSON text, which locates the bad field and suits types that need JSON.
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
        // Items in a list of a built-in kind lack `apiVersion` and `kind`. A static type supplies
        // them.
        if let Some(dyntype) = (&() as &dyn Any).downcast_ref::<K::DynamicType>() {
            head.api_version.get_or_insert(K::api_version(dyntype).into());
            head.kind.get_or_insert(K::kind(dyntype).into());
        }
        self.members.read::<Value>(&head).map_err(Error::custom)?.serialize(serializer)
    }
}

/// Prints only the name, because the object may be a Secret.
impl<K> fmt::Debug for Packed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({})", ObjectName::of_metadata(&self.members.head.metadata))
    }
}
