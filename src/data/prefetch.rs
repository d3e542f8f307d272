//! Asking for memory before it is needed.
//!
//! In a large cluster nearly every pointer that a write follows is a cache miss, and the misses are
//! all that the write costs. Loads that are issued together, with nothing waiting on their values,
//! miss in parallel. None of this changes a result.

use std::{hint::black_box, sync::Arc};

use hashbrown::HashTable;

use super::fingerprint::Fingerprint;

#[inline]
pub(crate) fn value<T: Copy>(value: Option<&T>) {
    if let Some(&value) = value {
        black_box(value);
    }
}

/// Enough for the three cache lines that a key of ordinary length can span.
#[inline]
pub(crate) fn text(text: &str) {
    if let bytes @ [first, .., last] = text.as_bytes() {
        black_box([*first, bytes[bytes.len() / 2], *last]);
    }
}

#[inline]
pub(crate) fn count<T: ?Sized>(shared: &Arc<T>) {
    black_box(Arc::strong_count(shared));
}

/// The position where `key` most likely is, without first waiting for the control bytes to say so.
#[inline]
pub(crate) fn entry<T>(table: &HashTable<T>, key: Fingerprint, key_of: impl Fn(&T) -> Fingerprint) {
    let home = key.table_hash() as usize & table.num_buckets().wrapping_sub(1);
    black_box(table.get_bucket(home).map(key_of));
}
