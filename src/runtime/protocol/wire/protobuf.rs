//! A body is four magic bytes and an envelope, whose payload is a list or an object. A watch has a
//! big-endian length before each event, and each event holds such a body.

use bytes::{Buf, Bytes, BytesMut};
use kube_core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use prost::Message;

use crate::runtime::protocol::{
    decode::{Decoded, Decoder, END_OF_LIST, Watchable},
    fault::{Fault, MAX_FRAME},
    messages::{EventKind, Frame, PageMeta},
};

const MAGIC: &[u8] = b"k8s\0";

/// The keys of fields 1 and 2, where a length follows.
const FIRST_FIELD: usize = 1 << 3 | WITH_LENGTH;
const SECOND_FIELD: usize = 2 << 3 | WITH_LENGTH;
const WITH_LENGTH: usize = 2;

/// prost needs a whole message, so this steps into the envelope and hands it one item at a time.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum List {
    #[default]
    BeforeMagic,
    BeforePayload,
    InPayload {
        left: usize,
    },
    AfterPayload,
}

/// What precedes a field's bytes.
struct Header {
    key: usize,
    size: usize,
    length: usize,
}

impl List {
    pub fn is_complete(self) -> bool {
        self == Self::AfterPayload
    }

    pub fn next<K: Watchable>(
        &mut self,
        unread: &mut BytesMut,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        if *self == Self::BeforeMagic {
            if unread.len() < MAGIC.len() {
                return Ok(None);
            }
            skip_magic(unread)?;
            *self = Self::BeforePayload;
        }
        loop {
            if *self == (Self::InPayload { left: 0 }) {
                *self = Self::AfterPayload;
            }
            let Some(Header { key, size, length }) = Header::read(unread)? else { return Ok(None) };
            if *self == Self::BeforePayload && key == SECOND_FIELD {
                unread.advance(size);
                *self = Self::InPayload { left: length };
                continue;
            }
            if length > MAX_FRAME {
                return Err(Fault::TooLarge);
            }
            if unread.len() < size + length {
                return Ok(None);
            }
            unread.advance(size);
            let field = unread.split_to(length).freeze();

            let Self::InPayload { left } = self else { continue };
            let overrun = || Fault::malformed("an item is longer than its list");
            *left = left.checked_sub(size + length).ok_or_else(overrun)?;
            match key {
                FIRST_FIELD => return page(field).map(Some),
                SECOND_FIELD => return Ok(Some(Frame::Item(decoder.protobuf(field)?))),
                _ => {}
            }
        }
    }
}

impl Header {
    /// `None` until all of it has arrived.
    fn read(unread: &[u8]) -> Result<Option<Self>, Fault> {
        let mut rest = unread;
        let Some(key) = number(&mut rest)? else { return Ok(None) };
        if key & 0b111 != WITH_LENGTH {
            return Err(Fault::malformed("it is not a protobuf list"));
        }
        let Some(length) = number(&mut rest)? else { return Ok(None) };
        Ok(Some(Self { key, size: unread.len() - rest.len(), length }))
    }
}

fn number(rest: &mut &[u8]) -> Result<Option<usize>, Fault> {
    // A number takes ten bytes at most, and only its last has the high bit clear.
    if rest.len() < 10 && rest.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    prost::decode_length_delimiter(rest).map(Some).map_err(Fault::malformed)
}

fn page<T>(field: Bytes) -> Result<Frame<T>, Fault> {
    let meta: ListMeta = decode(field)?;
    Ok(Frame::Page(PageMeta { version: non_empty(meta.version), next: non_empty(meta.next) }))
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
    let event: Event = decode(unread.split_to(length).freeze())?;
    let body = event.object.unwrap_or_default().body;

    let kind = match &event.r#type[..] {
        b"ADDED" => EventKind::Added,
        b"MODIFIED" => EventKind::Modified,
        b"DELETED" => EventKind::Deleted,
        b"BOOKMARK" => return bookmark(body).map(Some),
        b"ERROR" => return Err(Fault::Reported(status(&body)?.boxed())),
        _ => return Err(Fault::malformed("an event has an unknown type")),
    };
    let object = decoder.protobuf(payload(body)?)?;
    Ok(Some(Frame::Event { kind, version: object.version(), object }))
}

fn bookmark<T>(body: Bytes) -> Result<Frame<T>, Fault> {
    let meta = decode::<Bookmark>(payload(body)?)?.metadata.unwrap_or_default();
    let ends_list = meta.annotations.iter().any(|annotation| annotation.key == END_OF_LIST);
    Ok(Frame::Bookmark { version: non_empty(meta.version), ends_list })
}

pub(super) fn status(body: &[u8]) -> Result<Status, Fault> {
    let status: Failure = decode(payload(Bytes::copy_from_slice(body))?)?;
    let details = status.details.unwrap_or_default();
    let cause = |cause: Cause| StatusCause {
        reason: cause.reason,
        message: String::new(),
        field: String::new(),
    };
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: details.causes.into_iter().map(cause).collect(),
        retry_after_seconds: details.retry_after_seconds,
    };
    let code = status.code.try_into().map_err(Fault::malformed)?;
    let message = String::from_utf8_lossy(&status.message);
    Ok(Status::failure(&message, &status.reason).with_code(code).with_details(details))
}

fn payload(mut body: Bytes) -> Result<Bytes, Fault> {
    skip_magic(&mut body)?;
    Ok(decode::<Envelope>(body)?.payload)
}

fn skip_magic(body: &mut (impl Buf + AsRef<[u8]>)) -> Result<(), Fault> {
    if !body.as_ref().starts_with(MAGIC) {
        return Err(Fault::malformed("it is not Kubernetes' protobuf"));
    }
    body.advance(MAGIC.len());
    Ok(())
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Fault> {
    M::decode(bytes).map_err(Fault::malformed)
}

fn non_empty(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = 2)]
    payload: Bytes,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = 2)]
    version: String,
    #[prost(string, tag = 3)]
    next: String,
}

#[derive(Message)]
struct Event {
    #[prost(bytes = "bytes", tag = 1)]
    r#type: Bytes,
    #[prost(message, optional, tag = 2)]
    object: Option<Embedded>,
}

#[derive(Message)]
struct Embedded {
    #[prost(bytes = "bytes", tag = 1)]
    body: Bytes,
}

#[derive(Message)]
struct Bookmark {
    #[prost(message, optional, tag = 1)]
    metadata: Option<BookmarkMeta>,
}

#[derive(Message)]
struct BookmarkMeta {
    #[prost(string, tag = 6)]
    version: String,
    #[prost(message, repeated, tag = 12)]
    annotations: Vec<Annotation>,
}

#[derive(Message)]
struct Annotation {
    #[prost(string, tag = 1)]
    key: String,
}

#[derive(Message)]
struct Failure {
    #[prost(bytes = "bytes", tag = 3)]
    message: Bytes,
    #[prost(string, tag = 4)]
    reason: String,
    #[prost(message, optional, tag = 5)]
    details: Option<Details>,
    #[prost(int32, tag = 6)]
    code: i32,
}

#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = 4)]
    causes: Vec<Cause>,
    #[prost(uint32, tag = 5)]
    retry_after_seconds: u32,
}

#[derive(Message)]
struct Cause {
    #[prost(string, tag = 1)]
    reason: String,
}
