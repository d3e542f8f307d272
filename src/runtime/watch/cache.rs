//! An index, and beside it what is known of the objects that are not in it.

use std::sync::Arc;

use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use parking_lot::RwLock;

use super::{
    follower::Relister,
    names::Names,
    stubs::{Needs, Stub},
};
use crate::{
    index::{Change, Index},
    object::{MetaExt, ObjectName},
    runtime::protocol::decode::Undecodable,
};

/// Whoever reads `undecodable` first and `index` second misses no object.
#[derive(Educe)]
#[educe(Clone)]
pub(crate) struct Cache<K> {
    pub kind: String,
    pub index: Index<K>,
    pub undecodable: Index<Undecodable>,
    /// Read them and the index [in one state](Self::in_one_state). A stub stays when it is
    /// [filled](Self::fill).
    pub stubs: Index<Stub>,
    /// `None` if it keeps all objects whole.
    pub(super) partial: Option<Arc<Partial>>,
    /// One for each feed.
    pub relisters: Vec<Relister>,
}

pub(super) struct Partial {
    pub needs: Needs,
    /// Of all objects. Its lock is held for each write to the index or the stubs. That runs no caller's
    /// code, since a watch with custom indexes keeps all.
    pub names: RwLock<Names>,
}

#[derive(Educe)]
#[educe(Clone)]
pub(crate) enum CacheEvent<K> {
    Object(Change<K>),
    /// One that gives way to its whole object is not announced.
    Stub(Change<Stub>),
    /// An object has stopped decoding, has changed and still does not, or is mended or gone. At
    /// first, `before` is from the last version that did decode.
    Undecodable {
        before: Option<Box<ObjectMeta>>,
        after: Option<Box<ObjectMeta>>,
    },
    /// An object that was not kept whole is gone. After a list, which may lack any, this has no name.
    Vacated(Option<ObjectName>),
    /// A feed's first list is complete, or its kind has come or gone. This holds its namespace.
    Ready(Option<String>),
}

impl<K: Resource> Cache<K> {
    pub fn new(kind: &str, index: Index<K>, needs: Option<Needs>) -> Self {
        Self {
            kind: kind.to_owned(),
            index,
            undecodable: Index::new(),
            stubs: Index::new(),
            partial: needs.map(|needs| Arc::new(Partial { needs, names: RwLock::default() })),
            relisters: Vec::new(),
        }
    }

    /// No object moves between the index and the stubs during `read`. That must run no caller's code, and
    /// no other method of the cache.
    pub fn in_one_state<T>(&self, read: impl FnOnce() -> T) -> T {
        let _still = self.partial.as_ref().map(|partial| partial.names.read());
        read()
    }

    /// Whether it has the object, whole or as a stub.
    pub fn has(&self, uid: &str) -> bool {
        self.in_one_state(|| self.index.by_uid(uid).is_some() || self.stubs.by_uid(uid).is_some())
    }

    /// Whether the watch has an object of this name, however little is kept of it.
    pub fn is_taken(&self, name: &ObjectName) -> bool {
        match &self.partial {
            Some(partial) => partial.names.read().contains(name),
            None => self.index.get(name.namespace(), name.name()).is_some(),
        }
    }

    /// Whether it would keep more of `object` than the name.
    pub fn would_keep(&self, object: &ObjectMeta) -> bool {
        let Some(Partial { needs, .. }) = self.partial.as_deref() else { return true };
        (needs.stub)(object).is_some()
            || needs.whole.as_ref().is_some_and(|is_wanted| is_wanted(object))
    }

    /// Puts into the index an `object` that has been read from the server, if it is the version that
    /// `stub` still stands for. Its next event or list takes it out again.
    pub fn fill(&self, stub: &Arc<Stub>, object: &Arc<K>) {
        let _turn = self.partial.as_ref().map(|partial| partial.names.write());
        let is_current =
            stored(&self.stubs, &stub.metadata).is_some_and(|it| Arc::ptr_eq(&it, stub));
        if is_current
            && stub.is_version_of(object.meta())
            && stored(&self.index, object.meta()).is_none()
        {
            self.index.put(object);
        }
    }

    /// Undoes [`fill`](Self::fill).
    pub fn unfill(&self, name: &ObjectName) {
        let Some(partial) = &self.partial else { return };
        let turn = partial.names.write();
        let stub = self.stubs.get(name.namespace(), name.name());
        let filled = stub.and_then(|stub| same_object(&self.index, &stub.metadata));
        if let Some(filled) = &filled {
            self.index.remove(filled);
        }
        drop(turn);
    }
}

pub(super) fn stored<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    index.get(meta.namespace(), meta.name()?)
}

pub(crate) fn same_object<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    stored(index, meta).filter(|stored| stored.meta().uid() == meta.uid())
}
