//! [`Object`]: the protobuf bytes of one Kubernetes object, and the entry point for decoding them.

use std::cell::Cell;

use serde::{Deserialize, de::Error as _};
use serde_json::{Error, Map, Result};

use super::{table::Message, value::Value, wire::Record};
use crate::object::size::check_size;

/// The newtype name by which `Packed` asks a watch's deserializer for the server's own bytes.
pub(crate) const RAW_OBJECT: &str = "$podindex::RawObject";

#[derive(Clone)]
pub(crate) struct Object<'a> {
    pub message: &'static Message,
    pub bytes: &'a [u8],
    /// Members that the JSON form has and protobuf lacks, such as `apiVersion` and `kind`.
    pub(super) head: Option<&'a Map<String, serde_json::Value>>,
    /// Decides by name which metadata fields are decoded.
    pub shows_metadata: fn(&str) -> bool,
    /// Set if the object must be read again as JSON. A `Deserialize` impl could swallow an error.
    pub(super) needs_json: Cell<bool>,
}

impl<'a> Object<'a> {
    pub fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self { message, bytes, head: None, shows_metadata: |_| true, needs_json: Cell::new(false) }
    }

    pub fn with_head(self, head: Option<&'a Map<String, serde_json::Value>>) -> Self {
        Self { head, ..self }
    }

    pub fn read<'de, T: Deserialize<'de>>(&'de self) -> Result<T> {
        T::deserialize(Value::root(self))
    }

    /// Whether decoding the server's JSON instead might have changed the result of a read so far.
    pub fn needs_json(&self) -> bool {
        self.needs_json.get()
    }

    /// Converts each field in the schema table to JSON. An error names the field, never its value.
    pub fn to_json(&self) -> Result<serde_json::Value> {
        serde_path_to_error::deserialize(Value::root(&self.clone())).map_err(Error::custom)
    }

    /// Fails if the object exceeds the limit on nested objects and arrays.
    pub fn check_size(&self) -> Result<()> {
        check_size(self.bytes, || Value::root(&Self::new(self.message, self.bytes)).count_objects())
    }

    /// Splits the object into its metadata (field 1, empty unless it comes first) and the rest.
    pub fn split_metadata(&self) -> Result<(Self, Self)> {
        let mut rest = self.bytes;
        if rest.is_empty() || Record::take(&mut rest)?.number() != 1 {
            rest = self.bytes;
        }
        let metadata = &self.bytes[..self.bytes.len() - rest.len()];
        Ok((Self { bytes: metadata, ..self.clone() }, Self::new(self.message, rest)))
    }
}
