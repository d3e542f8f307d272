//! The caches behind loans: of the objects that holders may borrow, and of the backup copies of
//! their loan records. The caches only say which objects are due to be read from the server, since
//! every write starts from a fresh read. A "token" is a UID in a form that fits a label.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::Arc,
};

use ahash::AHashMap;
use json_patch::jsonptr::Pointer;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube_core::{ObjectMeta, Resource};
use kube_runtime::watcher;
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    copies::{Copies, HOLDER_LABEL, Subject},
    writer::Holdings,
};
use crate::{
    index::{CustomIndex, Objects},
    loan::{
        RECORD_KEY, Terms,
        state::{LoanState, Mark, ServerReading, mentions, token},
    },
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::Watchable,
        requests::Expectations,
        watch::{Cache, CacheEvent, KeepRules, Stub, Watch, is_cluster_scoped, selectable},
        wiring::{Affected, Interest, Role, Versions, WatchedKind, Wiring},
    },
    selector::Selector,
};

/// The watches of one call of `Wiring::loans`.
pub(super) struct LoanCaches<K> {
    pub objects: Arc<WatchedKind<K>>,
    pub by_loan: CustomIndex<K, LoanKey>,
    pub copies: Arc<WatchedKind<ControllerRevision>>,
    copies_by_holder: CustomIndex<ControllerRevision, str>,
    pub backups: Copies,
    pub readings: Arc<ServerReadings>,
}

/// A key of the index of borrowed objects.
#[derive(Hash, PartialEq, Eq)]
pub(super) enum LoanKey {
    /// The object is on loan to the holder with this token.
    Holder(String),
    /// The object has no mark and an unusable record, so any holder could have it.
    UnknownHolder,
    AnyHolder,
}

impl<K: Resource + Serialize> Interest<K> for Terms {
    const OWNER_ANNOTATION: Option<&str> = Some(RECORD_KEY);

    /// Besides its holder, an object concerns the holders that select it and are waiting for it.
    fn affected(versions: Versions<'_>) -> Vec<Affected<'_>> {
        let holders = versions.iter().filter_map(holder);
        holders.chain(versions.iter().map(Affected::Selecting)).collect()
    }

    fn selector(&self) -> Option<&Selector> {
        self.claimant.selector.as_ref()
    }

    /// A new generation counts too, since the Rust type may leave out a field that the terms read.
    fn is_affected_by(&self, old: &K, new: &K) -> bool {
        let generation = new.meta().generation;
        generation.is_none()
            || generation != old.meta().generation
            || self.sees_change_between(old, new)
    }
}

/// Returns who may have borrowed the object.
fn holder(meta: &ObjectMeta) -> Option<Affected<'_>> {
    let state = LoanState::of(meta);
    if let Some(holder) = state.holder() {
        return Some(Affected::Uid(holder.uid().to_owned()));
    }
    match (state, Mark::of(meta)) {
        (LoanState::Free, _) => None,
        (_, Some(mark)) => Some(Affected::Uid(mark.holder.to_owned())),
        (_, None) => Some(Affected::Reaching(meta.namespace())),
    }
}

impl<K: Watchable + Serialize> LoanCaches<K> {
    /// Adds the two watches to `wiring`. They call `sweep_soon` if a loan may have no known holder.
    pub fn new<O: Watchable<DynamicType: Eq + Hash>>(
        wiring: &mut Wiring<O>,
        mut watch: Watch<K>,
        role: &Arc<Role<Terms, Expectations>>,
        sweep_soon: impl Fn() + Clone + Send + Sync + 'static,
    ) -> Self {
        let home = watch.source.client.default_namespace().to_owned();
        let mut source = watch.source.clone();
        source.config = watcher::Config::default().labels(HOLDER_LABEL);
        if is_cluster_scoped::<K>() {
            source.add_namespaces([&home]);
        }
        let mut copies = Watch::<ControllerRevision>::from_source(source, ());
        let copies_by_holder = copies.indexes.add_index::<str>(|copy, emit| {
            if let Some(holder) = holder_of_copy(copy) {
                emit(holder);
            }
        });
        let by_loan = watch.indexes.index_labels().add_index(loan_keys);
        let group = K::group(&watch.dyntype).into();
        let kind = K::kind(&watch.dyntype).into();

        let holders = Arc::clone(role);
        let sweep = sweep_soon.clone();
        let readings = Arc::<ServerReadings>::default();
        let remembered = Arc::clone(&readings);
        let objects = wiring.add_watch(watch.keeping(keep_rules(role)), move |event| {
            if let Some(uid) = event.removed().and_then(MetaExt::uid) {
                remembered.forget(uid);
            }
            if holders.wake(event) {
                sweep();
            }
        });
        let holders = Arc::clone(role);
        let copies = wiring.add_watch(copies, move |event| match event {
            CacheEvent::Ready(namespace) => {
                holders.wake_reaching(namespace.as_deref());
                sweep_soon();
            }
            CacheEvent::Object(change) => {
                let copy = change.before().or(change.after());
                let token = copy.and_then(|copy| holder_of_copy(copy)).unwrap_or_default();
                holders.wake_affected(&Affected::Uid(token.to_owned()));
            }
            _ => {}
        });
        let backups = Copies { endpoint: copies.endpoint.clone(), group, kind, home };
        Self { objects, by_loan, copies, copies_by_holder, backups, readings }
    }

    pub fn is_ready_for(&self, holder: &Owner) -> Result<bool, Error> {
        Ok(self.objects.readiness.is_ready_for(holder)?
            && self.copies.readiness.is_ready_for(holder)?)
    }

    /// Returns the loans that the caches show to be in order, and the objects to read from the
    /// server. It looks only at objects that match the terms, are held, or do not decode.
    pub fn find_due(&self, terms: &Terms) -> (Holdings, DueObjects) {
        let mut holdings = Holdings::default();
        let mut due = DueObjects::default();
        let holder = terms.holder();
        let holder_token = token(terms.holder().uid());
        for copy in &self.copies_by_holder.get(&holder_token) {
            due.add_copy(&self.backups, copy);
        }

        let mut objects = BTreeMap::new();
        let (whole, stubs) = self.candidates(terms, holder_token);
        for object in whole.into_iter().filter(|object| terms.claimant.reaches::<K>(object)) {
            objects.insert(DueObjects::key(object.meta()), object);
        }
        for stub in &stubs {
            if !terms.selects(&**stub) || !terms.claimant.may_take(&**stub) {
                continue;
            }
            let reading = self.readings.get(&stub.metadata);
            if !terms.are_declined_by(|path: &Pointer| reading.as_ref()?.value(path).cloned()) {
                due.add(&stub.metadata);
            }
        }
        for (key, object) in objects {
            let (name, uid) = &key;
            let json = LazyCell::new(|| serde_json::to_value(&*object).unwrap_or_default());
            let reading = self.readings.get(object.meta());
            // The Rust type or a trim may hide a field, so its absence in the cache proves nothing.
            let known = |path: &Pointer| {
                let cached = path.resolve(&*json).ok().filter(|value| !value.is_null());
                cached.or_else(|| reading.as_ref()?.value(path)).cloned()
            };
            let meta = object.meta();
            let selects = terms.selects(&*object);
            let is_wanted = selects && terms.claimant.may_take(&*object);
            let is_due = match LoanState::of(meta) {
                LoanState::Held(record) if record.holder().key() == holder.key() => {
                    let copy = self.backups.name(meta, record.mark.as_deref().unwrap_or_default());
                    // A loan is in order if it meets the terms and has exactly its own backup copy.
                    let is_in_order = selects
                        && !terms.claimant.terminating
                        && record.is_up_to_date(Some(&self.objects.api_version))
                        && record.meets(terms, known)
                        && due.copies.get(&key).is_some_and(|copies| copies.iter().eq([&copy]));
                    let from_cache = || {
                        let reading = ServerReading::of_cached(meta, &json, &record, terms)?;
                        Some(self.readings.note(&self.objects.cache, uid, reading))
                    };
                    if is_in_order && let Some(reading) = reading.or_else(from_cache) {
                        due.copies.remove(&key);
                        holdings.hold(name.clone(), Some(&reading));
                        continue;
                    }
                    true
                }
                // A version 1 record has no mark. Only the server's `managedFields` tell whether a
                // rollback has revived it.
                LoanState::Held(record) if record.mark.is_none() => is_wanted,
                LoanState::Held(record) => {
                    if is_wanted && !due.copies.contains_key(&key) {
                        holdings.taken.push((name.clone(), record.holder()));
                    }
                    false
                }
                LoanState::Free => is_wanted && !terms.are_declined_by(known),
                LoanState::Returned(_) | LoanState::Unusable(_) => {
                    selects || mentions(meta, holder)
                }
            };
            if is_due {
                due.add(meta);
            }
        }
        // An `ObjectSync` reads plain JSON, so it can serve objects that do not fit the Rust type.
        for bad in &self.objects.cache.undecodable(holder.scope()) {
            if terms.selects(&**bad) || mentions(&bad.metadata, holder) {
                let name = ObjectName::of(&**bad);
                holdings.held.retain(|held| *held != name);
                holdings.changed_by_others.retain(|(changed, _)| *changed != name);
                due.add(&bad.metadata);
            }
        }
        (holdings, due)
    }

    /// Returns the whole objects that match or may be held, and the stubs that match.
    fn candidates(&self, terms: &Terms, holder_token: String) -> (Vec<Arc<K>>, Objects<Stub<K>>) {
        let cache = &self.objects.cache;
        let scope = terms.holder().scope();
        cache.in_one_state(|| {
            let selector = terms.claimant.selector.as_ref();
            let stubs = selector.map(|selector| cache.stubs.select(scope, selector));
            let held = [LoanKey::Holder(holder_token), LoanKey::UnknownHolder]
                .map(|key| self.by_loan.get(&key));
            let matching = selector.map(|selector| cache.index.select(scope, selector));
            (matching.into_iter().chain(held).flatten().collect(), stubs.unwrap_or_default())
        })
    }
}

/// Keeps whole the objects on loan or selected. The rest are stubs, for holders that come later.
fn keep_rules(role: &Arc<Role<Terms, Expectations>>) -> KeepRules {
    // A strong reference would be a cycle, since the role's expectations hold the cache.
    let role = Arc::downgrade(role);
    let is_wanted = move |object: &ObjectMeta| {
        Mark::of(object).is_some()
            || object.annotation(RECORD_KEY).is_some()
            || role.upgrade().is_some_and(|role| role.selects(object))
    };
    KeepRules { whole: Some(Arc::new(is_wanted)), stub: |object| Some(selectable(object)) }
}

fn holder_of_copy(copy: &ControllerRevision) -> Option<&str> {
    copy.metadata.labels.as_ref()?.get(HOLDER_LABEL).map(String::as_str)
}

/// Returns the token of the object's holder, from the mark or else from a version 1 record.
pub(super) fn holder_token(meta: &ObjectMeta) -> Option<String> {
    let from_record = || LoanState::of(meta).holder().map(|holder| token(holder.uid()));
    Mark::of(meta).map(|mark| mark.holder.to_owned()).or_else(from_record)
}

fn loan_keys<K: Resource>(object: &K, emit: &mut dyn FnMut(&LoanKey)) {
    match holder_token(object.meta()) {
        Some(token) => emit(&LoanKey::Holder(token)),
        None if matches!(LoanState::of(object.meta()), LoanState::Free) => return,
        None => emit(&LoanKey::UnknownHolder),
    }
    emit(&LoanKey::AnyHolder);
}

/// What the server has shown of each object, by UID, so that an unchanged one is not read again.
#[derive(Default)]
pub(super) struct ServerReadings(Mutex<AHashMap<String, Arc<ServerReading>>>);

impl ServerReadings {
    pub fn get(&self, object: &ObjectMeta) -> Option<Arc<ServerReading>> {
        let reading = self.0.lock().get(object.uid()?).cloned();
        reading.filter(|reading| reading.still_holds(object))
    }

    pub fn note<K: Resource>(
        &self,
        cache: &Cache<K>,
        uid: &str,
        mut reading: ServerReading,
    ) -> Arc<ServerReading> {
        if let Some(earlier) = self.forget(uid) {
            reading.absorb(&earlier);
        }
        let reading = Arc::new(reading);
        let _replaced = self.0.lock().insert(uid.to_owned(), Arc::clone(&reading));
        // If the object's deletion was announced already, nothing else would remove this entry.
        if cache.by_uid(uid).is_none() {
            self.forget(uid);
        }
        reading
    }

    pub fn forget(&self, uid: &str) -> Option<Arc<ServerReading>> {
        self.0.lock().remove(uid)
    }
}

/// The objects to read from the server, by name and UID, each with its known backup copies.
#[derive(Default)]
pub(super) struct DueObjects {
    pub copies: BTreeMap<(ObjectName, String), BTreeSet<ObjectName>>,
}

impl DueObjects {
    pub fn add(&mut self, object: &ObjectMeta) {
        self.copies.entry(Self::key(object)).or_default();
    }

    pub fn add_copy(&mut self, copies: &Copies, copy: &ControllerRevision) {
        if let Some(Subject { namespace, name, uid, .. }) =
            copies.open(copy).map(|contents| contents.object)
        {
            let key = (ObjectName::new(namespace.as_deref(), &name), uid);
            self.copies.entry(key).or_default().insert(ObjectName::of(copy));
        }
    }

    pub fn key(object: &ObjectMeta) -> (ObjectName, String) {
        (ObjectName::of_metadata(object), object.uid().unwrap_or_default().to_owned())
    }
}
