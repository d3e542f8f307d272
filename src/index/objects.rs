//! [`Objects`] and [`Candidates`]: the snapshots that index lookups return.

use std::{
    fmt,
    iter::{self, FusedIterator},
    slice,
    sync::Arc,
    vec,
};

use educe::Educe;
use kube_core::Resource;
use smallvec::SmallVec;

use super::table::Labels;
use crate::{
    claim::{Plan, Rules},
    collections::Sequence,
};

/// A set of objects as they were at one moment, in no particular order.
///
/// A snapshot holds no lock, and later writes do not show in it. You can keep it across an `await`;
/// the only cost is the memory of the object versions that it keeps alive.
#[derive(Educe)]
#[educe(Clone, Default)]
pub struct Objects<K> {
    /// Copy-on-write snapshots of whole buckets (one controller's objects, or a namespace's
    /// orphans).
    buckets: SmallVec<[Sequence<Arc<K>>; 1]>,
    /// The objects that were selected individually.
    picked: Vec<Arc<K>>,
}

impl<K> Objects<K> {
    /// The number of objects.
    pub fn len(&self) -> usize {
        self.buckets.iter().map(Sequence::len).sum::<usize>() + self.picked.len()
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Visits each object once.
    pub fn iter(&self) -> Iter<'_, K> {
        Iter { chunk: [].iter(), buckets: &self.buckets, next: 0, picked: self.picked.iter() }
    }

    pub(crate) fn push_bucket(&mut self, bucket: &Sequence<Arc<K>>) {
        self.buckets.push(bucket.clone());
    }

    pub(crate) fn push(&mut self, object: &Arc<K>) {
        self.picked.push(Arc::clone(object));
    }

    pub(crate) fn filtered(mut self, keep: impl Fn(&K) -> bool) -> Self {
        let mut picked = std::mem::take(&mut self.picked);
        picked.retain(|object| keep(object));
        picked.extend(self.iter().filter(|object| keep(object)).cloned());
        Self { buckets: SmallVec::new(), picked }
    }
}

impl<K> fmt::Debug for Objects<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Objects").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<'a, K> IntoIterator for &'a Objects<K> {
    type Item = &'a Arc<K>;
    type IntoIter = Iter<'a, K>;

    fn into_iter(self) -> Iter<'a, K> {
        self.iter()
    }
}

impl<K> IntoIterator for Objects<K> {
    type Item = Arc<K>;
    type IntoIter = vec::IntoIter<Arc<K>>;

    /// Takes a reference count on each object; [`Objects::iter`] does not.
    fn into_iter(self) -> Self::IntoIter {
        self.filtered(|_| true).picked.into_iter()
    }
}

/// The iterator of [`Objects::iter`].
#[derive(Educe)]
#[educe(Clone)]
pub struct Iter<'a, K> {
    chunk: slice::Iter<'a, Option<Arc<K>>>,
    buckets: &'a [Sequence<Arc<K>>],
    /// The offset of the next chunk in the first of `buckets`.
    next: usize,
    picked: slice::Iter<'a, Arc<K>>,
}

impl<'a, K> Iter<'a, K> {
    fn next_chunk(&mut self) -> Option<slice::Iter<'a, Option<Arc<K>>>> {
        let (bucket, rest) = self.buckets.split_first()?;
        let chunk = bucket.chunk_from(self.next);
        self.next += chunk.len();
        if self.next == bucket.len() {
            (self.buckets, self.next) = (rest, 0);
        }
        Some(chunk.iter())
    }
}

impl<'a, K> Iterator for Iter<'a, K> {
    type Item = &'a Arc<K>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(object) = self.chunk.next() {
                return object.as_ref();
            }
            let Some(chunk) = self.next_chunk() else { return self.picked.next() };
            self.chunk = chunk;
        }
    }

    // A tight loop for each chunk lets the processor fetch several cold objects at once.
    fn fold<B, F: FnMut(B, Self::Item) -> B>(mut self, mut value: B, mut step: F) -> B {
        let mut chunk = Some(self.chunk.clone());
        while let Some(objects) = chunk {
            value = objects.flatten().fold(value, &mut step);
            chunk = self.next_chunk();
        }
        self.picked.fold(value, step)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let unread = self.buckets.iter().map(Sequence::len).sum::<usize>() - self.next;
        let len = self.chunk.len() + unread + self.picked.len();
        (len, Some(len))
    }
}

impl<K> ExactSizeIterator for Iter<'_, K> {}

impl<K> FusedIterator for Iter<'_, K> {}

impl<K> fmt::Debug for Iter<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iter").field("remaining", &self.len()).finish_non_exhaustive()
    }
}

/// An owner's objects and the orphans that it could adopt, both read from one state.
#[non_exhaustive]
#[derive(Educe)]
#[educe(Clone, Debug)]
pub struct Candidates<K> {
    /// Everything the owner controls. The selector does not narrow this set, because children that
    /// no longer match have to be released.
    pub owned: Objects<K>,
    /// The orphans in the owner's scope that match the selector.
    pub orphans: Objects<K>,
    /// Whether all `owned` objects have the same labels, so that one selector match covers them.
    #[educe(Debug(ignore))]
    pub(super) labels: Labels,
}

impl<K> Candidates<K> {
    /// Visits the owned objects, then the orphans.
    pub fn iter(&self) -> iter::Chain<Iter<'_, K>, Iter<'_, K>> {
        self.owned.iter().chain(&self.orphans)
    }

    pub(crate) fn plan(&self, rules: &Rules<K>) -> Plan<K>
    where
        K: Resource,
    {
        match self.labels {
            Labels::Uniform => {
                rules.plan_with_uniform_labels(self.owned.iter(), self.orphans.iter())
            }
            Labels::Mixed => rules.plan(self.iter()),
        }
    }
}

impl<'a, K> IntoIterator for &'a Candidates<K> {
    type Item = &'a Arc<K>;
    type IntoIter = iter::Chain<Iter<'a, K>, Iter<'a, K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K> IntoIterator for Candidates<K> {
    type Item = Arc<K>;
    type IntoIter = iter::Chain<vec::IntoIter<Arc<K>>, vec::IntoIter<Arc<K>>>;

    fn into_iter(self) -> Self::IntoIter {
        self.owned.into_iter().chain(self.orphans)
    }
}
