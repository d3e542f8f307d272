//! An index, and beside it the objects that could not go in.

use std::{fmt::Debug, mem, sync::Arc};

use educe::Educe;
use kube_core::{ObjectMeta, Resource};

use super::{
    follower::Relister,
    sink::{Sink, is_equal},
};
use crate::{
    health::feeds::Feed,
    index::{Change, Changes, Index, WriteError, Writer, table::Table},
    object::{MetaExt, Scope},
    runtime::protocol::decode::{Decoded, Undecodable},
};

/// Whoever reads `undecodable` first and `index` second misses no object.
#[derive(Educe)]
#[educe(Clone)]
pub(crate) struct Cache<K> {
    pub kind: String,
    pub index: Index<K>,
    pub undecodable: Index<Undecodable>,
    /// One for each feed.
    pub relisters: Vec<Relister>,
}

#[derive(Educe)]
#[educe(Clone)]
pub(crate) enum CacheEvent<K> {
    Object(Change<K>),
    /// An object has stopped decoding, has changed and still does not, or is mended or gone. At
    /// first, `before` is from the last version that did decode.
    Undecodable {
        before: Option<Box<ObjectMeta>>,
        after: Option<Box<ObjectMeta>>,
    },
    /// A feed's first list is complete. This holds its namespace.
    Ready(Option<String>),
}

impl<K: Resource> Cache<K> {
    pub fn new(kind: &str, index: Index<K>) -> Self {
        Self { kind: kind.to_owned(), index, undecodable: Index::new(), relisters: Vec::new() }
    }

    pub fn writer(&self, scope: Scope<'_>) -> CacheWriter<K> {
        let objects = self.index.writer(scope).expect("a watch's namespaces are distinct");
        CacheWriter { cache: self.clone(), objects, has_listed: false }
    }
}

/// When an object stops decoding, the index keeps the last version that did.
pub(crate) struct CacheWriter<K> {
    cache: Cache<K>,
    objects: Writer<K>,
    has_listed: bool,
}

impl<K: Resource + Debug> Sink<Decoded<K>> for CacheWriter<K> {
    type Change = CacheEvent<K>;
    type Staged = Table<Arc<K>>;

    fn feed(&self) -> &Feed {
        &self.objects.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        match object {
            Decoded::Object(object) => Ok(events(self.objects.apply(object)?)),
            Decoded::Undecodable(bad) => match stored(&self.cache.index, &bad.metadata) {
                Some(old) if old.meta().uid() != bad.metadata.uid() => {
                    Ok(events(self.objects.delete(&old)?))
                }
                _ => Ok(Vec::new()),
            },
        }
    }

    fn delete(&mut self, object: &Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        match same_object(&self.cache.index, object.meta()) {
            Some(stored) => Ok(events(self.objects.delete(&stored)?)),
            None => Ok(Vec::new()),
        }
    }

    fn stage(&self, staged: &mut Self::Staged, object: Decoded<K>) -> Result<(), WriteError> {
        let last_good = match object {
            Decoded::Object(object) => Some(object),
            Decoded::Undecodable(bad) => same_object(&self.cache.index, &bad.metadata),
        };
        last_good.map_or(Ok(()), |object| self.objects.stage(staged, object, is_equal))
    }

    fn commit(&mut self, staged: Self::Staged) -> Vec<CacheEvent<K>> {
        let mut events = events(self.objects.commit(staged));
        if !mem::replace(&mut self.has_listed, true) {
            events.push(CacheEvent::Ready(self.feed().scope().namespace().map(str::to_owned)));
        }
        events
    }

    fn undecodable(&self) -> Index<Undecodable> {
        self.cache.undecodable.clone()
    }

    fn undecodable_changed(&self, change: &Change<Undecodable>) -> Option<CacheEvent<K>> {
        let after = change.after().map(|bad| &bad.metadata);
        let last_good = after.and_then(|bad| same_object(&self.cache.index, bad));
        let before = change.before().map(|bad| &bad.metadata).or(last_good.as_deref().map(K::meta));
        Some(CacheEvent::Undecodable {
            before: before.cloned().map(Box::new),
            after: after.cloned().map(Box::new),
        })
    }
}

fn events<K>(changes: Changes<K>) -> Vec<CacheEvent<K>> {
    changes.into_iter().map(CacheEvent::Object).collect()
}

fn stored<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    index.get(meta.namespace(), meta.name()?)
}

pub(crate) fn same_object<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    stored(index, meta).filter(|stored| stored.meta().uid() == meta.uid())
}
