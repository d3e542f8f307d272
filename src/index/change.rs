//! [`Change`] and [`Changes`]: the objects that a write to an index added, updated or removed.

use std::{fmt, ops::Deref, slice, sync::Arc};

use educe::Educe;
use kube_core::Resource;
use smallvec::SmallVec;

use crate::object::{MetaExt, ObjectName};

/// What happened to one object. The same name with a new UID is another object, so it shows as a
/// removal and then an addition.
#[derive(Educe)]
#[educe(Clone)]
pub enum Change<K> {
    /// The object is new to the index.
    Added(Arc<K>),
    /// A new version took the place of an older one with the same UID.
    Updated {
        /// The version that was stored.
        old: Arc<K>,
        /// The version that is stored now.
        new: Arc<K>,
    },
    /// The object left the index. This is the last version that was stored.
    Removed(Arc<K>),
}

impl<K> Change<K> {
    /// The object before the change, unless it was added.
    pub fn before(&self) -> Option<&Arc<K>> {
        match self {
            Self::Added(_) => None,
            Self::Updated { old, .. } | Self::Removed(old) => Some(old),
        }
    }

    /// The object after the change, unless it was removed.
    pub fn after(&self) -> Option<&Arc<K>> {
        match self {
            Self::Added(new) | Self::Updated { new, .. } => Some(new),
            Self::Removed(_) => None,
        }
    }
}

impl<K: Resource> Change<K> {
    /// Calls `each` with the changes that take one name from the object `old` to the object `new`.
    pub(super) fn each_between(
        old: Option<Arc<K>>,
        new: Option<Arc<K>>,
        mut each: impl FnMut(Self),
    ) {
        match (old, new) {
            (Some(old), Some(new)) if old.meta().uid() == new.meta().uid() => {
                each(Self::Updated { old, new });
            }
            (old, new) => {
                if let Some(old) = old {
                    each(Self::Removed(old));
                }
                if let Some(new) = new {
                    each(Self::Added(new));
                }
            }
        }
    }
}

impl<K: Resource> fmt::Debug for Change<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, object) = match self {
            Self::Added(new) => ("Added", new),
            Self::Updated { new, .. } => ("Updated", new),
            Self::Removed(old) => ("Removed", old),
        };
        write!(f, "{what}({})", ObjectName::of(&**object))
    }
}

/// The changes that one write made, in order. Dereferences to a slice.
///
/// Displaced objects are freed when this is dropped, which is after the lock has been released.
#[derive(Educe)]
#[educe(Clone, Default)]
pub struct Changes<K>(SmallVec<[Change<K>; 2]>);

impl<K: Resource> Changes<K> {
    pub(crate) fn between(old: Option<Arc<K>>, new: Option<Arc<K>>) -> Self {
        let mut changes = Self::default();
        changes.record(old, new);
        changes
    }

    pub(crate) fn record(&mut self, old: Option<Arc<K>>, new: Option<Arc<K>>) {
        Change::each_between(old, new, |change| self.0.push(change));
    }
}

impl<K> Deref for Changes<K> {
    type Target = [Change<K>];

    fn deref(&self) -> &[Change<K>] {
        &self.0
    }
}

impl<K: Resource> fmt::Debug for Changes<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The output is cut short, because the first list adds every object in the cluster.
        const SHOWN: usize = 10;
        let mut list = f.debug_list();
        list.entries(self.iter().take(SHOWN));
        if self.len() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}

impl<'a, K> IntoIterator for &'a Changes<K> {
    type Item = &'a Change<K>;
    type IntoIter = slice::Iter<'a, Change<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K> IntoIterator for Changes<K> {
    type Item = Change<K>;
    type IntoIter = smallvec::IntoIter<[Change<K>; 2]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
