//! What one feed's updates do to a cache.

use std::{fmt::Debug, mem, sync::Arc};

use educe::Educe;
use kube_core::Resource;

use super::{
    cache::{Cache, CacheEvent, same_object, stored},
    names::Names,
    sink::{Sink, is_equal},
    stubs::Stub,
};
use crate::{
    health::feeds::Feed,
    index::{Change, Changes, Index, WriteError, Writer, table::Table},
    object::{ObjectName, Scope},
    runtime::protocol::decode::{Decoded, Undecodable},
};

/// When an object stops decoding, the index keeps the last version that did.
pub(super) struct CacheWriter<K> {
    cache: Cache<K>,
    objects: Writer<K>,
    stubs: Writer<Stub>,
    has_listed: bool,
}

#[derive(Educe)]
#[educe(Default)]
pub(super) struct Staged<K> {
    objects: Table<Arc<K>>,
    stubs: Table<Arc<Stub>>,
    names: Names,
}

impl<K: Resource> CacheWriter<K> {
    pub fn new(cache: &Cache<K>, scope: Scope<'_>) -> Self {
        const DISTINCT: &str = "a watch's namespaces are distinct";
        let objects = cache.index.writer(scope).expect(DISTINCT);
        let stubs = cache.stubs.writer(scope).expect(DISTINCT);
        Self { cache: cache.clone(), objects, stubs, has_listed: false }
    }

    fn stub_of(&self, object: &Decoded<K>) -> Option<Stub> {
        let Decoded::Skipped(skipped) = object else { return None };
        (self.cache.partial.as_ref()?.needs.stub)(&skipped.0)
    }

    fn events(&self, objects: Changes<K>, stubs: Changes<Stub>) -> Vec<CacheEvent<K>> {
        let is_whole_now = |change: &Change<Stub>| match change {
            Change::Removed(stub) => same_object(&self.cache.index, &stub.metadata).is_some(),
            _ => false,
        };
        let stubs = stubs.into_iter().filter(|change| !is_whole_now(change));
        objects.into_iter().map(CacheEvent::Object).chain(stubs.map(CacheEvent::Stub)).collect()
    }
}

impl<K: Resource + Debug> Sink<Decoded<K>> for CacheWriter<K> {
    type Change = CacheEvent<K>;
    type Staged = Staged<K>;

    fn feed(&self) -> &Feed {
        &self.objects.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        let stub = self.stub_of(&object);
        let mut names = self.cache.partial.as_ref().map(|partial| partial.names.write());
        let objects = match &object {
            Decoded::Object(object) => self.objects.apply(Arc::clone(object))?,
            Decoded::Undecodable(bad)
                if same_object(&self.cache.index, &bad.metadata).is_some() =>
            {
                Changes::default()
            }
            _ => delete(&mut self.objects, stored(&self.cache.index, object.meta()))?,
        };
        let mut stubs = Changes::default();
        if let Some(names) = &mut names {
            names.insert(object.meta());
            stubs = match stub {
                Some(stub) => self.stubs.apply(stub)?,
                None => delete(&mut self.stubs, stored(&self.cache.stubs, object.meta()))?,
            };
        }
        drop(names);
        Ok(self.events(objects, stubs))
    }

    fn delete(&mut self, object: &Decoded<K>) -> Result<Vec<CacheEvent<K>>, WriteError> {
        let meta = object.meta();
        let mut names = self.cache.partial.as_ref().map(|partial| partial.names.write());
        let objects = delete(&mut self.objects, same_object(&self.cache.index, meta))?;
        let stubs = delete(&mut self.stubs, same_object(&self.cache.stubs, meta))?;
        if let Some(names) = &mut names {
            names.remove(meta);
        }
        drop(names);

        let was_whole = !objects.is_empty();
        let mut events = self.events(objects, stubs);
        if !was_whole {
            events.push(CacheEvent::Vacated(Some(ObjectName::of_metadata(meta))));
        }
        Ok(events)
    }

    fn stage(&self, staged: &mut Staged<K>, object: Decoded<K>) -> Result<(), WriteError> {
        if self.cache.partial.is_some() {
            staged.names.insert(object.meta());
        }
        if let Some(stub) = self.stub_of(&object) {
            return self.stubs.stage(&mut staged.stubs, Arc::new(stub), Stub::stands_for);
        }
        let last_good = match object {
            Decoded::Object(object) => Some(object),
            Decoded::Undecodable(bad) => same_object(&self.cache.index, &bad.metadata),
            Decoded::Skipped(_) => None,
        };
        last_good.map_or(Ok(()), |object| self.objects.stage(&mut staged.objects, object, is_equal))
    }

    fn commit(&mut self, staged: Staged<K>) -> Vec<CacheEvent<K>> {
        let was_absent = self.feed().status().is_absent();
        let mut names = self.cache.partial.as_ref().map(|partial| partial.names.write());
        let stubs = self.stubs.commit(staged.stubs);
        if let Some(names) = &mut names {
            names.replace(self.objects.feed.scope(), staged.names);
        }
        // Last, since this makes the feed ready.
        let objects = self.objects.commit(staged.objects);
        drop(names);

        let mut events = self.events(objects, stubs);
        if !mem::replace(&mut self.has_listed, true)
            || was_absent != self.feed().status().is_absent()
        {
            events.push(CacheEvent::Ready(self.feed().scope().namespace().map(str::to_owned)));
        } else if self.cache.partial.is_some() {
            events.push(CacheEvent::Vacated(None));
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

fn delete<T: Resource>(
    writer: &mut Writer<T>,
    stored: Option<Arc<T>>,
) -> Result<Changes<T>, WriteError> {
    stored.map_or_else(|| Ok(Changes::default()), |stored| writer.delete(&stored))
}
