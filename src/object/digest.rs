//! A hash that stays the same between releases, for labels and annotations on stored objects.

use std::hash::Hasher;

use fnv::FnvHasher;

/// Returns the 64-bit FNV-1a hash of `text` in hex. Clusters store it, so it must never change.
pub(crate) fn stable_digest(text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{:016x}", hasher.finish())
}
