//! Digests of the bytes that each cached object came from, so that a relist can skip decoding it.
//!
//! Comparing resource versions would not do: the server adds a CRD's new defaults without changing
//! the version, and a restored etcd gives out old versions again.

use std::sync::{Arc, Weak};

use ahash::{AHashMap, RandomState};
use educe::Educe;
use memchr::memmem;
use parking_lot::Mutex;

/// The digest of each object's bytes, and the object, keyed by the digest of its UID.
type ByUid<K> = AHashMap<u64, (u64, Weak<K>)>;

/// One watch's digests. The 64-bit hash has a random key, so nobody can choose bytes that collide.
#[derive(Educe)]
#[educe(Default)]
pub(crate) struct Digests<K> {
    hasher: RandomState,
    current: Mutex<ByUid<K>>,
    /// The digests from before the list that is under way.
    earlier: ByUid<K>,
}

impl<K> Digests<K> {
    pub fn begin_list(&mut self) {
        self.earlier.extend(self.current.get_mut().drain());
    }

    pub fn end_list(&mut self) {
        self.earlier = ByUid::default();
    }

    /// Whether a list is under way that may repeat cached objects.
    pub fn is_relisting(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// Returns the object that was decoded from the same `bytes` before this list.
    pub fn find(&self, uid: &str, bytes: &[u8]) -> Option<Arc<K>> {
        let (digest, object) = self.earlier.get(&self.hasher.hash_one(uid))?;
        object.upgrade().filter(|_| *digest == self.digest(bytes))
    }

    pub fn note(&self, uid: &str, bytes: &[u8], object: &Arc<K>) {
        let entry = (self.digest(bytes), Arc::downgrade(object));
        self.current.lock().insert(self.hasher.hash_one(uid), entry);
    }

    pub fn forget(&mut self, uid: &str) {
        self.current.get_mut().remove(&self.hasher.hash_one(uid));
    }

    /// Hashes `object` without its leading `kind` and `apiVersion`. In JSON, a watch event of a
    /// built-in kind has those fields and a list item does not.
    fn digest(&self, object: &[u8]) -> u64 {
        let after_type = object.strip_prefix(br#"{"kind":""#).and_then(|rest| {
            let end = memmem::find(rest, br#"","metadata":"#)?;
            let has_only_type = rest[..end].iter().filter(|&&byte| byte == b'"').count() == 4;
            has_only_type.then(|| &rest[end + 2..])
        });
        self.hasher.hash_one(after_type.or(object.strip_prefix(b"{")).unwrap_or(object))
    }
}

/// A clone starts empty, because each namespace's watch has objects of its own.
impl<K> Clone for Digests<K> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
