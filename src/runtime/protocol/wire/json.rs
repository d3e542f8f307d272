//! Splits a JSON reply into frames. A list is one JSON object, and a watch has one event per line.

use bytes::{Buf, BytesMut};
use serde::{Deserialize, de::IgnoredAny};

use super::{ListMeta, bookmark};
use crate::runtime::protocol::{
    decode::{Decoded, Decoder, Watchable, find_member, parse_prefix},
    fault::{Fault, MAX_FRAME},
    messages::{EventKind, Frame},
};

/// After an incomplete item, parsing waits for at least this many bytes, to avoid wasted attempts.
const BATCH: usize = 128 << 10;

/// An incremental parser for the punctuation of a list. serde_json parses the members and items.
#[derive(Default)]
pub(super) struct List {
    expected: Expected,
    has_items: bool,
    /// The number of unread bytes to wait for before parsing again.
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

enum Halt {
    Incomplete,
    Fault(Fault),
}

impl List {
    /// Makes the next call of `next` parse what has arrived, without waiting for a full batch.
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

    /// Consumes one punctuation mark, member or item from `rest`.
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
                let item = decoder.json(rest)?;
                self.expected = Expected::AfterItem;
                return Ok(Some(Frame::Item(item)));
            }
            (Expected::Member, b'"') => return Ok(self.member(rest)?.map(ListMeta::into_frame)),
            _ => return Err(Halt::Fault(Fault::malformed("it is not a JSON list"))),
        };
        rest.advance(1);
        self.expected = after_mark;
        Ok(None)
    }

    fn member(&mut self, rest: &mut &[u8]) -> Result<Option<ListMeta>, Halt> {
        let name: String = parse_prefix(rest)?;
        if peek(rest)? != b':' {
            return Err(Halt::Fault(Fault::malformed("a member has no value")));
        }
        rest.advance(1);

        let mut metadata = None;
        match (name.as_str(), peek(rest)?) {
            ("items", b'[') => {
                rest.advance(1);
                self.has_items = true;
                self.expected = Expected::FirstItem;
                return Ok(None);
            }
            ("items", _) => {
                // Go writes an empty list as `null`.
                parse_prefix::<()>(rest)?;
                self.has_items = true;
            }
            ("metadata", _) => metadata = Some(parse_prefix(rest)?),
            _ => drop(parse_prefix::<IgnoredAny>(rest)?),
        }
        self.expected = Expected::AfterMember;
        Ok(metadata)
    }
}

/// Cuts off a trailing number. It may go on in the next chunk, and serde_json would reject `1.`.
fn without_open_number(bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|byte| !b"0123456789+-.eE".contains(byte));
    &bytes[..last.map_or(0, |last| last + 1)]
}

/// Skips white space, and returns the next byte without consuming it.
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
#[serde(rename_all = "UPPERCASE")]
enum Type {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl Watch {
    /// Ends the last line, which the server need not do.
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
    let mut text = find_member(line, "object").map_err(fault)?;
    let kind = match find_member(line, "type")
        .and_then(|mut text| parse_prefix(&mut text))
        .map_err(fault)?
    {
        Type::Added => EventKind::Added,
        Type::Modified => EventKind::Modified,
        Type::Deleted => EventKind::Deleted,
        Type::Bookmark => return parse_prefix(&mut text).map(bookmark).map_err(fault),
        Type::Error => return Err(Fault::Reported(parse_prefix(&mut text).map_err(fault)?)),
    };
    let object = decoder.json(&mut text).map_err(fault)?;
    // Anything after the object but the closing brace has yet to be checked for valid JSON.
    if text != b"}" {
        serde_json::from_slice::<IgnoredAny>(line).map_err(fault)?;
    }
    Ok(Frame::Event { kind, version: object.version(), object })
}

fn fault(error: serde_json::Error) -> Fault {
    if error.is_eof() { Fault::Truncated } else { Fault::malformed(error) }
}
