//! [`Index`]: looks up cached objects by name, UID, owner, namespace or label selector.

use std::{fmt, sync::Arc};

use educe::Educe;
use kube_core::Resource;

use super::{
    Builder, WriteError, Writer,
    builder::KeyFunctions,
    locked::{LockedTable, is_named},
    objects::{Candidates, Objects},
    table::{Labels, name_fingerprint, uid_fingerprint},
};
use crate::{
    claim::{
        Plan, Rules,
        tie::{TIE_KEY, Tie},
    },
    health::{
        FeedState, Health,
        feeds::{Feeds, NotReady, ScopeTaken},
        registry::FeedKey,
    },
    object::{MetaExt, Owner, Scope, meta::non_empty},
    selector::Selector,
};

/// A thread-safe index of the objects of one kind. Clones are cheap and share the contents.
///
/// Each lookup reads one whole state and returns a result that holds no lock. No code of yours runs
/// and no object is freed under a lock that readers wait on.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::{Index, Owner, Scope};
/// # fn read(listed: Vec<Pod>, set: &ReplicaSet) -> Result<(), Box<dyn std::error::Error>> {
/// let pods = Index::from_objects(listed)?; // or have `runtime::Watch` keep one up to date
///
/// let owned = pods.owned_by(&Owner::of(set, &())?);
/// let web = pods.select(Scope::Namespace("shop"), &"app=web".parse()?);
/// # Ok(()) }
/// ```
///
/// An object's *controller* is its first owner reference with `controller: true`. An *orphan* has
/// none, though it may have other owners.
#[derive(Educe)]
#[educe(Clone)]
pub struct Index<K> {
    pub(super) table: Arc<LockedTable<K>>,
    pub(super) key_functions: Arc<KeyFunctions<K>>,
    pub(crate) feeds: Arc<Feeds>,
    /// Set if the index belongs to a shared watch: the progress of this handle's own listeners.
    pub(crate) listeners: Option<Arc<Feeds>>,
}

impl<K: Resource> Index<K> {
    /// An empty index.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// An index of `objects` that is ready at once, for a unit test or a list that you have read.
    ///
    /// # Errors
    /// If an object has no name.
    pub fn from_objects(objects: impl IntoIterator<Item = K>) -> Result<Self, WriteError> {
        Self::builder().build_from(objects)
    }

    /// Like [`from_objects`](Self::from_objects), but shares the `Arc`s, such as those of kube's
    /// `Store::state`.
    ///
    /// # Errors
    /// If an object has no name.
    pub fn from_arcs(objects: impl IntoIterator<Item = Arc<K>>) -> Result<Self, WriteError> {
        Self::builder().build_from_arcs(objects)
    }

    /// Starts an index that has custom indexes too, such as [pods by node](super::pod_node).
    pub fn builder() -> Builder<K> {
        Builder::new()
    }

    /// The sole writer for the objects in `scope`.
    ///
    /// To feed one index from a watch per namespace, take a writer for each, and take them all
    /// before starting any: readiness covers only the writers that exist. Dropping a writer leaves
    /// its objects in place and frees its scope for another.
    ///
    /// # Errors
    /// If `scope` overlaps that of a writer that has not been dropped.
    pub fn writer(&self, scope: Scope<'_>) -> Result<Writer<K>, ScopeTaken> {
        Ok(Writer { index: self.clone(), feed: self.feeds.open(FeedKey::new(scope))? })
    }

    /// Whether the index has had a writer, and every writer has committed a
    /// [relist](Writer::relist).
    ///
    /// This is client-go's `HasSynced`: the contents were complete once. [`health`](Self::health)
    /// says whether they are still being kept up to date.
    pub fn is_ready(&self) -> bool {
        self.is_ready_in(Scope::All)
    }

    /// Like [`is_ready`](Self::is_ready), but only for the writers that maintain `scope`, so that a
    /// namespace that cannot be listed does not block the others.
    pub fn is_ready_in(&self, scope: Scope<'_>) -> bool {
        self.feeds.is_ready(scope)
    }

    /// Waits until [`is_ready`](Self::is_ready) and the listeners of the index's `Watch` have seen
    /// the first list, like client-go's `WaitForCacheSync`. A controller that acts earlier sees too
    /// few objects and creates duplicates. Works on any async runtime.
    ///
    /// # Errors
    /// Fails with the cause once a watch has failed for 30 seconds without a first list. A request
    /// that gets no answer fails only after 70 seconds, so against a silent server the wait is 100.
    /// The watch keeps retrying, so you can wait again.
    ///
    /// Fails at once if a watch has been [aborted](crate::health::FeedState::Aborted), or a writer
    /// was dropped before its first relist and no other has taken over all of its scope.
    pub async fn wait_until_ready(&self) -> Result<(), NotReady> {
        self.wait_until_ready_in(Scope::All).await
    }

    /// Waits until [`is_ready_in`](Self::is_ready_in).
    ///
    /// # Errors
    /// As for [`wait_until_ready`](Self::wait_until_ready), and if the index's `Watch` does not
    /// cover the namespace.
    pub async fn wait_until_ready_in(&self, scope: Scope<'_>) -> Result<(), NotReady> {
        for feeds in [&self.feeds].into_iter().chain(&self.listeners) {
            feeds.wait_until_ready(scope).await?;
        }
        Ok(())
    }

    /// The index's size and counters, and the state of each feed.
    pub fn health(&self) -> Health {
        let mut health = self.feeds.health(self.len(), 0);
        let listeners = self.listeners.iter().flat_map(|feeds| feeds.covering(Scope::All));
        for (feed, listener) in health.feeds.iter_mut().zip(listeners) {
            if let FeedState::Aborted { .. } = listener.state {
                feed.state = listener.state;
            }
        }
        health
    }

    /// The object with this name. `namespace` is `None` for a cluster-scoped one.
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        let namespace = non_empty(namespace);
        self.table.find(name_fingerprint(namespace, name), |meta| is_named(meta, namespace, name))
    }

    /// The object with this UID.
    pub fn by_uid(&self, uid: &str) -> Option<Arc<K>> {
        let same_hash =
            self.table.collect(|table, found| table.maybe_with_uid(uid_fingerprint(uid), found));
        same_hash.iter().find(|object| object.meta().uid() == Some(uid)).cloned()
    }

    /// Every object in `scope`. Costs one step for each controller there.
    pub fn list(&self, scope: Scope<'_>) -> Objects<K> {
        self.table.collect(|table, found| table.list(scope, found))
    }

    /// The objects that `owner` controls. Costs one step however many they are, or one for each
    /// namespace that a cluster-scoped owner has objects in.
    pub fn owned_by(&self, owner: &Owner) -> Objects<K> {
        self.table.collect(|table, found| table.owned_by(owner, found))
    }

    /// The objects whose controller reference has this UID, whatever else it says.
    ///
    /// Anyone who can create an object can write any UID on it. Base decisions on
    /// [`owned_by`](Self::owned_by), which checks the namespace, kind and name too.
    pub fn by_controller_uid(&self, uid: &str) -> Objects<K> {
        self.table.collect(|table, found| table.controlled_by_uid(uid, found))
    }

    /// The objects in `scope` that have no controller. Costs one step for each namespace.
    pub fn orphans(&self, scope: Scope<'_>) -> Objects<K> {
        self.table.collect(|table, found| table.orphans(scope, found))
    }

    /// The objects in `scope` that match `selector`.
    ///
    /// With [`Builder::index_labels`], the cost follows the number of objects that meet the
    /// selector's rarest `=` or `in` term. Without it or without such a term, this reads every
    /// controlled object in `scope`, outside the lock.
    pub fn select(&self, scope: Scope<'_>, selector: &Selector) -> Objects<K> {
        if self.key_functions.indexes_labels {
            let found =
                self.table.collect(|table, found| table.maybe_labelled(scope, selector, found));
            found.filtered(|object| {
                selector.matches(object) && scope.covers(object.meta().namespace())
            })
        } else {
            let found =
                self.table.collect(|table, found| table.maybe_matching(scope, selector, found));
            found.filtered(|object| selector.matches(object))
        }
    }

    /// The objects that `owner` controls, and the orphans in its [scope](Owner::scope) that match
    /// `selector`. Both come from one state, so an object being adopted shows exactly once.
    ///
    /// The cost follows the number of orphans that meet the selector's rarest `=` or `in` term. A
    /// selector without such a term reads every orphan in the scope, except that
    /// [`Selector::everything`] reads none.
    pub fn candidates(&self, owner: &Owner, selector: &Selector) -> Candidates<K> {
        let mut found = self.maybe_candidates(owner, selector);
        if !selector.is_everything() {
            found.orphans = found.orphans.filtered(|object| selector.matches(object));
        }
        found
    }

    /// Like `candidates`, but the orphans are a superset that the caller still has to match.
    fn maybe_candidates(&self, owner: &Owner, selector: &Selector) -> Candidates<K> {
        let (mut owned, mut orphans) = (Objects::default(), Objects::default());
        let labels = self.table.read(|table| {
            table.maybe_matching_orphans(owner.scope(), selector, &mut orphans);
            table.owned_by(owner, &mut owned)
        });
        Candidates { owned, orphans, labels }
    }

    /// Which objects the owner of `rules` should keep, adopt and release. The same as
    /// [`Rules::plan`] over every object, but it reads only the [candidates](Self::candidates).
    pub fn claim(&self, rules: &Rules<K>) -> Plan<K> {
        self.maybe_claimable(rules).plan(rules)
    }

    /// Returns a superset of the objects that `rules` could claim, without running their filters.
    pub(crate) fn maybe_claimable(&self, rules: &Rules<K>) -> Candidates<K> {
        match rules.selector() {
            _ if rules.is_tied() => self.maybe_tied(rules),
            Some(selector) => self.maybe_candidates(rules.owner(), selector),
            None => Candidates {
                owned: self.owned_by(rules.owner()),
                orphans: Objects::default(),
                labels: Labels::Mixed,
            },
        }
    }

    /// Returns the candidates for [`Rules::tied`], whose children have no controller reference.
    fn maybe_tied(&self, rules: &Rules<K>) -> Candidates<K> {
        let owner = rules.owner();
        let tie = Selector::from_labels([(TIE_KEY, Tie::label(owner))])
            .expect("a digest is a valid label");
        let (mut owned, mut tied, mut free) =
            (Objects::default(), Objects::default(), Objects::default());
        self.table.read(|table| {
            table.owned_by(owner, &mut owned);
            table.maybe_matching_orphans(rules.scope(), &tie, &mut tied);
            if let Some(selector) = rules.selector() {
                table.maybe_matching_orphans(owner.scope(), selector, &mut free);
            }
        });
        let mut orphans = free.filtered(|object| !tie.matches(object));
        for object in &tied {
            if tie.matches(&**object) {
                orphans.push(object);
            }
        }
        Candidates { owned, orphans, labels: Labels::Mixed }
    }

    pub(crate) fn owned_by_any(&self, owners: &[Owner]) -> Objects<K> {
        self.table.collect(|table, found| {
            for owner in owners {
                table.owned_by(owner, found);
            }
        })
    }
}

impl<K> Index<K> {
    /// The number of objects.
    pub fn len(&self) -> usize {
        self.table.read(|table| table.len())
    }

    /// Whether there are no objects.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<K: Resource> Default for Index<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K> fmt::Debug for Index<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index")
            .field("len", &self.len())
            .field("ready", &self.feeds.is_ready(Scope::All))
            .finish_non_exhaustive()
    }
}
