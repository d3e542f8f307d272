//! The cached objects and copies, which say only which objects are worth a visit.

use std::{
    any::TypeId,
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::atomic::{AtomicBool, Ordering},
};

use json_patch::jsonptr::Pointer;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube_core::{ClusterResourceScope, Expression, ObjectMeta, Resource, params::ListParams};
use kube_runtime::watcher;
use serde::Serialize;

use super::{Holdings, wake::Waker};
use crate::{
    data::{
        meta::{MetaExt, ObjectName},
        owner::Owner,
    },
    rules::loan::{
        MARK_KEY, Terms,
        intent::Intent,
        mark::{Mark, token},
        state::{LoanState, mentions},
    },
    runtime::{
        Error, Failure, Watch, Watchable, Wiring,
        cache::store::Cache,
        execute::{
            concurrently,
            endpoint::Endpoint,
            failure::FailureLog,
            loans::{
                copies::{Copies, HOLDER_LABEL, Subject},
                visit::{Outcome, Visit},
            },
        },
        watch::decode::Metadata,
        watch::source::Source,
    },
    sync::index::CustomIndex,
};

pub(super) struct LoanCaches<K> {
    pub objects: Cache<K>,
    pub by_loan: CustomIndex<K, LoanKey>,
    pub copies: Cache<ControllerRevision>,
    copies_by_holder: CustomIndex<ControllerRevision, str>,
    pub store: Copies,
    endpoint: Endpoint,
    sources: [Source; 2],
}

#[derive(Hash, PartialEq, Eq)]
pub(super) enum LoanKey {
    /// On loan to the holder with this token.
    Holder(String),
    /// It has no mark, and a record that cannot be used, so the holder could be any.
    UnknownHolder,
    AnyHolder,
}

/// The objects to visit, by name and UID, each with the copies that are known for it.
#[derive(Default)]
pub(super) struct DueVisits(BTreeMap<(ObjectName, String), BTreeSet<ObjectName>>);

impl DueVisits {
    pub fn add(&mut self, object: &ObjectMeta) {
        self.0.entry(Self::key(object)).or_default();
    }

    pub fn add_copy(
        &mut self,
        copy: &ControllerRevision,
        Subject { namespace, name, uid, .. }: Subject,
    ) {
        let key = (ObjectName::new(namespace.as_deref(), &name), uid);
        self.0.entry(key).or_default().insert(ObjectName::of(copy));
    }

    fn key(object: &ObjectMeta) -> (ObjectName, String) {
        (ObjectName::of_metadata(object), object.uid().unwrap_or_default().to_owned())
    }
}

impl<K: Watchable + Serialize> LoanCaches<K> {
    pub fn new<O>(wiring: &mut Wiring<O>, mut watch: Watch<K>, waker: &Waker) -> Self
    where
        O: Watchable<DynamicType: Eq + Hash>,
    {
        let home = watch.source.client.default_namespace().to_owned();
        let mut source = watch.source.clone();
        source.config = watcher::Config::default().labels(HOLDER_LABEL);
        if TypeId::of::<K::Scope>() == TypeId::of::<ClusterResourceScope>() {
            source.keep_to([&home]);
        }
        let sources = [watch.source.clone(), source.clone()];
        let mut copies = Watch::<ControllerRevision>::from_source(source, ());
        let store = Copies {
            endpoint: copies.endpoint(&wiring.field_manager),
            group: K::group(&watch.dyntype).into_owned(),
            kind: K::kind(&watch.dyntype).into_owned(),
            home,
        };
        let (endpoint, by_loan) = (
            watch.endpoint(&wiring.field_manager),
            watch.indexes.index_labels().add_index(loan_keys),
        );
        let copies_by_holder = copies.indexes.add_index::<str>(|copy, emit| {
            copy.metadata.labels.iter().flat_map(|it| it.get(HOLDER_LABEL)).for_each(|it| emit(it));
        });
        let [of_objects, of_copies] = [waker.clone(), waker.clone()];
        let objects = wiring.add_watch(watch, move |event| of_objects.on_object(event));
        let copies = wiring.add_watch(copies, move |event| of_copies.on_copy(event));
        Self { objects, by_loan, copies, copies_by_holder, store, endpoint, sources }
    }

    pub fn is_ready_for(&self, holder: &Owner) -> Result<bool, Error> {
        Ok(self.objects.is_ready_for(holder)? && self.copies.is_ready_for(holder)?)
    }

    /// What the caches show to be in order, and the objects that need a visit. It reads only those
    /// that match or are held, and those that do not decode.
    pub fn survey(&self, terms: &Terms) -> (Holdings, DueVisits) {
        let (mut holdings, mut due) = (Holdings::default(), DueVisits::default());
        let (holder, holder_token) = (terms.holder(), token(terms.holder().uid()));
        self.add_copies(&mut due, self.copies_by_holder.get(&holder_token).iter().map(|it| &**it));

        let mut objects = BTreeMap::new();
        let selector = terms.claimant.selector.iter();
        let matching = selector.map(|selector| self.objects.index.select(holder.scope(), selector));
        let held =
            [LoanKey::Holder(holder_token), LoanKey::UnknownHolder].map(|it| self.by_loan.get(&it));
        for object in matching.chain(held).flatten().filter(|it| terms.claimant.reaches::<K>(it)) {
            objects.insert(DueVisits::key(object.meta()), object);
        }
        for (key, object) in objects {
            let json = LazyCell::new(|| serde_json::to_value(&*object).unwrap_or_default());
            let cached = |path: &Pointer| path.resolve(&*json).cloned().unwrap_or_default();
            let (meta, selects) = (object.meta(), terms.claimant.selects(&*object));
            let is_wanted = selects && terms.claimant.may_take(&*object);
            let needs_visit = match LoanState::of(meta) {
                LoanState::Held(record) if record.holder().key() == holder.key() => {
                    let copy = self.store.name(meta, record.mark.as_deref().unwrap_or_default());
                    let is_in_order = selects
                        && !terms.claimant.terminating
                        && record.meets(terms, cached)
                        && due.0.get(&key).is_some_and(|copies| copies.iter().eq([&copy]));
                    if is_in_order {
                        due.0.remove(&key);
                        holdings.held.push(key.0);
                    }
                    !is_in_order
                }
                LoanState::Held(record) => {
                    let is_settled = is_wanted && !due.0.contains_key(&key);
                    holdings.taken.extend(is_settled.then(|| (key.0, record.holder())));
                    false
                }
                LoanState::Free => is_wanted && !terms.are_declined_by(cached),
                LoanState::Returned(_) | LoanState::Unusable(_) => {
                    selects || mentions(meta, holder)
                }
            };
            if needs_visit {
                due.add(meta);
            }
        }
        // A visit does without the Rust type.
        for bad in &self.objects.undecodable.list(holder.scope()) {
            if terms.claimant.selects(&**bad) || mentions(&bad.metadata, holder) {
                holdings.held.retain(|held| *held != ObjectName::of(&**bad));
                due.add(&bad.metadata);
            }
        }
        (holdings, due)
    }

    /// The finalizer goes after these, so the caches, which may lack the latest loan, are not enough.
    pub async fn last_visits(&self, terms: &Terms) -> Result<DueVisits, Failure> {
        let (holder, (_, mut due)) = (terms.holder(), self.survey(terms));
        let fail = |error| Failure::request("list the loans of", &holder.object_name(), error);
        let labelled = |term: Expression| ListParams::default().labels_from(&term.into());

        let [of_objects, of_copies] = &self.sources;
        for namespace in of_objects.namespaces_within(holder.scope()) {
            let marked = labelled(Expression::Exists(MARK_KEY.to_owned()));
            for object in self.endpoint.list(namespace, marked).await.map_err(fail)? {
                let Metadata(meta) = Metadata::of_reply(object).map_err(fail)?;
                if mentions(&meta, holder) {
                    due.add(&meta);
                }
            }
        }
        for namespace in of_copies.namespaces_within(holder.scope()) {
            let ours = labelled(Expression::Equal(HOLDER_LABEL.to_owned(), token(holder.uid())));
            self.add_copies(&mut due, &self.store.list(namespace, ours).await.map_err(fail)?);
        }
        Ok(due)
    }

    /// Visits that have not begun when `is_cancelled` turns true are skipped.
    pub async fn run(
        &self,
        intent: &Intent,
        due: DueVisits,
        is_cancelled: &AtomicBool,
    ) -> Result<Holdings, Error> {
        let mut visits = Vec::new();
        for ((name, uid), copies) in due.0 {
            let visit = Visit::new(&self.endpoint, intent, name.clone(), Some(uid));
            visits.push(async move {
                if is_cancelled.load(Ordering::Relaxed) {
                    return (name, Ok(Outcome::Free));
                }
                (name, visit.with_copies(&self.store, copies).run().await)
            });
        }
        let (mut holdings, mut log) = (Holdings::default(), FailureLog::default());
        for (name, outcome) in concurrently(visits).await {
            match log.check(outcome) {
                Some(Outcome::Held) => holdings.held.push(name),
                Some(Outcome::Taken(holder)) => holdings.taken.push((name, holder)),
                Some(Outcome::Free) | None => {}
            }
        }
        Ok(log.close().map(|()| holdings)?)
    }

    fn add_copies<'a>(
        &self,
        due: &mut DueVisits,
        copies: impl IntoIterator<Item = &'a ControllerRevision>,
    ) {
        for copy in copies {
            self.store.open(copy).into_iter().for_each(|it| due.add_copy(copy, it.object));
        }
    }
}

/// The token of the holder, from the mark or else from a version 1 record.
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
