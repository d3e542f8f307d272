//! [`Members`]: presents a protobuf message to serde as the members of a JSON object.
//!
//! The server writes fields in the order of their numbers, so the records are read in step with the
//! schema in `table`. That shows which fields are absent, and a list's items are adjacent.

use serde::de::{DeserializeSeed, Error as _, MapAccess, value::BorrowedStrDeserializer};
use serde_json::{Error, Result, map};
use smallvec::SmallVec;

use super::{
    table::{Field, Message, Repeats, Type},
    value::{Content, Value},
    wire::{Record, Run},
};

/// The recursion limit, as in serde_json. Only a recursive message could reach it.
const MAX_DEPTH: u8 = 128;

pub(super) struct Members<'a> {
    /// The value whose members these are.
    of: Value<'a>,
    message: &'static Message,
    /// The field names that the Rust type reads, or `None` if it may read any.
    wanted: Option<&'static [&'static str]>,
    /// Members that only the JSON form has, such as `kind`. They are yielded first.
    head: Option<map::Iter<'a>>,
    unread: Unread<'a>,
    /// The unread parts of the enclosing messages, while an inline message is being read.
    outer: SmallVec<[Unread<'a>; 2]>,
    /// The value of the key that was read last.
    pending: Pending<'a>,
}

/// A cursor in one message: the table's fields and the wire's bytes that are still to be read.
#[derive(Clone, Copy)]
struct Unread<'a> {
    all_fields: &'static [Field],
    fields: &'static [Field],
    bytes: &'a [u8],
}

enum Pending<'a> {
    Head(&'a serde_json::Value),
    Field(Value<'a>),
}

impl<'a> Members<'a> {
    #[inline]
    pub fn new(
        of: Value<'a>,
        message: &'static Message,
        bytes: &'a [u8],
        wanted: Option<&'static [&'static str]>,
    ) -> Result<Self> {
        if of.depth >= MAX_DEPTH {
            return Err(Error::custom("recursion limit exceeded"));
        }
        // The server's JSON has `kind` on nested objects too, such as `volumeClaimTemplates`.
        let head = if of.depth == 0 { of.object.head } else { Some(&message.type_meta) };
        Ok(Self {
            of,
            message,
            wanted,
            head: head.filter(|head| !head.is_empty()).map(|head| head.iter()),
            unread: Unread::new(message, bytes),
            outer: SmallVec::new(),
            pending: Pending::Field(of),
        })
    }

    /// Returns the next field that the object's JSON would have.
    #[inline]
    pub fn next_field(&mut self) -> Result<Option<(&'static str, Value<'a>)>> {
        loop {
            let mut rest = self.unread.bytes;
            let record = if rest.is_empty() { None } else { Some(Record::take(&mut rest)?) };

            let number = record.map_or(u64::MAX, Record::number);
            while let Some(absent) = self.unread.next_field_if(|field| field.number() < number) {
                if absent.is_null_if_absent {
                    return Ok(Some((absent.name, self.of.child(absent, Content::Absent))));
                }
            }
            let Some(record) = record else {
                let Some(outer) = self.outer.pop() else { return Ok(None) };
                self.unread = outer;
                continue;
            };
            let Some(field) = self.unread.next_field_if(|field| field.key == record.key) else {
                self.skip_unknown(record);
                self.unread.bytes = rest;
                continue;
            };

            let content = match field.repeats {
                Some(Repeats::List) => Content::List(Run::take(&mut self.unread.bytes, field.key)?),
                Some(Repeats::Map) => Content::Map(Run::take(&mut self.unread.bytes, field.key)?),
                None => {
                    self.unread.bytes = rest;
                    Content::One(record)
                }
            };
            let is_omitted = field.omits_zero && record.integer == 0 && record.bytes.is_empty();
            let is_hidden = self.of.is_metadata && !(self.of.object.shows_metadata)(field.name);
            match field.r#type {
                Type::Message(inline) if field.is_inline => {
                    self.outer.push(self.unread);
                    self.unread = Unread::new(Message::at(inline), record.bytes);
                }
                _ if is_omitted || is_hidden => {}
                _ => return Ok(Some((field.name, self.of.child(field, content)))),
            }
        }
    }

    /// Skips a record that the table does not expect, such as a newer server's field. If the Rust
    /// type might read that field, this flags the object to be fetched again as JSON.
    #[cold]
    fn skip_unknown(&self, record: Record<'_>) {
        let is_new = self.unread.all_fields.iter().all(|field| field.number() != record.number());
        let knows_all = |names: &[&str]| names.iter().all(|name| self.message.has(name));
        if !(is_new && self.wanted.is_some_and(knows_all)) {
            self.of.object.needs_json.set(true);
        }
    }
}

impl<'a> Unread<'a> {
    fn new(message: &'static Message, bytes: &'a [u8]) -> Self {
        Self { all_fields: &message.fields, fields: &message.fields, bytes }
    }

    fn next_field_if(&mut self, fits: impl FnOnce(&Field) -> bool) -> Option<&'static Field> {
        self.fields.first().filter(|field| fits(field))?;
        self.fields.split_off_first()
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let name = if let Some((name, value)) = self.head.as_mut().and_then(Iterator::next) {
            self.pending = Pending::Head(value);
            name
        } else if let Some((name, value)) = self.next_field()? {
            self.pending = Pending::Field(value);
            name
        } else {
            return Ok(None);
        };
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        match self.pending {
            Pending::Head(value) => seed.deserialize(value),
            Pending::Field(value) => seed.deserialize(value),
        }
    }
}
