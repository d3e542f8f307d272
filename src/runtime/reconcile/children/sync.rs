//! A reconcile's steps up to its claim.

use std::{fmt, hash::Hash, sync::Arc};

use kube_core::{Resource, params::ListParams};

use super::claimed::{Claimed, Family, Parent};
use crate::{
    data::{meta::MetaExt, selector::Selector},
    rules::claim::{Decision, Plan, Rules},
    runtime::{
        cache::{Watch, store::same_object},
        error::Error,
        reconcile::wiring::Wiring,
        track::writes::Progress,
        wake::{
            parties::Bond,
            role::{Interest, Role},
        },
        watch::decode::{Decoded, Decoder, Watchable},
        write::{
            claims::{send_claim, send_let_go},
            failure::Failure,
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
    role: Arc<Role<Rules<K>, Parent>>,
    family: Arc<Family<K>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes the objects of `children` claimable, under the rules that `rules_of` gives for each
    /// owner. Call it once for each kind of child.
    ///
    /// An owner is woken when one of its children changes, and when an orphan that it would adopt
    /// does. An error from `rules_of` changes nothing, and comes out of [`Children::sync`].
    pub fn claims<K: Watchable>(
        &mut self,
        children: Watch<K>,
        rules_of: impl Fn(&O) -> Result<Rules<K>, Error> + Send + Sync + 'static,
    ) -> Children<O, K> {
        let rules_of: RulesOf<O, K> = Arc::new(rules_of);
        // The reconciler makes the rules again, and meets any error then.
        let valid_rules = Arc::clone(&rules_of);
        let role = self.add_role(move |owner| valid_rules(owner).ok(), Parent::new);
        let waker = Arc::clone(&role);
        let children = self.add_watch(children, move |event| _ = waker.wake(event));
        let family = Arc::new(Family { owners: self.owners.clone(), children });
        Children { rules_of, role, family }
    }
}

impl<K: Resource> Interest<K> for Rules<K> {
    const BOND: Bond = Bond::Control;

    fn selector(&self) -> Option<&Selector> {
        self.selector()
    }

    fn minds(&self, _: &K, new: &K) -> bool {
        new.meta().controller().is_some() || self.decide(new) == Decision::Adopt
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable> Children<O, K> {
    /// Adopts and releases for `owner`, and returns the children that it then has.
    ///
    /// `None` means that there is nothing to do now, so return `Action::await_change()`. Either the
    /// owner is being deleted, or the index cannot be trusted yet and the owner is woken when it
    /// can: its namespace is still being listed, or a watch has yet to deliver one of its writes, of
    /// whatever kind.
    ///
    /// # Errors
    /// If the rules are invalid or have no selector, the watch is down before its first list, the
    /// owner or a child does not decode, or a request fails. The number of children is then not known.
    pub async fn sync(&self, owner: &O) -> Result<Option<Claimed<'_, K>>, Error> {
        if owner.meta().is_terminating() {
            return Ok(None);
        }
        let Family { owners, children } = &*self.family;
        let rules = (self.rules_of)(owner)?;
        let owner = rules.owner();
        let selector = rules.selector().ok_or_else(|| Error::NoSelector(owner.clone()))?;
        let parent = self.role.state(owner.uid());
        let parent = parent.ok_or_else(|| Error::UnknownOwner(owner.clone()))?;
        if !owners.is_live(owner)?
            || !children.is_ready_for(owner)?
            || parent.writes.catch_up().await? == Progress::Behind
        {
            return Ok(None);
        }
        let plan = self.plan(&rules, selector)?;
        parent.creates.lock().retire_names(&plan.keep);
        let endpoint = children.writing_for(&parent.writes);
        let claimed = send_claim(owners.endpoint(), &endpoint, plan).await?;
        Ok(Some(Claimed::new(&self.family, rules, parent, endpoint, claimed)))
    }

    /// Releases all children of `owner`, so that they outlive it. Call it while a finalizer of yours
    /// holds the terminating owner, and remove that on success. It reads a fresh list, not the index.
    ///
    /// **Foreground deletion takes the children at once, finalizer or not.**
    ///
    /// # Errors
    /// If the rules are invalid, the owner or a child does not decode, or a request fails.
    pub async fn let_go(&self, owner: &O) -> Result<(), Error> {
        let Family { owners, children } = &*self.family;
        let rules = (self.rules_of)(owner)?;
        let owner = rules.owner();
        owners.is_live(owner)?;
        let decoder = Decoder::<K>::new();
        let mut found = Vec::new();
        for namespace in children.source.namespaces_within(owner.scope()) {
            let keep_if_child = |object| {
                let object = decoder.value(&object).map_err(kube_client::Error::SerdeError)?;
                if object.meta().controller().is_some_and(|it| it.uid == owner.uid()) {
                    found.push(object);
                }
                Ok(())
            };
            let listed =
                children.endpoint.list(namespace, ListParams::default(), keep_if_child).await;
            listed
                .map_err(|it| Failure::request("list the children of", &owner.object_name(), it))?;
        }
        let found: Vec<_> =
            found.into_iter().map(Decoded::into_result).collect::<Result<_, _>>()?;
        Ok(send_let_go(&children.endpoint, rules.let_go(&found)).await?)
    }

    /// Stops waiting for the watch to deliver the writes of `owner`. That is needed only after
    /// [`Error::Lagging`], if it never will, as when a field selector hides a child.
    pub fn forget(&self, owner: &O) {
        if let Some(parent) = self.role.state(owner.meta().uid().unwrap_or_default()) {
            parent.writes.forget();
        }
    }

    /// All watched objects of the kind. It may lag, so count children with [`sync`](Self::sync).
    pub fn index(&self) -> &Index<K> {
        &self.family.children.cache.index
    }

    fn plan(&self, rules: &Rules<K>, selector: &Selector) -> Result<Plan<K>, Error> {
        let cache = &self.family.children.cache;
        if cache.undecodable.is_empty() {
            return Ok(cache.index.claim(rules));
        }
        if let Some(child) = cache.undecodable.owned_by(rules.owner()).iter().next() {
            return Err(Arc::clone(child).into());
        }
        // The index has only an outdated version of an object that stopped decoding.
        let candidates = cache.index.candidates(rules.owner(), selector);
        let mut current = Vec::new();
        for object in candidates.iter() {
            match same_object(&cache.undecodable, object.meta()) {
                Some(bad) if rules.owner().controls(&*bad) => return Err(bad.into()),
                Some(_) => {}
                None => current.push(object),
            }
        }
        Ok(rules.plan(current))
    }
}

impl<O, K> Clone for Children<O, K> {
    fn clone(&self) -> Self {
        Self {
            rules_of: self.rules_of.clone(),
            role: self.role.clone(),
            family: self.family.clone(),
        }
    }
}

impl<O, K> fmt::Debug for Children<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = &self.family.children.cache.index;
        f.debug_struct("Children").field("index", index).finish_non_exhaustive()
    }
}
