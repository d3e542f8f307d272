//! The objects that an index remembers after their deletion.
//!
//! A writer puts an object here before it takes it out of the table, and a reader looks in the table
//! before it looks here. So there is no moment at which a reader finds it in neither.

use std::{fmt, ops::Deref, sync::Arc, time::Instant};

use ahash::AHashSet;
use kube_core::Resource;
use parking_lot::RwLock;

use crate::{
    data::{
        deleted::Deleted,
        fingerprint::{Fingerprint, Fingerprints},
        meta::{MetaExt, ObjectName},
    },
    sync::retention::Retention,
};

/// An object that a lookup with deleted objects found. Dereferences to it.
pub enum Seen<K> {
    /// It is in the index.
    Live(Arc<K>),
    /// It has left the index, and this is the last version that was stored.
    Deleted(Arc<K>),
}

pub(super) struct RecentlyDeleted<K> {
    retention: Retention,
    objects: RwLock<Deleted<Arc<K>>>,
}

impl<K> RecentlyDeleted<K> {
    pub fn new(retention: Retention) -> Self {
        Self { retention, objects: RwLock::default() }
    }

    pub fn remember(&self, object: Arc<K>, keys: Fingerprints) {
        self.objects.write().push(object, keys, Instant::now());
    }

    pub fn len(&self) -> usize {
        self.objects.read().len()
    }

    pub fn forget_expired(&self) {
        let is_due = |objects: &Deleted<_>| {
            objects.oldest().is_some_and(|oldest| self.retention.is_exceeded(objects.len(), oldest))
        };
        while is_due(&self.objects.read()) {
            let mut objects = self.objects.write();
            let forgotten = is_due(&objects).then(|| objects.pop_oldest());
            drop(objects);
            drop(forgotten);
        }
    }
}

/// `live`, then what `deleted` has under `key` that passes `check`, newest first and each UID once.
pub(super) fn with_deleted<K: Resource>(
    live: impl IntoIterator<Item = Arc<K>>,
    deleted: Option<&RecentlyDeleted<K>>,
    key: Fingerprint,
    check: impl Fn(&K) -> bool,
) -> Vec<Seen<K>> {
    let mut found: Vec<_> = live.into_iter().map(Seen::Live).collect();
    let Some(RecentlyDeleted { retention, objects }) = deleted else { return found };
    let remembered: Vec<_> =
        objects.read().maybe_keyed(key).map(|(it, at)| (Arc::clone(it), at)).collect();
    let remembered =
        remembered.into_iter().filter(|(it, at)| !retention.has_expired(*at) && check(it));
    found.extend(remembered.map(|(object, _)| Seen::Deleted(object)));

    let mut identities = AHashSet::new();
    found.retain(|it| {
        identities.insert((ObjectName::of(&***it), it.meta().uid().map(str::to_owned)))
    });
    found
}

impl<K> Deref for Seen<K> {
    type Target = Arc<K>;

    fn deref(&self) -> &Arc<K> {
        let (Self::Live(object) | Self::Deleted(object)) = self;
        object
    }
}

impl<K> Clone for Seen<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Live(object) => Self::Live(Arc::clone(object)),
            Self::Deleted(object) => Self::Deleted(Arc::clone(object)),
        }
    }
}

impl<K: Resource> fmt::Debug for Seen<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if matches!(self, Self::Live(_)) { "Live" } else { "Deleted" };
        write!(f, "{state}({})", ObjectName::of(&***self))
    }
}
