//! The cache of one watched kind, and the writer through which only its watch changes it.

use std::sync::Arc;

use educe::Educe;
use futures::lock::Mutex;
use kube_core::{DynamicObject, ObjectMeta, Resource};
use parking_lot::RwLock;

use super::{reflector::Sink, task::Relister};
use crate::{
    health::feeds::Feed,
    index::{Change, Changes, CustomIndex, Index, WriteError, Writer, table::Table},
    object::{MetaExt, ObjectName, Scope, meta::inherit_resource},
    runtime::protocol::{Decoded, Filter, Undecodable},
};

/// Holds each object whole in `index`, as metadata in `stubs`, or not at all. An object that no
/// longer decodes has a stub, while `index` keeps its last good version.
#[derive(Educe)]
#[educe(Clone)]
pub(crate) struct Cache<K> {
    pub kind: String,
    pub index: Index<K>,
    pub stubs: Index<Stub<K>>,
    undecodable: CustomIndex<Stub<K>, ()>,
    /// Which objects are kept. `None` keeps all of them whole.
    pub keep_rules: Option<KeepRules>,
    /// Write-locked while a list is committed and, if `keep_rules` is set, for each event.
    pub(super) moving: Arc<RwLock<()>>,
    /// The handles that request a relist, one for each watched namespace.
    pub relisters: Vec<Relister>,
}

/// Which objects of a kind a cache keeps whole, and which as stubs.
#[derive(Clone)]
pub(crate) struct KeepRules {
    /// Picks the objects to keep whole. It runs when an object arrives, so an owner that comes
    /// later finds a stub. With `None`, only metadata is requested.
    pub whole: Option<Filter>,
    /// Returns the metadata to keep of any other object, or `None` to keep nothing.
    pub stub: fn(&ObjectMeta) -> Option<ObjectMeta>,
}

/// The metadata of one version of an object that is not kept whole.
pub(crate) struct Stub<K> {
    pub metadata: ObjectMeta,
    /// Set if the watch tried to decode the object and failed.
    pub undecodable: Option<Arc<Undecodable>>,
    /// This version of the whole object, once it has been read from the server. Concurrent readers
    /// wait on the lock, and so share one request.
    pub read: Mutex<Option<Decoded<K>>>,
}

inherit_resource!(Stub<K>, DynamicObject, metadata);

/// What a cache has for one object.
pub(crate) enum Entry<K> {
    Whole(Arc<K>),
    Metadata(Arc<Stub<K>>),
    Undecodable(Arc<Undecodable>),
}

/// A change to a cache, announced after it has become readable.
pub(crate) enum CacheEvent<K> {
    Object(Change<K>),
    Stub(Change<Stub<K>>),
    /// An object that was not kept whole is gone. `None` follows a list, when any name may be free.
    Vacated(Option<ObjectName>),
    /// This namespace's first list is complete, or its optional kind has come or gone.
    Ready(Option<String>),
}

impl<K: Resource + Send + Sync + 'static> Cache<K> {
    pub fn new(kind: &str, index: Index<K>, keep_rules: Option<KeepRules>) -> Self {
        let mut stubs = Index::builder();
        let undecodable = stubs.add_index(|stub: &Stub<K>, emit| {
            if stub.undecodable.is_some() {
                emit(&());
            }
        });
        Self {
            kind: kind.to_owned(),
            index,
            stubs: stubs.build(),
            undecodable,
            keep_rules,
            moving: Arc::default(),
            relisters: Vec::new(),
        }
    }
}

impl<K: Resource> Cache<K> {
    /// Runs `read` under the `moving` lock. Not every write takes that lock, so to miss no object
    /// `read` must look at the stubs first. It must not run a user's code, or call this again.
    pub fn in_one_state<T>(&self, read: impl FnOnce() -> T) -> T {
        let _guard = self.moving.read();
        read()
    }

    pub fn get(&self, object: &ObjectName) -> Option<Entry<K>> {
        let (namespace, name) = (object.namespace(), object.name());
        self.in_one_state(|| {
            Entry::of(self.stubs.get(namespace, name), self.index.get(namespace, name))
        })
    }

    pub fn by_uid(&self, uid: &str) -> Option<Entry<K>> {
        self.in_one_state(|| Entry::of(self.stubs.by_uid(uid), self.index.by_uid(uid)))
    }

    pub fn undecodable(&self, scope: Scope<'_>) -> Vec<Arc<Undecodable>> {
        let stubs = self.undecodable.get(&());
        let in_scope = stubs.iter().filter(|stub| scope.covers(stub.metadata.namespace()));
        in_scope.filter_map(|stub| stub.undecodable.clone()).collect()
    }

    /// Returns the index if it holds every object of the kind.
    pub fn complete_index(&self) -> Option<&Index<K>> {
        self.keep_rules.is_none().then_some(&self.index)
    }

    pub fn would_keep(&self, object: &ObjectMeta) -> bool {
        let Some(KeepRules { whole, stub }) = &self.keep_rules else { return true };
        stub(object).is_some() || whole.as_ref().is_some_and(|is_wanted| is_wanted(object))
    }

    /// Returns the event to announce for a change to the stubs, if any.
    pub(super) fn stub_event(&self, change: Change<Stub<K>>) -> Option<CacheEvent<K>> {
        let stub = change.after().or(change.before())?;
        let whole = same_object(&self.index, &stub.metadata);
        Some(CacheEvent::Stub(match (change, whole) {
            // The whole object has replaced the stub, and has an event of its own.
            (Change::Removed(stub), Some(_)) if stub.undecodable.is_none() => return None,
            // The owner of the last good version has to learn that the object no longer decodes.
            (Change::Added(new), Some(last_good)) => {
                Change::Updated { old: Arc::new(Stub::new(last_good.meta().clone(), None)), new }
            }
            (change, _) => change,
        }))
    }
}

impl<K: Resource> CacheEvent<K> {
    /// The metadata of the object or the stub that this event removes, if any.
    pub fn removed(&self) -> Option<&ObjectMeta> {
        match self {
            Self::Object(Change::Removed(gone)) => Some(gone.meta()),
            Self::Stub(Change::Removed(gone)) => Some(&gone.metadata),
            _ => None,
        }
    }
}

impl<K: Resource> Entry<K> {
    fn of(stub: Option<Arc<Stub<K>>>, whole: Option<Arc<K>>) -> Option<Self> {
        let Some(stub) = stub else { return whole.map(Self::Whole) };
        match &stub.undecodable {
            Some(bad) => Some(Self::Undecodable(Arc::clone(bad))),
            None => Some(Self::Metadata(stub)),
        }
    }

    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Whole(object) => object.meta(),
            Self::Metadata(stub) => &stub.metadata,
            Self::Undecodable(bad) => &bad.metadata,
        }
    }
}

impl<K> Stub<K> {
    pub(super) fn new(metadata: ObjectMeta, undecodable: Option<Arc<Undecodable>>) -> Self {
        Self { metadata, undecodable, read: Mutex::default() }
    }

    pub fn is_version_of(&self, object: &ObjectMeta) -> bool {
        (self.metadata.uid(), self.metadata.resource_version())
            == (object.uid(), object.resource_version())
    }

    /// Whether nothing is known of the object but its metadata.
    pub fn is_unread(&self) -> bool {
        self.undecodable.is_none() && self.read.try_lock().is_some_and(|read| read.is_none())
    }
}

/// Copies only the fields that identify one version of one object.
pub(crate) fn identity(object: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        namespace: object.namespace.clone(),
        name: object.name.clone(),
        uid: object.uid.clone(),
        resource_version: object.resource_version.clone(),
        ..ObjectMeta::default()
    }
}

/// Copies the [`identity`], and the fields that decide whether an owner selects the object.
pub(crate) fn selectable(object: &ObjectMeta) -> ObjectMeta {
    ObjectMeta {
        labels: object.labels.clone(),
        deletion_timestamp: object.deletion_timestamp.clone(),
        owner_references: object.controller().map(|owner| vec![owner.clone()]),
        generation: object.generation,
        ..identity(object)
    }
}

/// Returns the object in `index` that has the name in `meta`.
fn stored<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    index.get(meta.namespace(), meta.name()?)
}

/// Returns the object in `index` that has both the name and the UID in `meta`.
pub(crate) fn same_object<K: Resource>(index: &Index<K>, meta: &ObjectMeta) -> Option<Arc<K>> {
    stored(index, meta).filter(|stored| stored.meta().uid() == meta.uid())
}

/// Writes the updates of one namespace's watch to a cache.
pub(super) struct CacheWriter<K> {
    cache: Cache<K>,
    objects: Writer<K>,
    stubs: Writer<Stub<K>>,
}

impl<K: Resource> CacheWriter<K> {
    pub fn new(cache: &Cache<K>, scope: Scope<'_>) -> Self {
        const DISTINCT: &str = "a watch's namespaces are distinct";
        let objects = cache.index.writer(scope).expect(DISTINCT);
        let stubs = cache.stubs.writer(scope).expect(DISTINCT);
        Self { cache: cache.clone(), objects, stubs }
    }

    /// Returns what the index and the stubs should hold under the name of `object`.
    fn entries(&self, object: &Decoded<K>) -> (Option<Arc<K>>, Option<Stub<K>>) {
        match object {
            Decoded::Object(object) => (Some(Arc::clone(object)), None),
            Decoded::Undecodable(bad) => (
                same_object(&self.cache.index, &bad.metadata),
                Some(Stub::new(bad.metadata.clone(), Some(Arc::clone(bad)))),
            ),
            Decoded::Skipped(skipped) => {
                let kept = self
                    .cache
                    .keep_rules
                    .as_ref()
                    .and_then(|keep_rules| (keep_rules.stub)(&skipped.metadata));
                (None, kept.map(|metadata| Stub::new(metadata, None)))
            }
        }
    }

    fn events(&self, objects: Changes<K>, stubs: Changes<Stub<K>>) -> Vec<CacheEvent<K>> {
        let stubs = stubs.into_iter().filter_map(|change| self.cache.stub_event(change));
        objects.into_iter().map(CacheEvent::Object).chain(stubs).collect()
    }
}

impl<K: Resource> Sink<Decoded<K>> for CacheWriter<K> {
    type Change = CacheEvent<K>;
    type Staged = (Table<Arc<K>>, Table<Arc<Stub<K>>>);

    fn feed(&self) -> &Feed {
        &self.objects.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        let (whole, stub) = self.entries(&object);
        // A cache that keeps all objects may run a user's key functions, so it takes no lock. It
        // relies on the order: a stub is added before the index changes, and removed after.
        let moving = self.cache.keep_rules.is_some().then(|| self.cache.moving.write());
        let added = stub.map(|stub| self.stubs.apply(stub)).transpose()?;
        let objects = match whole {
            Some(_) if added.is_some() => Changes::default(),
            Some(whole) => self.objects.apply(whole)?,
            None => delete(&mut self.objects, stored(&self.cache.index, object.meta()))?,
        };
        let stubs = match added {
            Some(added) => added,
            None => delete(&mut self.stubs, stored(&self.cache.stubs, object.meta()))?,
        };
        drop(moving);
        Ok(self.events(objects, stubs))
    }

    fn delete(&mut self, object: &Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        let meta = object.meta();
        let objects = delete(&mut self.objects, same_object(&self.cache.index, meta))?;
        let stubs = delete(&mut self.stubs, same_object(&self.cache.stubs, meta))?;
        let was_whole = !objects.is_empty();
        let mut events = self.events(objects, stubs);
        if !was_whole {
            events.push(CacheEvent::Vacated(Some(ObjectName::of_metadata(meta))));
        }
        Ok(events)
    }

    fn stage(&mut self, staged: &mut Self::Staged, object: Decoded<K>) -> Result<(), WriteError> {
        let (staged_objects, staged_stubs) = staged;
        let (whole, stub) = self.entries(&object);
        if let Some(stub) = stub {
            // A CRD's new default can change an object without a new version, so a relist keeps
            // only the stubs that remember no read.
            let is_same = |old: &Arc<Stub<K>>| {
                old.metadata == stub.metadata && old.is_unread() && stub.is_unread()
            };
            let kept = stored(&self.cache.stubs, &stub.metadata).filter(is_same);
            self.stubs.stage(staged_stubs, kept.unwrap_or_else(|| Arc::new(stub)))?;
        }
        whole.map_or(Ok(()), |whole| self.objects.stage(staged_objects, whole))
    }

    fn commit(&mut self, (objects, stubs): Self::Staged) -> Vec<CacheEvent<K>> {
        let moving = self.cache.moving.write();
        let (objects, stubs) = (self.objects.commit(objects), self.stubs.commit(stubs));
        drop(moving);
        let mut events = self.events(objects, stubs);
        events.push(CacheEvent::Vacated(None));
        events
    }

    fn on_ready(&self) -> Option<CacheEvent<K>> {
        Some(CacheEvent::Ready(self.feed().scope().namespace().map(str::to_owned)))
    }
}

fn delete<T: Resource>(
    writer: &mut Writer<T>,
    stored: Option<Arc<T>>,
) -> Result<Changes<T>, WriteError> {
    stored.map_or_else(|| Ok(Changes::default()), |stored| writer.delete(&stored))
}
