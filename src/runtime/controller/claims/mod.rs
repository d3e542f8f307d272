//! The children of one kind: waking their owners, and a reconcile's steps up to its claim.

mod claimed;
mod writes;

use std::{fmt, hash::Hash, sync::Arc};

use kube_core::{ObjectMeta, Resource, params::ListParams};

pub use self::claimed::Claimed;
use self::writes::{Effect, Progress, Writes};
use super::{Wiring, registry::OwnerRegistry};
use crate::{
    data::{change::Change, meta::MetaExt, selector::Selector},
    rules::claim::{Decision, Goal, Plan, Rules},
    runtime::{
        Error, Failure, Watch, Watchable,
        cache::store::{Cache, CacheEvent, same_object},
        execute::{
            claims::{send_claim, send_let_go},
            endpoint::Endpoint,
        },
        watch::{
            decode::{Decoded, Decoder},
            source::Source,
        },
    },
    sync::index::Index,
};

type RulesOf<O, K> = Arc<dyn Fn(&O) -> Result<Rules<K>, Error> + Send + Sync>;

/// A reconciler's way to the children of kind `K` of owners of kind `O`, from
/// [`Wiring::claims`]. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::runtime::{Children, Error};
/// async fn scale(pods: &Children<ReplicaSet, Pod>, set: &ReplicaSet, pod: &Pod, wanted: usize) -> Result<(), Error> {
///     let Some(mine) = pods.sync(set).await? else { return Ok(()) };
///     for _ in mine.len()..wanted {
///         mine.create(pod).await?;
///     }
///     for newest in mine.iter().skip(wanted) {
///         mine.delete(newest).await?;
///     }
///     Ok(())
/// }
/// ```
///
/// Needs `list`, `watch` and `patch` on the children, `create` and `delete` if you call those,
/// `get` on the owners and, where the cluster enforces it, `update` on their `finalizers`.
pub struct Children<O, K> {
    rules_of: RulesOf<O, K>,
    shared: Arc<Shared<K>>,
}

struct Shared<K> {
    cache: Cache<K>,
    source: Source,
    registry: Arc<OwnerRegistry<Rules<K>, Writes>>,
    owners: Endpoint,
    children: Endpoint,
    /// The children's `apiVersion`.
    api_version: String,
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable> Children<O, K> {
    pub(super) fn new(wiring: &mut Wiring<O>, watch: Watch<K>, rules_of: RulesOf<O, K>) -> Self {
        let registry = Arc::new(OwnerRegistry::new(Arc::clone(&wiring.queue)));
        wiring.owners.listen({
            let (registry, rules_of) = (Arc::clone(&registry), Arc::clone(&rules_of));
            let dyntype = wiring.owners.dyntype.clone();
            move |change| {
                // The reconciler makes the rules again, and meets any error then.
                let rules = |owner: &O| rules_of(owner).ok().and_then(with_selector);
                registry.follow(change, &dyntype, rules);
            }
        });
        let (source, children) = (watch.source.clone(), watch.endpoint(&wiring.field_manager));
        let api_version = K::api_version(&watch.dyntype).into_owned();
        let cache = wiring.add_watch(watch, {
            let registry = Arc::clone(&registry);
            move |event| wake(&registry, event)
        });
        let owners = wiring.endpoint.clone();
        let shared = Shared { cache, source, registry, owners, children, api_version };
        Self { rules_of, shared: Arc::new(shared) }
    }

    /// Adopts and releases for `owner`, and returns the children that it then has.
    ///
    /// `None` means that there is nothing to do now, so return `Action::await_change()`. Either the
    /// owner is being deleted, or the index cannot be trusted yet and the owner is woken when it
    /// can: its namespace is still being listed, or the watch has yet to deliver one of its writes.
    ///
    /// # Errors
    /// If the rules are invalid or have no selector, the watch is down before its first list, a
    /// child does not decode, or a request fails. The number of children is then not known.
    pub async fn sync(&self, owner: &O) -> Result<Option<Claimed<'_, K>>, Error> {
        if owner.meta().is_terminating() {
            return Ok(None);
        }
        let (shared, rules) = (&*self.shared, (self.rules_of)(owner)?);
        let owner = rules.owner();
        let selector = rules.selector().ok_or_else(|| Error::NoSelector(owner.clone()))?;
        let writes = shared.registry.state(owner)?;
        if !shared.cache.is_ready_for(owner)? {
            return Ok(None);
        }
        if let Some(child) = shared.cache.undecodable.owned_by(owner).iter().next() {
            return Err(Error::from(&**child));
        }
        if writes.catch_up(owner, &shared.cache.index, &shared.children).await? == Progress::Behind
        {
            writes.wake_later(owner, &shared.registry.queue);
            return Ok(None);
        }

        let plan = shared.plan(&rules, selector, &writes)?;
        let note = |goal, child: &K| {
            let effect = if goal == Goal::Adopt { Effect::Joined } else { Effect::Released };
            writes.answered(child.meta(), effect);
            writes.wake_later(owner, &shared.registry.queue);
        };
        let children = send_claim(&shared.owners, &shared.children, plan, note).await?;
        Ok(Some(Claimed::new(shared, rules, writes, children)))
    }

    /// Releases all children of `owner`, so that they outlive it. Call it while a finalizer of yours
    /// holds the terminating owner, and remove that on success. It reads a fresh list, not the index.
    ///
    /// **Foreground deletion takes the children at once, finalizer or not.**
    ///
    /// # Errors
    /// If the rules are invalid, a child does not decode, or a request fails.
    pub async fn let_go(&self, owner: &O) -> Result<(), Error> {
        let (shared, rules) = (&*self.shared, (self.rules_of)(owner)?);
        let (owner, mut children) = (rules.owner(), Vec::new());
        for namespace in shared.source.namespaces_within(owner.scope()) {
            let listed = shared.children.list(namespace, ListParams::default()).await;
            let fail =
                |error| Failure::request("list the children of", &owner.object_name(), error);
            for object in listed.map_err(fail)? {
                match Decoder::<K>::new().value(&object).map_err(kube_client::Error::SerdeError)? {
                    Decoded::Object(child) if owner.controls(&*child) => children.push(child),
                    Decoded::Undecodable(bad) if owner.controls(&*bad) => {
                        return Err(Error::from(&*bad));
                    }
                    _ => {}
                }
            }
        }
        Ok(send_let_go(&shared.children, rules.let_go(&children)).await?)
    }

    /// Stops waiting for the watch to deliver the writes of `owner`. That is needed only after
    /// [`Error::Lagging`], if it never will, as when a field selector hides a child.
    pub fn forget(&self, owner: &O) {
        let member = self.shared.registry.find(owner.meta().uid().unwrap_or_default());
        if let Some((owner, writes)) = member {
            writes.forget();
            self.shared.registry.wake(&owner);
        }
    }

    /// All watched objects of the kind. It may lag, so count children with [`sync`](Self::sync).
    pub fn index(&self) -> &Index<K> {
        &self.shared.cache.index
    }
}

impl<K: Resource> Shared<K> {
    fn plan(
        &self,
        rules: &Rules<K>,
        selector: &Selector,
        writes: &Writes,
    ) -> Result<Plan<K>, Error> {
        if self.cache.undecodable.is_empty() {
            let plan = self.cache.index.claim(rules);
            writes.retire_names(&plan.keep);
            return Ok(plan);
        }
        let candidates = self.cache.index.candidates(rules.owner(), selector);
        // The index has only an outdated version of an object that stopped decoding.
        let mut current = Vec::new();
        for object in candidates.iter() {
            match same_object(&self.cache.undecodable, object.meta()) {
                Some(bad) if rules.owner().controls(&*bad) => return Err(Error::from(&*bad)),
                Some(_) => {}
                None => current.push(object),
            }
        }
        let plan = rules.plan(current);
        writes.retire_names(&plan.keep);
        Ok(plan)
    }
}

fn with_selector<K: Resource>(rules: Rules<K>) -> Option<(Selector, Rules<K>)> {
    Some((rules.selector()?.clone(), rules))
}

fn wake<K: Resource>(registry: &OwnerRegistry<Rules<K>, Writes>, event: &CacheEvent<K>) {
    match event {
        CacheEvent::Ready(namespace) => registry.wake_reaching(namespace.as_deref()),
        CacheEvent::Undecodable(change) => {
            wake_controllers(registry, change);
            if let Change::Removed(mended) = change {
                registry.wake_selecting(&**mended, |_| true);
            }
        }
        CacheEvent::Object(change) => {
            wake_controllers(registry, change);
            let Some(orphan) = change.after().filter(|it| it.meta().controller().is_none()) else {
                return;
            };
            let adopts = |rules: &Rules<K>, object: &K| rules.decide(object) == Decision::Adopt;
            registry.wake_selecting(&**orphan, |rules| {
                adopts(rules, orphan) && !change.before().is_some_and(|old| adopts(rules, old))
            });
        }
    }
}

fn wake_controllers<R, T: Resource>(registry: &OwnerRegistry<R, Writes>, change: &Change<T>) {
    let [before, after]: [Option<&ObjectMeta>; 2] =
        [change.before(), change.after()].map(|it| it.map(|object| object.meta()));
    for meta in before.into_iter().chain(after) {
        if let Some((owner, writes)) = meta.controller().and_then(|it| registry.find(&it.uid)) {
            writes.observe(&owner, meta, after);
            registry.wake(&owner);
        }
    }
}

impl<O, K> Clone for Children<O, K> {
    fn clone(&self) -> Self {
        Self { rules_of: Arc::clone(&self.rules_of), shared: Arc::clone(&self.shared) }
    }
}

impl<O, K> fmt::Debug for Children<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Children").field("index", &self.shared.cache.index).finish_non_exhaustive()
    }
}
