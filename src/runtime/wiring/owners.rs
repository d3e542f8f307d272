//! [`Owners`], which writes to the objects that a controller reconciles, and the checks of whether
//! an owner is current enough to reconcile.

use std::{any::TypeId, fmt, hash::Hash, mem, sync::Arc};

use ahash::AHashMap;
use educe::Educe;
use kube_core::{NamespaceResourceScope, ObjectMeta, params::Patch};
use kube_runtime::{
    Predicate,
    reflector::{ObjectRef, Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;
use serde::Serialize;

use super::{builder::Wiring, kind::WatchedKind, triggers::Queue};
use crate::{
    health::FeedState,
    index::{Change, Index, Objects},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::decode::Watchable,
        requests::{
            endpoint::{Endpoint, Part},
            patches::replace_metadata,
            tracker::Effect,
            writes::{Awaited, Progress, Writes},
        },
        watch::cache::{CacheEvent, Entry},
    },
};

/// Writes an owner's status and finalizers, and wakes an owner. Get it from [`Wiring::owners`].
/// After such a write, no `sync` succeeds for an older version of that owner. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::apps::v1::ReplicaSet;
/// # use kube::api::Patch;
/// # use podindex::runtime::{Error, Owners};
/// async fn note(sets: &Owners<ReplicaSet>, set: &ReplicaSet, replicas: i32) -> Result<(), Error> {
///     if set.status.as_ref().is_none_or(|status| status.replicas != replicas) {
///         let status = serde_json::json!({"status": {"replicas": replicas}});
///         sets.patch_status(set, &Patch::Merge(status)).await?;
///     }
///     Ok(())
/// }
/// ```
///
/// No write reaches a newer object of the same name. Needs `patch` on the owners, or on their `status`.
#[derive(Educe)]
#[educe(Clone)]
pub struct Owners<O: Watchable<DynamicType: Eq + Hash>> {
    owner_store: Arc<OwnerStore<O>>,
    kind: Arc<WatchedKind<O>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// The handle that writes to the owners.
    pub fn owners(&self) -> Owners<O> {
        Owners { owner_store: Arc::clone(&self.owner_store), kind: Arc::clone(&self.owners) }
    }

    /// Lets a change to an owner wake it only if `predicate` differs, as kube's `predicates::generation` does
    /// when the spec changes. A second call replaces the first: join predicates with `combine`.
    ///
    /// An owner is still woken when it appears or starts terminating, and by a change that `sync` or
    /// [`Owners::ensure_finalizer`] has told the reconciler to wait for.
    pub fn predicate_filter(self, predicate: impl Predicate<O> + Send + Sync + 'static) -> Self {
        *self.owner_store.predicate.lock() = Some(Arc::new(predicate));
        self
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> Owners<O> {
    /// Patches `owner`, and returns it as the server stored it. An apply is forced.
    ///
    /// # Errors
    /// If the owner is not being watched or does not decode, or the request fails.
    pub async fn patch(&self, owner: &O, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        self.send(owner, Part::Whole, patch).await
    }

    /// As [`patch`](Self::patch), for the `status` subresource.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn patch_status(&self, owner: &O, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        self.send(owner, Part::Status, patch).await
    }

    /// Adds `finalizer` unless `owner` has it or is terminating, and says whether it had it already.
    /// If not, return from the reconciler: the change wakes it again. On a standby it adds nothing.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn ensure_finalizer(&self, owner: &O, finalizer: &str) -> Result<bool, Error> {
        let mut finalizers = owner.meta().finalizers.clone().unwrap_or_default();
        if finalizers.iter().any(|it| it == finalizer) {
            return Ok(true);
        }
        if !owner.meta().is_terminating()
            && self.kind.endpoint.is_leading()
            && self.kind.is_ready_for(&self.owner_store.identify(owner)?)?
        {
            finalizers.push(finalizer.to_owned());
            replace_metadata(&self.endpoint(owner)?, owner.meta(), "finalizers", finalizers)
                .await?;
        }
        Ok(false)
    }

    /// Removes `finalizer`, if `owner` has it. If the owner has changed meanwhile, this does nothing,
    /// and its newer version is reconciled next.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn remove_finalizer(&self, owner: &O, finalizer: &str) -> Result<(), Error> {
        let mut finalizers = owner.meta().finalizers.clone().unwrap_or_default();
        if finalizers.extract_if(.., |it| it == finalizer).count() > 0 {
            replace_metadata(&self.endpoint(owner)?, owner.meta(), "finalizers", finalizers)
                .await?;
        }
        Ok(())
    }

    /// Has `owner` reconciled, as after an event outside the cluster. It does nothing if there is no such owner,
    /// or on a standby, which reconciles all owners when it takes the lead.
    pub fn wake(&self, owner: &ObjectRef<O>) {
        if let Some(name) = find(&self.kind.cache.index, owner, None) {
            self.owner_store.queue.push(name, "`Owners::wake` was called");
        }
    }

    /// Reports a write to an owner that you made with an `Api` of your own, so that `sync` waits for it. Pass
    /// the server's reply.
    pub fn report(&self, written: &O) {
        if let Some(writes) = self.writes(written) {
            self.kind.writing_for(&writes).note_stored(Effect::Changes, written.meta());
        }
    }

    async fn send(&self, owner: &O, part: Part, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        let patched = self.endpoint(owner)?.patch_this(owner.meta(), part, patch).await;
        patched.map_err(|error| Error::request("patch", &ObjectName::of(owner), error))
    }

    fn endpoint(&self, owner: &O) -> Result<Endpoint, Error> {
        let identity = self.owner_store.identify(owner)?;
        let cached = self.kind.owner_state(&identity)?.and_then(|cached| cached.version);
        let writes = self.writes(owner).ok_or_else(|| Error::UnknownOwner(identity.clone()))?;
        // A new leader must not overwrite the previous leader's writes from an outdated owner.
        let given = owner.meta().resource_version();
        if !self.kind.is_ready_for(&identity)?
            || (given != cached.as_deref() && writes.is_of_earlier_term(given))
        {
            return Err(Error::NotLeading);
        }
        Ok(self.kind.writing_for(&writes))
    }

    fn writes(&self, owner: &O) -> Option<Arc<Writes>> {
        let writes = self.owner_store.writes(owner.meta().uid()?)?;
        writes.expect_newer_owner();
        Some(writes)
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> fmt::Debug for Owners<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owners").field("index", &self.kind.cache.index).finish_non_exhaustive()
    }
}

/// Resolves a reference to the exact name under which kube's scheduler knows the owner. A reference
/// without a namespace gets `default`. Returns `None` for a missing owner, whose arrival wakes it.
pub(super) fn find<O: Watchable>(
    owners: &Index<O>,
    owner: &ObjectRef<O>,
    default: Option<&str>,
) -> Option<ObjectName> {
    let namespaces = [owner.namespace.as_deref().or(default), None];
    if namespaces[0].is_none() && TypeId::of::<O::Scope>() == TypeId::of::<NamespaceResourceScope>()
    {
        tracing::warn!(
            "cannot wake the owner {:?}, since the reference has no namespace",
            owner.name
        );
    }
    namespaces
        .into_iter()
        .find_map(|namespace| owners.get(namespace, &owner.name))
        .map(|it| ObjectName::of(&*it))
}

/// The state of an owner in the cache.
#[derive(Clone, PartialEq)]
pub(crate) struct OwnerState {
    pub is_terminating: bool,
    pub generation: Option<i64>,
    pub version: Option<String>,
}

/// The owners' kind, whatever its Rust type.
pub(crate) trait OwnerKind: Send + Sync {
    fn endpoint(&self) -> &Endpoint;

    /// Returns `None` if the owner is gone.
    fn owner_state(&self, owner: &Owner) -> Result<Option<OwnerState>, Error>;

    fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error>;

    /// Whether the watch that covers `owner` is working, and so would report its deletion.
    fn is_watched(&self, owner: &Owner) -> bool;

    fn is_live(&self, owner: &Owner) -> Result<bool, Error> {
        Ok(self.owner_state(owner)?.is_some_and(|it| !it.is_terminating))
    }
}

impl<O: Watchable> OwnerKind for WatchedKind<O> {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error> {
        let related = self.related.lock().clone();
        for kind in related {
            if !kind.is_all_ready(owner)? {
                return Ok(false);
            }
        }
        self.is_ready_in(owner.scope(), owner)
    }

    fn is_watched(&self, owner: &Owner) -> bool {
        self.cache
            .index
            .feeds
            .covering(owner.scope())
            .iter()
            .all(|feed| feed.state == FeedState::Live)
    }

    fn owner_state(&self, owner: &Owner) -> Result<Option<OwnerState>, Error> {
        match self.cache.by_uid(owner.uid()) {
            Some(Entry::Undecodable(bad)) => Err(bad.into()),
            entry => Ok(entry.map(|entry| OwnerState::of(entry.meta()))),
        }
    }
}

impl OwnerState {
    pub fn of(meta: &ObjectMeta) -> Self {
        let version = meta.resource_version.clone();
        Self { is_terminating: meta.is_terminating(), generation: meta.generation, version }
    }

    /// Whether the spec is unchanged. For a kind without a generation, any change counts.
    pub fn has_spec_of(&self, earlier: &Self) -> bool {
        match self.generation {
            Some(_) => self.generation == earlier.generation,
            None => self == earlier,
        }
    }
}

/// Whether the `given` version of `owner` may be reconciled: this replica leads, the caches are
/// ready, and they show the `awaited` writes. If not, the owner is woken again later.
pub(crate) async fn may_go_on(
    owners: &dyn OwnerKind,
    writes: &Arc<Writes>,
    owner: &Owner,
    given: &ObjectMeta,
    awaited: Awaited<'_>,
) -> Result<bool, Error> {
    if !owners.endpoint().is_leading() || !owners.is_ready_for(owner)? {
        return Ok(false);
    }
    let is_current = match writes.catch_up(awaited).await? {
        Progress::CaughtUp => owners.owner_state(owner)?.is_some_and(|cached| {
            (given.is_terminating() || !cached.is_terminating)
                && writes.is_new_enough(given.resource_version(), cached.version.as_deref())
        }),
        Progress::Behind => false,
        Progress::Stalled(object) => return Err(Error::Lagging(object)),
    };
    if !is_current {
        writes.await_owner_change();
    }
    Ok(is_current)
}

/// Fails if `owner` is gone or terminating, since the garbage collector would delete a new child.
/// Asks the server if the owners' watch is failing, or the cache `is_doubted`.
pub(crate) async fn check_live(
    owners: &dyn OwnerKind,
    owner: &Owner,
    is_doubted: bool,
) -> Result<(), Error> {
    let mut is_live = owners.is_live(owner)?;
    if is_live && (is_doubted || !owners.is_watched(owner)) {
        let fresh = owners.endpoint().metadata(&owner.object_name(), Some(owner.uid())).await;
        let fresh = fresh.map_err(|error| Error::request("read", &owner.object_name(), error))?;
        is_live = fresh.is_some_and(|it| !it.is_terminating());
    }
    if is_live { Ok(()) } else { Err(Error::UnknownOwner(owner.clone())) }
}

const OWNER_CHANGED: &str = "the owner changed";

type Listener<O> = Arc<dyn Fn(OwnerEvent<'_, O>) + Send + Sync>;

pub(crate) enum OwnerEvent<'a, O> {
    Current(&'a Owner, &'a O, &'a Arc<Writes>),
    Gone(&'a Owner),
    /// Some owners may get no reconcile, such as one that does not decode, and still hold loans.
    Unserved,
}

/// Follows the owners' watch. It fills kube's `Store`, queues owners, and keeps their expectations.
pub(crate) struct OwnerStore<O: Watchable<DynamicType: Eq + Hash>> {
    pub dyntype: O::DynamicType,
    pub queue: Arc<Queue>,
    writes_by_uid: Mutex<AHashMap<String, Arc<Writes>>>,
    /// The expectations of owners that left the watch while a write could still be stored.
    departed: Mutex<AHashMap<String, Arc<Writes>>>,
    /// Set once another leader may have written to an owner that this store has not seen yet.
    has_taken_over: Mutex<bool>,
    predicate: Mutex<Option<Arc<dyn Predicate<O> + Send + Sync>>>,
    mirror: Mutex<Mirror<O>>,
    listeners: Mutex<Vec<Listener<O>>>,
}

/// Writes to kube's `Store`. That can follow only one watcher's lists, so it gets single changes.
struct Mirror<O: Watchable<DynamicType: Eq + Hash>> {
    writer: Writer<O>,
    is_ready: bool,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Mirror<O> {
    fn end_first_list(&mut self) {
        if !mem::replace(&mut self.is_ready, true) {
            self.writer.apply_watcher_event(&Event::InitDone);
        }
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> OwnerStore<O> {
    pub fn new(dyntype: O::DynamicType) -> Self {
        let mirror = Mutex::new(Mirror { writer: Writer::new(dyntype.clone()), is_ready: false });
        Self {
            dyntype,
            queue: Arc::default(),
            writes_by_uid: Mutex::default(),
            departed: Mutex::default(),
            has_taken_over: Mutex::default(),
            predicate: Mutex::default(),
            mirror,
            listeners: Mutex::default(),
        }
    }

    pub fn store(&self) -> Store<O> {
        self.mirror.lock().writer.as_reader()
    }

    pub fn identify(&self, owner: &O) -> Result<Owner, Error> {
        Ok(Owner::of(owner, &self.dyntype)?)
    }

    pub fn writes(&self, uid: &str) -> Option<Arc<Writes>> {
        self.writes_by_uid.lock().get(uid).cloned()
    }

    /// Returns the expectations of an owner that may be gone, or outside the watch.
    pub fn writes_even_if_gone(&self, owner: &Owner) -> Arc<Writes> {
        self.writes(owner.uid()).unwrap_or_else(|| {
            let mut departed = self.departed.lock();
            departed.retain(|_, writes| is_in_use(writes));
            Arc::clone(
                departed.entry(owner.uid().to_owned()).or_insert_with(|| self.new_writes(owner)),
            )
        })
    }

    /// Notes the versions that `owners` have in the first list of a new term.
    pub fn note_first_versions(&self, owners: &Objects<O>) {
        for owner in owners {
            if let Some(writes) = owner.meta().uid().and_then(|uid| self.writes(uid)) {
                writes.take_over_at(owner.meta().resource_version());
            }
        }
    }

    /// Wakes `owners` on a new leader. The previous leader may have written to any of them.
    pub fn take_over(&self, owners: &Objects<O>) {
        *self.has_taken_over.lock() = true;
        for owner in owners.iter() {
            if let Some(writes) = owner.meta().uid().and_then(|uid| self.writes(uid)) {
                writes.expect_newer_owner();
                self.queue.push(ObjectName::of(&**owner), "this replica has taken the lead");
            }
        }
        self.notify(|| OwnerEvent::Unserved);
    }

    /// Adds a `listener`, which hears of each change to an owner before any reconciler can.
    pub fn listen(&self, listener: impl Fn(OwnerEvent<'_, O>) + Send + Sync + 'static) {
        self.listeners.lock().push(Arc::new(listener));
    }

    pub fn follow(&self, event: &CacheEvent<O>) {
        match event {
            CacheEvent::Object(change) => self.follow_change(change),
            // All owners are kept whole, so only one that does not decode has a stub.
            CacheEvent::Stub(change) => {
                self.notify(|| OwnerEvent::Unserved);
                // If kube's store has an earlier version, wake it so that `sync` reports the
                // change.
                if let Some(bad) = change.after().or(change.before())
                    && self.writes(bad.metadata.uid().unwrap_or_default()).is_some()
                {
                    self.queue.push(ObjectName::of(&**bad), OWNER_CHANGED);
                }
            }
            CacheEvent::Vacated(_) => {}
            CacheEvent::Ready(_) => self.mirror.lock().end_first_list(),
        }
    }

    fn follow_change(&self, change: &Change<O>) {
        let (Change::Added(object) | Change::Updated { new: object, .. } | Change::Removed(object)) =
            change;
        let latest = change.after().map(Arc::as_ref);
        // An owner without a UID can have no children, so no role needs to hear of it.
        if let Ok(owner) = Owner::of(&**object, &self.dyntype) {
            if let Some(latest) = latest {
                let writes = self.writes_of(&owner);
                self.notify(|| OwnerEvent::Current(&owner, latest, &writes));
            } else {
                self.depart(&owner);
            }
        }

        let (copy, passes) = (O::clone(object), self.passes_predicate(change));
        let mut mirror = self.mirror.lock();
        let event = match latest {
            None => {
                // On a shared watch a removal can overtake `Ready`, and kube would not remove the
                // owner from a list in progress.
                mirror.end_first_list();
                Event::Delete(copy)
            }
            Some(_) if mirror.is_ready => Event::Apply(copy),
            Some(_) => Event::InitApply(copy),
        };
        mirror.writer.apply_watcher_event(&event);
        let writes = object.meta().uid().and_then(|uid| self.writes(uid));
        if latest.is_some() && writes.is_none_or(|writes| writes.is_woken_by_change(passes)) {
            self.queue.push(ObjectName::of(&**object), OWNER_CHANGED);
        }
    }

    fn passes_predicate(&self, change: &Change<O>) -> bool {
        let predicate = self.predicate.lock().clone();
        let (Some(predicate), Change::Updated { old, new }) = (predicate, change) else {
            return true;
        };
        let hash = predicate.hash_property(new);
        hash.is_none()
            || hash != predicate.hash_property(old)
            || old.meta().is_terminating() != new.meta().is_terminating()
    }

    fn depart(&self, owner: &Owner) {
        let mut present = self.writes_by_uid.lock();
        self.departed.lock().extend(present.remove_entry(owner.uid()));
        drop(present);
        self.notify(|| OwnerEvent::Gone(owner));
        self.departed.lock().retain(|_, writes| is_in_use(writes));
    }

    fn notify<'a>(&self, event: impl Fn() -> OwnerEvent<'a, O>) {
        let listeners = self.listeners.lock().clone();
        for listener in listeners {
            listener(event());
        }
    }

    fn writes_of(&self, owner: &Owner) -> Arc<Writes> {
        let mut present = self.writes_by_uid.lock();
        let writes = present.entry(owner.uid().to_owned()).or_insert_with(|| {
            self.departed.lock().remove(owner.uid()).unwrap_or_else(|| self.new_writes(owner))
        });
        Arc::clone(writes)
    }

    fn new_writes(&self, owner: &Owner) -> Arc<Writes> {
        let queue = Arc::clone(&self.queue);
        let name = owner.object_name();
        let writes = Writes::new(move || {
            queue
                .push(name.clone(), "the last reconcile was waiting for a write, a list or a timer")
        });
        if *self.has_taken_over.lock() {
            writes.expect_newer_owner();
        }
        writes
    }
}

/// Whether a reconcile still holds `writes`, or one of them could still be stored.
fn is_in_use(writes: &Arc<Writes>) -> bool {
    Arc::strong_count(writes) > 1 || writes.has_unsettled(|_| true)
}
