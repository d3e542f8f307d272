//! An object taken apart into its metadata and its compressed rest, and put together again.

use std::fmt;

use compact_str::CompactString;
use kube_core::ObjectMeta;
use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::{Value, value::RawValue};

use crate::protobuf::{object::Object, table::Message};

/// The initial size of the buffer for a body, which is enough for most objects.
const USUAL_LENGTH: usize = 8 << 10;

/// The top-level fields of an object: its type and metadata as they are, and the rest compressed.
#[derive(Clone)]
pub(super) struct Members {
    pub head: Head,
    /// The JSON of `metadata.managedFields`.
    managed_fields: Option<Compressed>,
    /// All other top-level fields. They are protobuf if `message` is set, and otherwise JSON
    /// members, each with a leading comma.
    body: Compressed,
    message: Option<&'static Message>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Head {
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
pub(super) enum Packer {
    // Parses each member into a `Value`, which works with any deserializer.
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
