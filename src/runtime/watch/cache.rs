//! An index, and beside it the objects that could not go in.

use std::{mem, sync::Arc};

use kube_core::{ObjectMeta, Resource};

use super::{follower::Relister, sink::Sink};
use crate::{
    health::feeds::Feed,
    index::{Change, Index, WriteError, Writer, table::Table},
    object::{MetaExt, ObjectName, Scope},
    runtime::protocol::decode::{Decoded, Undecodable},
};

/// An object is noted as undecodable before the index could lack it, and until the index has it.
/// So whoever reads `undecodable` first and `index` second misses no object.
pub(crate) struct Cache<K> {
    pub kind: String,
    pub index: Index<K>,
    pub undecodable: Index<Undecodable>,
    /// One for each feed.
    pub relisters: Vec<Relister>,
}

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
        const DISJOINT: &str = "a watch's namespaces are distinct, and its index is new";
        CacheWriter {
            cache: self.clone(),
            objects: self.index.writer(scope).expect(DISJOINT),
            undecodable: self.undecodable.writer(scope).expect(DISJOINT),
            undecodable_count: 0,
            has_listed: false,
        }
    }
}

impl<K> Clone for Cache<K> {
    fn clone(&self) -> Self {
        Self {
            kind: self.kind.clone(),
            index: self.index.clone(),
            undecodable: self.undecodable.clone(),
            relisters: self.relisters.clone(),
        }
    }
}

/// When an object stops decoding, the index keeps the last version that did.
pub(crate) struct CacheWriter<K> {
    cache: Cache<K>,
    objects: Writer<K>,
    undecodable: Writer<Undecodable>,
    undecodable_count: usize,
    has_listed: bool,
}

pub(crate) struct Staged<K> {
    objects: Table<Arc<K>>,
    undecodable: Vec<Arc<Undecodable>>,
}

impl<K: Resource> Sink<Decoded<K>> for CacheWriter<K> {
    type Change = CacheEvent<K>;
    type Staged = Staged<K>;

    fn feed(&self) -> &Feed {
        &self.objects.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        match object {
            Decoded::Object(object) => {
                let mended = stored(&self.cache.undecodable, object.meta());
                let changes = self.objects.apply(object)?;
                let mended = mended.map(|old| self.undecodable.delete(&old)).transpose()?;
                Ok(self.events(changes, mended.unwrap_or_default()))
            }
            Decoded::Undecodable(bad) => {
                let predecessor = stored(&self.cache.index, &bad.metadata)
                    .filter(|old| old.meta().uid() != bad.metadata.uid());
                let noted = self.undecodable.apply(bad)?;
                let removed = predecessor.map(|old| self.objects.delete(&old)).transpose()?;
                Ok(self.events(removed.unwrap_or_default(), noted))
            }
        }
    }

    fn delete(&mut self, object: &Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        let changes = remove(&self.cache.index, &mut self.objects, object.meta())?;
        let noted = remove(&self.cache.undecodable, &mut self.undecodable, object.meta())?;
        Ok(self.events(changes, noted))
    }

    fn stage(&self, staged: &mut Staged<K>, object: Decoded<K>) -> Result<(), WriteError> {
        let object = match object {
            Decoded::Object(object) => Some(object),
            Decoded::Undecodable(bad) => {
                WriteError::check(&*bad, self.feed().scope())?;
                let last_good = same_object(&self.cache.index, &bad.metadata);
                staged.undecodable.push(bad);
                last_good
            }
        };
        object.map_or(Ok(()), |object| self.objects.stage(&mut staged.objects, object))
    }

    fn commit(&mut self, staged: Staged<K>) -> Vec<CacheEvent<K>> {
        const CHECKED: &str = "staging checked the name and scope";
        let mut noted = Vec::new();
        for bad in &staged.undecodable {
            noted.extend(self.undecodable.apply(Arc::clone(bad)).expect(CHECKED));
        }
        let changes = self.objects.commit(staged.objects);
        let mut remaining = self.undecodable.relist();
        for bad in staged.undecodable {
            remaining.apply(bad).expect(CHECKED);
        }
        noted.extend(remaining.commit());

        let mut events = self.events(changes, noted);
        if !mem::replace(&mut self.has_listed, true) {
            events.push(CacheEvent::Ready(self.feed().scope().namespace().map(str::to_owned)));
        }
        events
    }
}

impl<K: Resource> CacheWriter<K> {
    fn events(
        &mut self,
        objects: impl IntoIterator<Item = Change<K>>,
        undecodable: impl IntoIterator<Item = Change<Undecodable>>,
    ) -> Vec<CacheEvent<K>> {
        let mut events: Vec<_> = objects.into_iter().map(CacheEvent::Object).collect();
        for change in undecodable {
            let before = change.before();
            let after = change.after();
            // Once for each fault, not for each status update of an object that has it.
            if let (None, Some(bad)) = (before, after) {
                let kind = &self.cache.kind;
                let object = ObjectName::of(&**bad);
                tracing::warn!("cannot decode {kind} {object}: {}", bad.reason);
            }
            self.undecodable_count += usize::from(after.is_some());
            self.undecodable_count -= usize::from(before.is_some());
            self.feed().status().set_undecodable(self.undecodable_count);
            let last_good = after.and_then(|bad| same_object(&self.cache.index, &bad.metadata));
            let before = before.map(|bad| &bad.metadata).or(last_good.as_deref().map(K::meta));
            events.push(CacheEvent::Undecodable {
                before: before.cloned().map(Box::new),
                after: after.map(|bad| Box::new(bad.metadata.clone())),
            });
        }
        events
    }
}

impl<K> Default for Staged<K> {
    fn default() -> Self {
        Self { objects: Table::default(), undecodable: Vec::new() }
    }
}

fn stored<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    index.get(meta.namespace(), meta.name()?)
}

pub(crate) fn same_object<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    stored(index, meta).filter(|stored| stored.meta().uid() == meta.uid())
}

fn remove<K: Resource>(
    index: &Index<K>,
    writer: &mut Writer<K>,
    meta: &ObjectMeta,
) -> Result<Vec<Change<K>>, WriteError> {
    same_object(index, meta).map_or(Ok(Vec::new()), |stored| Sink::delete(writer, &stored))
}
