//! A serde adapter that decodes any type from JSON as if the object had no `managedFields`.
//!
//! `managedFields` become trees of `Value` that take over half of a pod's decoding time and memory.
//! Clearing them afterwards would save only the memory.

use std::fmt;

use compact_str::CompactString;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor, value::StrDeserializer},
};

use crate::protobuf::object::RAW_OBJECT;

/// Decodes a `K` without `managedFields`, unless `KEEPS_THEM`. The adapter is used in both cases,
/// because it also hands `Packed` the raw text. For protobuf, see `Object::shows_metadata`.
pub(super) struct Unmanaged<K, const KEEPS_THEM: bool>(pub K);

impl<'de, K: Deserialize<'de>, const KEEPS_THEM: bool> Deserialize<'de>
    for Unmanaged<K, KEEPS_THEM>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let level = if KEEPS_THEM { Level::Unfiltered } else { Level::Object };
        K::deserialize(Filtered(deserializer, level)).map(Self)
    }
}

/// Which map of the object is being read. `Unfiltered` is the top level, with nothing to skip.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Object,
    Metadata,
    Unfiltered,
}

/// Wraps a deserializer, a visitor or a seed for the map at one level. Deeper maps are not wrapped.
struct Filtered<T>(T, Level);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Filtered<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(Filtered(visitor, self.1))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_option(Filtered(visitor, self.1))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        if name == RAW_OBJECT {
            return visitor.visit_some(self);
        }
        // The visitor is not wrapped, because `RawValue` asks for its text through this method.
        self.0.deserialize_newtype_struct(name, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Filtered<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Filtered(deserializer, self.1))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Members { map, level: self.1, is_at_metadata: false })
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Filtered<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Filtered(deserializer, self.1))
    }
}

/// The members of the object or of its metadata, without `managedFields`.
struct Members<A> {
    map: A,
    level: Level,
    is_at_metadata: bool,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<CompactString>()? {
            if self.level == Level::Metadata && key == "managedFields" {
                self.map.next_value::<IgnoredAny>()?;
                continue;
            }
            self.is_at_metadata = self.level == Level::Object && key == "metadata";
            return seed.deserialize(StrDeserializer::new(&key)).map(Some);
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        if self.is_at_metadata {
            self.map.next_value_seed(Filtered(seed, Level::Metadata))
        } else {
            self.map.next_value_seed(seed)
        }
    }
}
