//! Which bytes the last list had, so that a relist need not decode them again.
//!
//! An unchanged resource version would not do: the server adds new defaults on reading, and a
//! restored etcd gives old versions out again.

use ahash::RandomState;
use parking_lot::Mutex;

/// Digests of 64 bits under a random key, so that nobody can choose bytes that collide.
#[derive(Default)]
pub(super) struct ListedBytes {
    hasher: RandomState,
    /// Sorted.
    last: Vec<u64>,
    /// `None` between lists.
    current: Mutex<Option<Vec<u64>>>,
}

impl ListedBytes {
    pub fn begin_list(&mut self) {
        *self.current.get_mut() = Some(Vec::new());
    }

    pub fn end_list(&mut self) {
        self.last = self.current.get_mut().take().unwrap_or_default();
        self.last.sort_unstable();
        self.last.shrink_to_fit();
    }

    /// Whether a list is under way, and may repeat something.
    pub fn is_relisting(&self) -> bool {
        !self.last.is_empty() && self.current.lock().is_some()
    }

    pub fn digest(&self, object: &[u8]) -> u64 {
        self.hasher.hash_one(object)
    }

    pub fn was_listed(&self, digest: u64) -> bool {
        self.last.binary_search(&digest).is_ok()
    }

    /// Notes an object that decodes, if a list is under way.
    pub fn note(&self, digest: impl FnOnce() -> u64) {
        if let Some(digests) = &mut *self.current.lock() {
            digests.push(digest());
        }
    }
}

/// Each feed has lists of its own.
impl Clone for ListedBytes {
    fn clone(&self) -> Self {
        Self::default()
    }
}
