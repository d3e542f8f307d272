//! [`Packed`]: an object of any kind that is kept compressed, except for its metadata.

use std::{any::Any, fmt, marker::PhantomData};

use compact_str::CompactString;
use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
    ser,
};
use serde_json::{Value, value::RawValue};

use crate::{
    object::{ObjectName, decode_error::describe_decode_error, meta::inherit_resource},
    protobuf::{
        object::{Object, RAW_OBJECT},
        table::Message,
    },
};

/// An object of kind `K` with all of its fields, in a fraction of the memory. Its metadata is
/// ready to read, and the rest is compressed until you [`unpack`](Self::unpack) it.
///
/// It is a `Resource` of the same kind, so it goes into a `Watch`, an `Index`, a `Wiring`, and
/// kube's own `Api` and `Store`.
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
    /// # Errors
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
            serde_json::from_slice(&json)
                .map_err(|error| fail(describe_decode_error::<K>(&json, &error)))
        })
    }
}

inherit_resource!(Packed<K: Resource>, K, members.head.metadata);

impl<'de, K> Deserialize<'de> for Packed<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = deserializer.deserialize_newtype_struct(RAW_OBJECT, Packer::Parsing)?;
        Ok(Self { members, kind: PhantomData })
    }
}

impl<K: Resource + 'static> Serialize for Packed<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut head = self.members.head.clone();
        // List items of a built-in kind lack `apiVersion` and `kind`. A static type supplies them.
        if let Some(dyntype) = (&() as &dyn Any).downcast_ref::<K::DynamicType>() {
            head.api_version.get_or_insert(K::api_version(dyntype).into());
            head.kind.get_or_insert(K::kind(dyntype).into());
        }
        self.members.read::<Value>(&head).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

/// Prints only the name, because the object may be a Secret.
impl<K> fmt::Debug for Packed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({})", ObjectName::of_metadata(&self.members.head.metadata))
    }
}

/// The initial size of the buffer for a body, which is enough for most objects.
const USUAL_LENGTH: usize = 8 << 10;

/// The top-level fields of an object: its type and metadata as they are, and the rest compressed.
#[derive(Clone)]
struct Members {
    pub head: Head,
    /// The JSON of `metadata.managedFields`.
    managed_fields: Option<Compressed>,
    /// All other top-level fields. They are protobuf if `message` is set, and otherwise JSON
    /// members, each with a leading comma.
    body: Compressed,
    message: Option<&'static Message>,
}

/// The fields that stay uncompressed.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<CompactString>,
    pub metadata: ObjectMeta,
}

#[derive(Clone)]
struct Compressed(Box<[u8]>);

impl Members {
    fn new<E: Error>(
        mut head: Head,
        body: &[u8],
        message: Option<&'static Message>,
    ) -> Result<Self, E> {
        let managed_fields = head.metadata.managed_fields.take();
        let json =
            managed_fields.as_ref().map(serde_json::to_vec).transpose().map_err(E::custom)?;
        let managed_fields = json.as_deref().map(Compressed::new);
        Ok(Self { head, managed_fields, body: Compressed::new(body), message })
    }

    /// Returns the head with its `managedFields` decompressed, unless the user has set others.
    pub fn managed_head(&self) -> serde_json::Result<Head> {
        let mut head = self.head.clone();
        if let (None, Some(fields)) = (&head.metadata.managed_fields, &self.managed_fields) {
            head.metadata.managed_fields = serde_json::from_slice(&fields.expand())?;
        }
        Ok(head)
    }

    /// Deserializes the whole object from `head` and the compressed body.
    pub fn read<T: DeserializeOwned>(&self, head: &Head) -> serde_json::Result<T> {
        let Some(message) = self.message else { return serde_json::from_slice(&self.json(head)?) };
        let (head, body) = (serde_json::to_value(head)?, self.body.expand());
        Object::new(message, &body).with_head(head.as_object()).read()
    }

    pub fn json(&self, head: &Head) -> serde_json::Result<Vec<u8>> {
        if self.message.is_some() {
            return serde_json::to_vec(&self.read::<Value>(head)?);
        }
        let mut json = serde_json::to_vec(head)?;
        let closing_brace = json.pop();
        json.extend(self.body.expand());
        json.extend(closing_brace);
        Ok(json)
    }
}

impl Compressed {
    fn new(bytes: &[u8]) -> Self {
        Self(compress_prepend_size(bytes).as_slice().into())
    }

    fn expand(&self) -> Vec<u8> {
        decompress_size_prepended(&self.0).expect("these bytes were compressed here")
    }
}

/// Builds [`Members`]. `Packed` asks for the newtype `RAW_OBJECT`, and each kind of deserializer
/// answers by calling a different method of this visitor.
enum Packer {
    /// Parses each member into a `Value`, which works with any deserializer.
    Parsing,
    /// Copies the members of a JSON object as they are written.
    Copying,
}

impl<'de> Visitor<'de> for Packer {
    type Value = Members;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    /// A protobuf watch passes the head, the message's name and the body's bytes as a sequence.
    fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> Result<Members, A::Error> {
        let (head, name, body) = Deserialize::deserialize(SeqAccessDeserializer::new(parts))?;
        let message = Message::named(name).ok_or_else(|| Error::custom("it is not an object"))?;
        Members::new(head, body, Some(message))
    }

    /// A JSON watch passes its deserializer here, and each member can be borrowed from its text.
    fn visit_some<D: Deserializer<'de>>(self, json: D) -> Result<Members, D::Error> {
        json.deserialize_map(Self::Copying)
    }

    /// Any other deserializer ends up here. It may have no text to borrow.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, other: D) -> Result<Members, D::Error> {
        other.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Members, A::Error> {
        match self {
            Self::Parsing => take_apart::<A, Value>(map),
            Self::Copying => take_apart::<A, &RawValue>(map),
        }
    }
}

/// Splits an object into its head and body. Each body member is read as a `T` and written as JSON.
fn take_apart<'de, A: MapAccess<'de>, T: Deserialize<'de> + Serialize>(
    mut map: A,
) -> Result<Members, A::Error> {
    let (mut head, mut body) = (Head::default(), Vec::with_capacity(USUAL_LENGTH));
    while let Some(name) = map.next_key::<CompactString>()? {
        match name.as_str() {
            "apiVersion" => head.api_version = map.next_value()?,
            "kind" => head.kind = map.next_value()?,
            "metadata" => head.metadata = map.next_value()?,
            _ => {
                body.push(b',');
                serde_json::to_writer(&mut body, &name).map_err(Error::custom)?;
                body.push(b':');
                serde_json::to_writer(&mut body, &map.next_value::<T>()?).map_err(Error::custom)?;
            }
        }
    }
    Members::new(head, &body, None)
}
