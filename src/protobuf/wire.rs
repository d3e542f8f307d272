//! Protobuf's wire format: a message is a series of records, each a field number and one value.

use serde::de::Error as _;
use serde_json::{Error, Result};

/// The wire types, which are the lowest three bits of a record's key.
pub(super) const VARINT: u64 = 0;
pub(crate) const WITH_LENGTH: u64 = 2;
const FIXED_64: u64 = 1;
const FIXED_32: u64 = 5;

/// One field as it is encoded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Record<'a> {
    pub key: u64,
    /// The value, if the wire type is `VARINT`.
    pub integer: u64,
    /// The value, for any other wire type.
    pub bytes: &'a [u8],
}

pub(crate) const fn key(number: u64, wire_type: u64) -> u64 {
    number << 3 | wire_type
}

impl<'a> Record<'a> {
    /// Reads the first record of `message`, and advances `message` past it.
    #[inline(always)]
    pub fn take(message: &mut &'a [u8]) -> Result<Self> {
        let key = take_varint(message).ok_or_else(malformed)?;
        let (integer, length) = match key & 0b111 {
            WITH_LENGTH => (0, take_varint(message).ok_or_else(malformed)?),
            VARINT => (take_varint(message).ok_or_else(malformed)?, 0),
            FIXED_64 => (0, 8),
            FIXED_32 => (0, 4),
            _ => return Err(malformed()),
        };
        let length = usize::try_from(length).map_err(|_| malformed())?;
        let bytes = message.split_off(..length).ok_or_else(malformed)?;
        Ok(Self { key, integer, bytes })
    }

    /// Returns the records of fields 1 to `N`. A missing field gives an all-zero record.
    #[inline]
    pub fn first<const N: usize>(mut message: &'a [u8]) -> Result<[Self; N]> {
        let mut found = [Self::default(); N];
        while !message.is_empty() {
            let record = Self::take(&mut message)?;
            if (1..=N as u64).contains(&record.number()) {
                found[record.number() as usize - 1] = record;
            }
        }
        Ok(found)
    }

    pub fn number(self) -> u64 {
        self.key >> 3
    }
}

/// The adjacent records of one field, which are the items of a list or the entries of a map.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    bytes: &'a [u8],
    length: usize,
}

impl<'a> Run<'a> {
    /// Reads the leading records of `message` that have this `key`, and advances past them.
    pub fn take(message: &mut &'a [u8], key: u64) -> Result<Self> {
        let mut run = Self { bytes: message, length: 0 };
        let mut rest = *message;
        while !rest.is_empty() && Record::take(&mut rest)?.key == key {
            run.length += 1;
            *message = rest;
        }
        Ok(run)
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.length = self.length.checked_sub(1)?;
        // `take` has read each record once, so this cannot fail.
        Record::take(&mut self.bytes).ok()
    }

    /// An exact hint lets serde allocate a `Vec` once, with no spare capacity.
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.length, Some(self.length))
    }
}

/// Reads a varint and advances `bytes` past it. Returns `None` if it is truncated or too long.
#[inline(always)]
pub(crate) fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut byte = *bytes.split_off_first()?;
    let (mut number, mut shift) = (u64::from(byte & 0x7f), 0);
    while byte & 0x80 != 0 {
        (byte, shift) = (*bytes.split_off_first()?, shift + 7);
        number |= u64::from(byte & 0x7f).checked_shl(shift)?;
    }
    Some(number)
}

#[cold]
fn malformed() -> Error {
    Error::custom("malformed protobuf")
}
