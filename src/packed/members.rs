//! An object taken apart into its metadata and compressed JSON, and put together again.

use std::fmt;

use compact_str::CompactString;
use kube_core::{ObjectMeta, TypeMeta};
use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeSeed, Error, MapAccess, Visitor},
};

/// Enough for most objects, so that the buffer is not grown.
const USUAL_LENGTH: usize = 8 << 10;

#[derive(Clone, Default)]
pub(super) struct Members {
    pub head: Head,
    pub managed_fields: Option<Compressed>,
    /// All other members, each after a comma.
    pub body: Compressed,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Head {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<CompactString>,
    pub metadata: ObjectMeta,
}

#[derive(Clone, Default)]
pub(super) struct Compressed(Box<[u8]>);

impl Members {
    /// With the metadata as it is to be read. The items of a built-in kind's list come without their `types`.
    pub fn to_json(&self, types: Option<TypeMeta>) -> serde_json::Result<Vec<u8>> {
        let mut head = self.head.clone();
        if let Some(TypeMeta { api_version, kind }) = types {
            head.api_version.get_or_insert(api_version.into());
            head.kind.get_or_insert(kind.into());
        }
        self.json_under(&head)
    }

    /// With the compressed `managedFields`, unless others have been set.
    pub fn to_managed_json(&self) -> serde_json::Result<Vec<u8>> {
        let mut head = self.head.clone();
        if let (None, Some(fields)) = (&head.metadata.managed_fields, &self.managed_fields) {
            head.metadata.managed_fields = serde_json::from_slice(&fields.expand())?;
        }
        self.json_under(&head)
    }

    fn json_under(&self, head: &Head) -> serde_json::Result<Vec<u8>> {
        let mut json = serde_json::to_vec(head)?;
        let closing_brace = json.pop();
        json.extend(self.body.expand());
        json.extend(closing_brace);
        Ok(json)
    }
}

impl Compressed {
    fn new(json: &[u8]) -> Self {
        Self(compress_prepend_size(json).as_slice().into())
    }

    fn expand(&self) -> Vec<u8> {
        decompress_size_prepended(&self.0).expect("these bytes were compressed here")
    }
}

impl<'de> Deserialize<'de> for Compressed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut json = Vec::new();
        AppendTo(&mut json).deserialize(deserializer)?;
        Ok(Self::new(&json))
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    managed_fields: Option<Compressed>,
    #[serde(flatten)]
    rest: ObjectMeta,
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut body = Vec::with_capacity(USUAL_LENGTH);
        while let Some(name) = map.next_key::<CompactString>()? {
            match name.as_str() {
                "apiVersion" => self.head.api_version = map.next_value()?,
                "kind" => self.head.kind = map.next_value()?,
                "metadata" => {
                    let Metadata { managed_fields, rest } = map.next_value()?;
                    self.managed_fields = managed_fields;
                    self.head.metadata = rest;
                }
                _ => {
                    body.push(b',');
                    serde_json::to_writer(&mut body, &name).map_err(Error::custom)?;
                    body.push(b':');
                    map.next_value_seed(AppendTo(&mut body))?;
                }
            }
        }
        self.body = Compressed::new(&body);
        Ok(self)
    }
}

/// Writes any value as JSON. A `RawValue` would fail wherever serde has buffered the input, as it does
/// for a watch event whose type comes last.
struct AppendTo<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for AppendTo<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        serde_transcode::transcode(deserializer, &mut serde_json::Serializer::new(self.0))
            .map_err(Error::custom)
    }
}
