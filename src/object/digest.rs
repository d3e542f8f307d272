use std::hash::Hasher;

use fnv::FnvHasher;

/// FNV-1a, because the result is stored and so must not change between releases.
pub(crate) fn stable_digest(text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{:016x}", hasher.finish())
}
