//! [`Value`]: the `serde::Deserializer` for one protobuf value. It mimics the server's JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::de::{
    Deserializer, IntoDeserializer, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};
use serde_json::{Error, Result};

use super::{
    members::Members,
    object::{Object, RAW_OBJECT},
    table::{Field, Message, Type},
    wire::{Record, Run, WITH_LENGTH, key},
};
use crate::object::{size::count_in_json, time::format_like_go};

/// One undecoded value within an object, with its type from the schema table.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub object: &'a Object<'a>,
    pub depth: u8,
    /// Whether this is the object's own `metadata`, and not that of a template inside it.
    pub is_metadata: bool,
    r#type: Type,
    content: Content<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    Absent,
    One(Record<'a>),
    List(Run<'a>),
    Map(Run<'a>),
    /// Undecoded bytes, which `Packed` stores as they are.
    Raw(&'a [u8]),
}

impl<'a> Value<'a> {
    pub fn root(object: &'a Object<'a>) -> Self {
        let r#type = Type::Message(object.message.position);
        let content = Content::One(Record { bytes: object.bytes, ..Record::default() });
        Self { object, depth: 0, is_metadata: false, r#type, content }
    }

    #[inline]
    pub fn child(&self, field: &Field, content: Content<'a>) -> Self {
        let is_metadata = self.depth == 0 && field.name == "metadata";
        Self { depth: self.depth + 1, is_metadata, ..self.with(field.r#type, content) }
    }

    /// Counts the objects and arrays in the JSON form. An unknown field sets `needs_json`.
    pub fn count_objects(self) -> Result<usize> {
        let mut count = 0;
        match (self.content, self.r#type) {
            (Content::One(record), Type::Json) => count = count_in_json(wrapped(record)?),
            (Content::One(record), Type::Message(position)) => {
                let mut members = Members::new(self, Message::at(position), record.bytes, None)?;
                count = 1;
                while let Some((_, member)) = members.next_field()? {
                    count += member.count_objects()?;
                }
            }
            (Content::One(_), Type::Strings) => count = 1,
            (Content::List(items), _) => {
                count = 1;
                for item in items {
                    count += self.item(item).count_objects()?;
                }
            }
            (Content::Map(entries), _) => {
                count = 1;
                for entry in entries {
                    count += self.entry(entry).1.count_objects()?;
                }
            }
            _ => {}
        }
        Ok(count)
    }

    #[inline]
    fn with(self, r#type: Type, content: Content<'a>) -> Self {
        Self { r#type, content, ..self }
    }

    #[inline]
    fn item(self, record: Record<'a>) -> Self {
        self.with(self.r#type, Content::One(record))
    }

    #[inline]
    fn entry(self, record: Record<'a>) -> (Self, Self) {
        let Ok([key, value]) = Record::first(record.bytes) else {
            self.object.needs_json.set(true);
            return (
                self.with(Type::String, Content::Absent),
                self.with(self.r#type, Content::Absent),
            );
        };
        let value = if value.key == 0 { Content::Absent } else { Content::One(value) };
        (self.with(Type::String, Content::One(key)), self.with(self.r#type, value))
    }

    #[inline]
    fn is_null(&self) -> bool {
        match (self.content, self.r#type) {
            (Content::Absent, _) => true,
            (Content::One(record), Type::Time | Type::MicroTime) => record.bytes.is_empty(),
            (Content::One(record), Type::Json) => matches!(wrapped(record), Ok(b"" | b"null")),
            _ => false,
        }
    }

    fn visit_one<V: Visitor<'a>>(self, record: Record<'a>, visitor: V) -> Result<V::Value> {
        match self.r#type {
            Type::String => visit_text(record.bytes, visitor),
            Type::Bool => visitor.visit_bool(record.integer != 0),
            Type::Int => visit_integer(record, visitor),
            Type::Quantity => visit_text(wrapped(record)?, visitor),
            Type::Bytes => visitor.visit_string(BASE64_STANDARD.encode(record.bytes)),
            Type::Time | Type::MicroTime | Type::Json if self.is_null() => visitor.visit_unit(),
            Type::Time | Type::MicroTime => {
                let [seconds, nanos] = Record::first(record.bytes)?;
                let micros = (self.r#type == Type::MicroTime).then_some(nanos.integer / 1000);
                visitor.visit_str(&format_like_go(seconds.integer.cast_signed(), micros))
            }
            Type::IntOrString => match Record::first(record.bytes)? {
                [is_text, integer, _] if is_text.integer == 0 => visit_integer(integer, visitor),
                [_, _, text] => visit_text(text.bytes, visitor),
            },
            Type::Json => {
                serde_json::Deserializer::from_slice(wrapped(record)?).deserialize_any(visitor)
            }
            Type::Strings => {
                let items = Run::take(&mut { record.bytes }, key(1, WITH_LENGTH))?;
                self.with(Type::String, Content::List(items)).deserialize_any(visitor)
            }
            Type::Message(position) => {
                // An untyped target, such as `serde_json::Value`, tells `null` from absent.
                // Kubernetes releases differ there, and protobuf does not show which one applies.
                self.object.needs_json.set(true);
                visitor.visit_map(Members::new(self, Message::at(position), record.bytes, None)?)
            }
        }
    }

    fn visit_members<V: Visitor<'a>>(
        self,
        wanted: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value> {
        match (self.content, self.r#type) {
            (Content::One(record), Type::Message(position)) => {
                visitor.visit_map(Members::new(self, Message::at(position), record.bytes, wanted)?)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// Gives `Packed` the object, its message's name, and the bytes that follow its metadata.
    fn visit_raw<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        let (_, body) = self.object.split_metadata()?;
        // `Packed` keeps every field, so walk them all to detect any that the table lacks.
        Value::root(&body).count_objects()?;
        self.object.needs_json.update(|needs_json| needs_json || body.needs_json());
        let raw = |bytes| self.with(self.r#type, Content::Raw(bytes));
        let parts = [self, raw(body.message.name.as_bytes()), raw(body.bytes)];
        visitor.visit_seq(SeqDeserializer::new(parts.into_iter()))
    }
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.content {
            Content::Absent => visitor.visit_unit(),
            Content::One(record) => self.visit_one(record, visitor),
            Content::List(items) => {
                SeqDeserializer::new(items.map(|item| self.item(item))).deserialize_any(visitor)
            }
            Content::Map(entries) => MapDeserializer::new(entries.map(|entry| self.entry(entry)))
                .deserialize_any(visitor),
            Content::Raw(bytes) => visitor.visit_borrowed_bytes(bytes),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.visit_members(None, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.visit_members(Some(fields), visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        if self.depth == 0 && name == RAW_OBJECT {
            return self.visit_raw(visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match (self.content, self.r#type) {
            (Content::One(record), Type::String) => {
                visitor.visit_enum(replace_invalid_utf8(record.bytes).into_deserializer())
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct identifier
    }
}

impl<'de> IntoDeserializer<'de, Error> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Returns field 1 of a wrapper message, such as the string in a `Quantity`.
fn wrapped(message: Record<'_>) -> Result<&[u8]> {
    Record::first(message.bytes).map(|[only]| only.bytes)
}

/// Visits an integer as serde_json does: signed if it is negative, and otherwise unsigned.
fn visit_integer<'de, V: Visitor<'de>>(record: Record<'_>, visitor: V) -> Result<V::Value> {
    match record.integer.cast_signed() {
        negative @ ..0 => visitor.visit_i64(negative),
        _ => visitor.visit_u64(record.integer),
    }
}

fn visit_text<'de, V: Visitor<'de>>(bytes: &'de [u8], visitor: V) -> Result<V::Value> {
    match str::from_utf8(bytes) {
        Ok(text) => visitor.visit_borrowed_str(text),
        Err(_) => visitor.visit_string(replace_invalid_utf8(bytes)),
    }
}

/// Replaces each invalid byte with U+FFFD, as the server's JSON does. `from_utf8_lossy` would
/// replace each invalid sequence instead.
fn replace_invalid_utf8(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}
