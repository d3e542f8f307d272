//! Splits a protobuf reply into frames. A body is four magic bytes and an envelope, which has the
//! type as field 1 and a list or an object as field 2. In a watch, each event has a big-endian
//! length before it, and holds such a body.

use bytes::{Buf, BytesMut};
use kube_core::Status;
use serde::de::DeserializeOwned;

use super::{ListMeta, bookmark};
use crate::{
    protobuf::{
        object::Object,
        table::Message,
        wire::{Record, WITH_LENGTH, key, take_varint},
    },
    runtime::protocol::{
        decode::{Decoded, Decoder, Watchable},
        fault::{Fault, MAX_FRAME},
        messages::{EventKind, Frame},
    },
};

const MAGIC: &[u8] = b"k8s\0";
const FIRST_FIELD: u64 = key(1, WITH_LENGTH);
const SECOND_FIELD: u64 = key(2, WITH_LENGTH);
/// A field's header is two varints, of up to ten bytes each.
const LONGEST_HEADER: usize = 20;

const METADATA_ONLY: &str = "meta.k8s.io/v1.PartialObjectMetadata";

/// An incremental parser that steps into a list's envelope, to read one item at a time.
#[derive(Default)]
pub(super) struct List {
    place: Place,
    /// The message type of the items, if the field table has it.
    message: Option<&'static Message>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    BeforeMagic,
    BeforePayload,
    InPayload {
        left: usize,
    },
    AfterPayload,
}

/// The `size` bytes before a field's contents, which hold its `key` and the contents' `length`.
struct Header {
    key: u64,
    size: usize,
    length: usize,
}

impl List {
    pub fn is_complete(&self) -> bool {
        self.place == Place::AfterPayload
    }

    pub fn next<K: Watchable>(
        &mut self,
        unread: &mut BytesMut,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        if self.place == Place::BeforeMagic {
            if unread.len() < MAGIC.len() {
                return Ok(None);
            }
            after_magic(&unread.split_to(MAGIC.len()))?;
            self.place = Place::BeforePayload;
        }
        loop {
            if self.place == (Place::InPayload { left: 0 }) {
                self.place = Place::AfterPayload;
            }
            let Some(Header { key, size, length }) = Header::read(unread)? else { return Ok(None) };
            if self.place == Place::BeforePayload && key == SECOND_FIELD {
                unread.advance(size);
                self.place = Place::InPayload { left: length };
                continue;
            }
            if length > MAX_FRAME {
                return Err(Fault::TooLarge);
            }
            if unread.len() < size + length {
                return Ok(None);
            }
            unread.advance(size);
            let field = unread.split_to(length);
            if self.place == Place::BeforePayload && key == FIRST_FIELD {
                self.message = message_of(&field, "List")?;
            }

            let Place::InPayload { left } = &mut self.place else { continue };
            let overrun = || Fault::malformed("an item is longer than its list");
            *left = left.checked_sub(size + length).ok_or_else(overrun)?;
            match key {
                FIRST_FIELD => {
                    return read("meta.k8s.io/v1.ListMeta", &field)
                        .map(ListMeta::into_frame)
                        .map(Some);
                }
                SECOND_FIELD => return self.item(&field, decoder).map(Frame::Item).map(Some),
                _ => {}
            }
        }
    }

    fn item<K: Watchable>(&self, bytes: &[u8], decoder: &Decoder<K>) -> Result<Decoded<K>, Fault> {
        let message = self.message.ok_or_else(|| decoder.use_json())?;
        // Match JSON, where list items have `apiVersion` and `kind` only in a metadata list.
        let types = (message.name == METADATA_ONLY).then_some(&message.type_meta);
        decoder.protobuf(Object::new(message, bytes).with_head(types))
    }
}

impl Header {
    /// Returns `None` until the whole header has arrived.
    fn read(unread: &[u8]) -> Result<Option<Self>, Fault> {
        let not_a_list = || Fault::malformed("it is not a protobuf list");
        let mut rest = unread;
        let Some((key, length)) = take_varint(&mut rest).zip(take_varint(&mut rest)) else {
            return if unread.len() < LONGEST_HEADER { Ok(None) } else { Err(not_a_list()) };
        };
        if key & 0b111 != WITH_LENGTH {
            return Err(not_a_list());
        }
        let length = length.try_into().map_err(Fault::malformed)?;
        Ok(Some(Self { key, size: unread.len() - rest.len(), length }))
    }
}

pub(super) fn next_event<K: Watchable>(
    unread: &mut BytesMut,
    decoder: &Decoder<K>,
) -> Result<Option<Frame<Decoded<K>>>, Fault> {
    let Some(&prefix) = unread.first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(prefix) as usize;
    if length > MAX_FRAME {
        return Err(Fault::TooLarge);
    }
    if unread.len() < prefix.len() + length {
        return Ok(None);
    }
    unread.advance(prefix.len());
    let event = unread.split_to(length);
    let [r#type, extension] = fields(&event)?;
    let [body] = fields(extension)?;
    let [types, payload] = fields(after_magic(body)?)?;

    let kind = match r#type {
        b"ADDED" => EventKind::Added,
        b"MODIFIED" => EventKind::Modified,
        b"DELETED" => EventKind::Deleted,
        b"BOOKMARK" => return read(METADATA_ONLY, payload).map(bookmark).map(Some),
        b"ERROR" => return Err(Fault::Reported(status(body)?.boxed())),
        _ => return Err(Fault::malformed("an event has an unknown type")),
    };
    let message = message_of(types, "")?.ok_or_else(|| decoder.use_json())?;
    let object =
        decoder.protobuf(Object::new(message, payload).with_head(Some(&message.type_meta)))?;
    Ok(Some(Frame::Event { kind, version: object.version(), object }))
}

pub(super) fn status(body: &[u8]) -> Result<Status, Fault> {
    let [_, payload] = fields(after_magic(body)?)?;
    read("meta.k8s.io/v1.Status", payload)
}

/// Looks up the message type for the kind in an envelope, after removing `suffix` from the kind.
fn message_of(types: &[u8], suffix: &str) -> Result<Option<&'static Message>, Fault> {
    let [api_version, kind] = fields(types)?.map(String::from_utf8_lossy);
    Ok(kind.strip_suffix(suffix).and_then(|kind| Message::of_kind(&api_version, kind)))
}

fn read<T: DeserializeOwned>(message: &str, bytes: &[u8]) -> Result<T, Fault> {
    let message = Message::named(message).expect("the table has the protocol's own messages");
    let object = Object::new(message, bytes);
    let read = object.read().map_err(Fault::malformed)?;
    if object.needs_json() {
        Err(Fault::malformed("its fields are out of order"))
    } else {
        Ok(read)
    }
}

/// Returns the bytes of the fields numbered 1 to `N`.
fn fields<const N: usize>(message: &[u8]) -> Result<[&[u8]; N], Fault> {
    Ok(Record::first(message).map_err(Fault::malformed)?.map(|record| record.bytes))
}

fn after_magic(body: &[u8]) -> Result<&[u8], Fault> {
    body.strip_prefix(MAGIC).ok_or_else(|| Fault::malformed("it is not Kubernetes' protobuf"))
}
