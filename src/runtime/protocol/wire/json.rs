//! A list is one JSON object, and a watch has one event to a line.

use std::collections::BTreeMap;

use bytes::{Buf, BytesMut};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::runtime::protocol::{
    decode::{Decoded, Decoder, END_OF_LIST, SHORT_JSON, Unmanaged, Watchable, leading},
    fault::{Fault, MAX_FRAME},
    messages::{EventKind, Frame, PageMeta},
};

/// An item that has not arrived whole is parsed in vain, so a list waits for this many bytes.
const BATCH: usize = 128 << 10;

/// Reads the punctuation around a list's members and items. serde_json reads those.
#[derive(Default)]
pub(super) struct List {
    expected: Expected,
    has_items: bool,
    /// How many unread bytes make the next attempt worthwhile.
    wanted: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    #[default]
    Opening,
    Member,
    AfterMember,
    FirstItem,
    Item,
    AfterItem,
    Nothing,
}

/// Why a step was not taken.
enum Halt {
    Incomplete,
    Fault(Fault),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned {
    resource_version: Option<String>,
    r#continue: Option<String>,
    annotations: Option<BTreeMap<String, IgnoredAny>>,
}

impl List {
    pub fn flush(&mut self) {
        self.wanted = 0;
    }

    pub fn is_complete(&self) -> bool {
        self.expected == Expected::Nothing
    }

    pub fn next<K: Watchable>(
        &mut self,
        unread: &mut BytesMut,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        if unread.len() < self.wanted {
            return Ok(None);
        }
        self.wanted = 0;
        loop {
            unread.advance(unread.len() - unread.trim_ascii_start().len());
            let whole = without_open_number(unread);
            let mut rest = whole;
            let step = self.step(&mut rest, decoder);
            let length = match step {
                Err(Halt::Incomplete) => unread.len(),
                _ => whole.len() - rest.len(),
            };
            match step {
                _ if length > MAX_FRAME => return Err(Fault::TooLarge),
                Ok(None) => unread.advance(length),
                Ok(frame) => {
                    unread.advance(length);
                    return Ok(frame);
                }
                Err(Halt::Fault(fault)) => return Err(fault),
                Err(Halt::Incomplete) if length == 0 => return Ok(None),
                Err(Halt::Incomplete) => {
                    // Doubling keeps a huge item from being parsed once for each chunk.
                    self.wanted = (2 * length).clamp(BATCH, MAX_FRAME + 1);
                    return Ok(None);
                }
            }
        }
    }

    /// Takes one mark, member or item off `rest`.
    fn step<K: Watchable>(
        &mut self,
        rest: &mut &[u8],
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Halt> {
        let after_mark = match (self.expected, peek(rest)?) {
            (Expected::Opening, b'{') | (Expected::AfterMember, b',') => Expected::Member,
            (Expected::AfterMember, b'}') if self.has_items => Expected::Nothing,
            (Expected::FirstItem | Expected::AfterItem, b']') => Expected::AfterMember,
            (Expected::AfterItem, b',') => Expected::Item,
            (Expected::FirstItem | Expected::Item, b'{') => {
                let item = decoder.listed_json(rest)?;
                self.expected = Expected::AfterItem;
                return Ok(Some(Frame::Item(item)));
            }
            (Expected::Member, b'"') => return Ok(self.member(rest)?.map(Frame::Page)),
            _ => return Err(Halt::Fault(Fault::malformed("it is not a JSON list"))),
        };
        rest.advance(1);
        self.expected = after_mark;
        Ok(None)
    }

    fn member(&mut self, rest: &mut &[u8]) -> Result<Option<PageMeta>, Halt> {
        let name: String = leading(rest)?;
        if peek(rest)? != b':' {
            return Err(Halt::Fault(Fault::malformed("a member has no value")));
        }
        rest.advance(1);

        let mut page = None;
        match (name.as_str(), peek(rest)?) {
            ("items", b'[') => {
                rest.advance(1);
                self.has_items = true;
                self.expected = Expected::FirstItem;
                return Ok(None);
            }
            ("items", _) => {
                // Go writes an empty list as `null`.
                leading::<()>(rest)?;
                self.has_items = true;
            }
            ("metadata", _) => {
                let meta: Versioned = leading(rest)?;
                let version = non_empty(meta.resource_version);
                page = Some(PageMeta { version, next: non_empty(meta.r#continue) });
            }
            _ => drop(leading::<IgnoredAny>(rest)?),
        }
        self.expected = Expected::AfterMember;
        Ok(page)
    }
}

/// A number at the end may go on in the next chunk, and serde_json takes `1.` for a mistake.
fn without_open_number(bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|byte| !b"0123456789+-.eE".contains(byte));
    &bytes[..last.map_or(0, |last| last + 1)]
}

/// Skips any white space.
fn peek(rest: &mut &[u8]) -> Result<u8, Halt> {
    *rest = rest.trim_ascii_start();
    rest.first().copied().ok_or(Halt::Incomplete)
}

impl From<serde_json::Error> for Halt {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() { Self::Incomplete } else { Self::Fault(fault(error)) }
    }
}

#[derive(Default)]
pub(super) struct Watch {
    /// How many unread bytes are known to hold no line break.
    searched: usize,
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: Type,
    object: T,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Type {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Watch {
    /// The last line needs no break.
    pub fn end(&mut self, unread: &mut BytesMut) {
        unread.extend_from_slice(b"\n");
    }

    pub fn next<K: Watchable>(
        &mut self,
        unread: &mut BytesMut,
        decoder: &Decoder<K>,
    ) -> Result<Option<Frame<Decoded<K>>>, Fault> {
        loop {
            let found = memchr::memchr(b'\n', &unread[self.searched..]);
            let length = found.map_or(unread.len(), |offset| self.searched + offset);
            if length > MAX_FRAME {
                return Err(Fault::TooLarge);
            }
            if found.is_none() {
                self.searched = length;
                return Ok(None);
            }
            self.searched = 0;
            let line = unread.split_to(length + 1);
            if !line.trim_ascii().is_empty() {
                return event(line.trim_ascii(), decoder).map(Some);
            }
        }
    }
}

fn event<K: Watchable>(line: &[u8], decoder: &Decoder<K>) -> Result<Frame<Decoded<K>>, Fault> {
    let frame = |kind, object: Decoded<K>| Frame::Event { kind, version: object.version(), object };
    // Nearly every line is a change to an object that decodes, and then one pass is enough.
    if decoder.is_plain()
        && line.len() <= SHORT_JSON
        // Once for the line is faster than once for each string.
        && let Ok(text) = str::from_utf8(line)
        && let Ok(event) = serde_json::from_str::<Event<Unmanaged<K>>>(text)
        && let Some(kind) = event.r#type.of_change()
    {
        // The bytes serve only for a digest, so in another layout they merely match no list's.
        let object = text.split_once(r#""object":"#).and_then(|(_, rest)| rest.strip_suffix('}'));
        return Ok(frame(
            kind,
            decoder.finish_json(event.object.0, object.unwrap_or(text).as_bytes()),
        ));
    }

    let event: Event<&RawValue> = serde_json::from_slice(line).map_err(fault)?;
    let mut object = event.object.get().as_bytes();
    if let Some(kind) = event.r#type.of_change() {
        return Ok(frame(kind, decoder.listed_json(&mut object).map_err(fault)?));
    }
    if let Type::Error = event.r#type {
        return Err(Fault::Reported(serde_json::from_slice(object).map_err(fault)?));
    }
    #[derive(Deserialize)]
    struct Bookmark {
        metadata: Versioned,
    }
    let Bookmark { metadata } = serde_json::from_slice(object).map_err(fault)?;
    Ok(Frame::Bookmark {
        version: non_empty(metadata.resource_version),
        ends_list: metadata.annotations.is_some_and(|all| all.contains_key(END_OF_LIST)),
    })
}

impl Type {
    fn of_change(self) -> Option<EventKind> {
        match self {
            Self::Added => Some(EventKind::Added),
            Self::Modified => Some(EventKind::Modified),
            Self::Deleted => Some(EventKind::Deleted),
            Self::Bookmark | Self::Error => None,
        }
    }
}

fn fault(error: serde_json::Error) -> Fault {
    if error.is_eof() { Fault::Truncated } else { Fault::malformed(error) }
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
