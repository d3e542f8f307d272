//! Which bytes each cached object came from, so that a relist need not decode them again.
//!
//! An unchanged resource version would not do: the server adds new defaults on reading, and a
//! restored etcd gives old versions out again.

use std::sync::{Arc, Weak};

use ahash::{AHashMap, RandomState};
use educe::Educe;
use memchr::memmem;
use parking_lot::Mutex;

/// Each object with the digest of its bytes, by the digest of its UID.
type ByUid<K> = AHashMap<u64, (u64, Weak<K>)>;

/// Digests of 64 bits under a random key, so that nobody can choose bytes that collide.
#[derive(Educe)]
#[educe(Default)]
pub(crate) struct Digests<K> {
    hasher: RandomState,
    current: Mutex<ByUid<K>>,
    /// Those from before the list that is under way.
    earlier: ByUid<K>,
}

impl<K> Digests<K> {
    pub fn begin_list(&mut self) {
        self.earlier.extend(self.current.get_mut().drain());
    }

    pub fn end_list(&mut self) {
        self.earlier = ByUid::default();
    }

    /// Whether a list is under way, and may repeat something.
    pub fn is_relisting(&self) -> bool {
        !self.earlier.is_empty()
    }

    /// The object that these very `bytes` gave before the list.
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

    /// In JSON, an event of a built-in kind begins with the type, which an item of a list leaves out.
    fn digest(&self, object: &[u8]) -> u64 {
        let after_type = object.strip_prefix(br#"{"kind":""#).and_then(|rest| {
            let end = memmem::find(rest, br#"","metadata":"#)?;
            let has_only_type = rest[..end].iter().filter(|&&byte| byte == b'"').count() == 4;
            has_only_type.then(|| &rest[end + 2..])
        });
        self.hasher.hash_one(after_type.or(object.strip_prefix(b"{")).unwrap_or(object))
    }
}

/// Each feed has objects of its own.
impl<K> Clone for Digests<K> {
    fn clone(&self) -> Self {
        Self::default()
    }
}
