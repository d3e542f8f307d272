//! [`Children`], and its `sync`: waits until the caches can be trusted, adopts and releases, and
//! returns an owner's children.

use std::{
    fmt,
    hash::Hash,
    sync::{Arc, OnceLock, atomic::Ordering},
    time::Duration,
};

use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use kube_runtime::watcher::Config;

use super::{
    adoption::{send_claim, send_releases, update_references},
    cache::{ChildIndex, check_decodable, keep_rules, plan},
    claimed::{Claimed, Shared},
    record::Record,
    state::{ChildrenState, Waiting},
};
use crate::{
    claim::{Decision, Plan, Rules, tie::Tie},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::{Decoded, Watchable},
        requests::{ALL_WRITES, now},
        watch::Watch,
        wiring::{
            Affected, Interest, OwnerState, Role, RoleMatch, Versions, Wiring, may_reconcile,
        },
    },
    selector::Selector,
};

/// How often an owner polls for the first list of other namespaces, since that does not wake it.
const LISTING_INTERVAL: Duration = Duration::from_secs(1);

type RulesOf<O, K> = Arc<dyn Fn(&O) -> Result<Rules<K>, Error> + Send + Sync>;

/// Reads and writes the children of kind `K` that owners of kind `O` have. Get it from
/// [`Wiring::claims`]. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::runtime::{Children, Error};
/// async fn scale(pods: &Children<ReplicaSet, Pod>, set: &ReplicaSet, pod: &Pod, wanted: usize) -> Result<(), Error> {
///     let Some(mine) = pods.sync(set).await? else { return Ok(()) };
///     mine.scale_to(wanted, pod).await
/// }
/// ```
///
/// Needs `list`, `watch`, `create`, `patch` and `delete` on the children, `get` on the owners, and
/// `update` on their `finalizers`. A cluster that checks owner references against roles asks for
/// `delete` to adopt or release.
#[derive(Educe)]
#[educe(Clone)]
pub struct Children<O, K> {
    rules_of: RulesOf<O, K>,
    role: Arc<Role<Rules<K>, ChildrenState>>,
    shared: Arc<Shared<K>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes the objects of `children` claimable, under the rules that `rules_of` gives for each
    /// owner. Call it once for each kind of child, or several times to split a kind into roles,
    /// such as primary and replica pods. No role releases a child that another one would keep.
    ///
    /// An owner is woken when one of its children changes, and when an orphan that it would adopt
    /// does. An error from `rules_of` changes nothing, and comes out of [`Children::sync`].
    pub fn claims<K: Watchable>(
        &mut self,
        children: Watch<K>,
        rules_of: impl Fn(&O) -> Result<Rules<K>, Error> + Send + Sync + 'static,
    ) -> Children<O, K> {
        let rules_of: RulesOf<O, K> = Arc::new(rules_of);
        let role =
            Role::new(&self.owner_store.queue, &K::kind(&children.dyntype), ChildrenState::new);
        let (members, make_rules) = (Arc::clone(&role), Arc::clone(&rules_of));
        // An error is dropped here, since `sync` builds the rules again and reports it.
        self.owner_store
            .listen(move |event| _ = members.follow(event, |owner| make_rules(owner).ok()));
        let waker = Arc::clone(&role);
        let kind = (K::group(&children.dyntype).into(), K::kind(&children.dyntype).into());
        let waiting = Arc::<Waiting>::default();
        let waiting_for_names = Arc::clone(&waiting);
        let keep_rules = keep_rules(O::kind(&self.owner_store.dyntype).into(), &role);
        let children = self.add_watch(children.keeping(keep_rules), move |event| {
            waker.wake(event);
            waiting_for_names.wake(event);
        });
        let siblings = Arc::clone(self.siblings.entry(kind).or_default());
        let shared = Shared {
            owners: self.owners.clone(),
            role_number: siblings.add(&role, children.cache.index.clone()),
            siblings,
            children,
            waiting,
            former_managers: Arc::clone(&self.former_managers),
        };
        Children { rules_of, role, shared: Arc::new(shared) }
    }
}

impl<K: Resource> Interest<K> for Rules<K> {
    fn affected(versions: Versions<'_>) -> Vec<Affected<'_>> {
        let mut affected = Vec::new();
        for meta in versions.iter() {
            if let Some(controller) = meta.controller() {
                affected.push(Affected::Uid(controller.uid.clone()));
            } else if let Some(tie) = Tie::of(meta) {
                affected
                    .push(Affected::Naming(ObjectName::new(tie.namespace.as_deref(), &tie.name)));
            }
        }
        let orphan = versions.after.filter(|after| after.controller().is_none());
        affected.extend(orphan.map(Affected::Selecting));
        affected
    }

    fn selector(&self) -> Option<&Selector> {
        self.selector()
    }

    fn names(&self) -> Vec<ObjectName> {
        Vec::from_iter(self.is_tied().then(|| self.owner().object_name()))
    }

    fn is_affected_by(&self, old: &K, new: &K) -> bool {
        new.meta().controller().is_some()
            || self.is_child(old.meta())
            || self.is_child(new.meta())
            || self.decide(new) == Decision::Adopt
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable> Children<O, K> {
    /// Adopts and releases for `owner`, and returns the children that it then has. It also moves
    /// their owner references to the owner's API version.
    ///
    /// `None` means that there is nothing to do now, so return `Action::await_change()`. That is so
    /// if the owner is being deleted, and in the cases below. The owner is woken when one of these
    /// ends:
    ///
    /// - its namespace is still being listed;
    /// - a watch has yet to deliver one of its writes, to a child of any kind or to itself;
    /// - `owner` is a version from before such a write;
    /// - this replica stands by.
    ///
    /// # Errors
    /// If the rules are invalid, the watch is down before its first list, the owner or a child does
    /// not decode, or a request fails. The number of children is then not known.
    pub async fn sync(&self, owner: &O) -> Result<Option<Claimed<'_, K>>, Error> {
        if owner.meta().is_terminating() {
            return Ok(None);
        }
        let Some(mut claimed) = self.begin(owner).await? else { return Ok(None) };
        let mut plan = plan(&self.shared.children, &claimed.endpoint, &claimed.rules).await?;
        claimed.state.names.lock().retire(&plan.keep);
        claimed.state.last_applied.lock().keep_only(plan.keep.iter().map(|child| child.meta()));
        claimed.state.conflicts.lock().forget_ended(now());
        if self.shared.siblings.has_several_roles() {
            self.leave_to_other_roles(&claimed.rules, &mut plan);
        }
        claimed.children =
            send_claim(self.shared.owners.endpoint(), &claimed.endpoint, plan).await?;
        let Claimed { endpoint, rules, .. } = &claimed;
        if rules.is_tied() {
            let tied = self.shared.children.cache.index.maybe_claimable(rules).orphans;
            update_references(endpoint, &tied, |child| rules.references_without_owner(child))
                .await?;
        }
        // Update owner references only once, or two controllers that watch the owner at different
        // API versions would undo each other for ever.
        if !claimed.state.has_current_references.load(Ordering::Relaxed) {
            let controlled = self.index().owned_by(rules.owner());
            let updated = |child: &K| rules.updated_references(child.meta());
            let is_done = update_references(endpoint, &controlled, updated).await?;
            claimed.state.has_current_references.store(is_done, Ordering::Relaxed);
        }
        Ok(Some(claimed.oldest_first()))
    }

    /// The children that a terminating `owner` still has, for an orderly shutdown while a finalizer
    /// of yours holds it. They include those that have finished or are terminating, and can be
    /// patched and deleted. Nothing is adopted, released or created.
    ///
    /// `None` means that the index cannot be trusted yet, as for [`sync`](Self::sync).
    ///
    /// # Errors
    /// As for `sync`.
    pub async fn remaining(&self, owner: &O) -> Result<Option<Claimed<'_, K>>, Error> {
        let Some(mut claimed) = self.begin(owner).await? else { return Ok(None) };
        let cache = &self.shared.children.cache;
        let (undecodable, whole) = cache.in_one_state(|| {
            (cache.undecodable(claimed.rules.scope()), cache.index.maybe_claimable(&claimed.rules))
        });
        check_decodable(&undecodable, &claimed.rules)?;
        let is_child = |child: &&Arc<K>| {
            claimed.rules.is_child(child.meta()) && self.is_in_role(&claimed.rules, child)
        };
        let children = whole.iter().filter(is_child).cloned().collect();
        claimed.children = children;
        Ok(Some(claimed.oldest_first()))
    }

    /// Releases this role's children of `owner`, so that they outlive it. Call it while a finalizer
    /// of yours holds the terminating owner, and remove that on success. It lists the children from
    /// the server.
    ///
    /// Foreground deletion takes the children at once, finalizer or not. Only those of
    /// [tied](Rules::tied) rules survive that.
    ///
    /// # Errors
    /// If the rules are invalid, the owner or a child does not decode, or a request fails. Also if
    /// the list may lack a child: while an earlier write may yet be stored, or the server does not
    /// serve a kind whose CustomResourceDefinition may still exist.
    pub async fn let_go(&self, owner: &O) -> Result<(), Error> {
        let Shared { owners, children, .. } = &*self.shared;
        let rules = (self.rules_of)(owner)?;
        let owner = rules.owner();
        owners.owner_state(owner)?;
        let endpoint = match self.role.state(owner.uid()) {
            Some(state) => children.endpoint_recording_in(&state.expectations),
            None => children.endpoint.clone(),
        };
        if endpoint.may_yet_store(|_| true) {
            let unknown = kube_client::Error::Service("an earlier write may yet be stored".into());
            return Err(Error::request("list the children of", &owner.object_name(), unknown));
        }
        let mut found = self.list_children(owner).await?;
        found.retain(|child| self.is_in_role(&rules, child));
        let plan = self.shared.siblings.with_all_finalizers(&rules).let_go(&found);
        Ok(send_releases(&endpoint, &plan.release).await.close()?)
    }

    /// Drops the expectations of `owner`, so it stops waiting for its writes. Needed only after
    /// [`Error::Lagging`], if the watch will never show them, as when a field selector hides them.
    pub fn forget(&self, owner: &O) {
        if let Some(state) = self.role.state(owner.meta().uid().unwrap_or_default()) {
            state.expectations.forget();
        }
    }

    /// The cached children. The cache may lag, so count children with [`sync`](Self::sync).
    pub fn index(&self) -> ChildIndex<'_, K> {
        ChildIndex(&self.shared.children.cache)
    }

    async fn list_children(&self, owner: &Owner) -> Result<Vec<Arc<K>>, Error> {
        let children = &self.shared.children;
        let mut found = Vec::new();
        let uid = owner.uid().to_owned();
        let is_child = move |child: &ObjectMeta| {
            child.controller().is_some_and(|controller| controller.uid == uid)
        };
        let decoder = children.decoder.clone().only(Some(Arc::new(is_child)));
        let fail = |error| Error::request("list the children of", &owner.object_name(), error);
        for namespace in children.namespaces_for(owner)? {
            let keep = |child: Decoded<K>| found.extend(child.into_result());
            let list = children.endpoint.api.list(namespace, Config::default(), &decoder, keep);
            let is_served = list.await.map_err(fail)?;
            if !is_served {
                children.endpoint.api.check_undefined().await.map_err(fail)?;
            }
        }
        Ok(found.into_iter().collect::<Result<_, _>>()?)
    }

    /// Runs the checks that `sync` and `remaining` share. The result has no children yet.
    async fn begin(&self, given: &O) -> Result<Option<Claimed<'_, K>>, Error> {
        let Shared { owners, children, .. } = &*self.shared;
        let rules = (self.rules_of)(given)?;
        let owner = rules.owner();
        let state = self.role.state(owner.uid());
        let state = state.ok_or_else(|| Error::UnknownOwner(owner.clone()))?;
        let endpoint = children.endpoint_recording_in(&state.expectations);
        self.check_sees_releases(&rules)?;
        if !children.readiness.is_ready_in(rules.scope(), owner)? {
            if rules.scope() != owner.scope() {
                state.expectations.wake_at(now() + LISTING_INTERVAL);
            }
            return Ok(None);
        }
        if !may_reconcile(&**owners, &state.expectations, owner, given.meta(), ALL_WRITES).await? {
            return Ok(None);
        }
        let is_installed = !children.is_absent(rules.scope());
        let owner_state = OwnerState::of(given.meta());
        let is_live = |uid: &str| {
            children.cache.index.by_uid(uid).is_some_and(|child| !child.meta().is_terminating())
        };
        let doubts_owner =
            state.recent.lock().begin_reconcile(owner_state.generation, is_live, now()).into();
        Ok(Some(Claimed {
            doubts_owner,
            shared: &self.shared,
            rules,
            state,
            endpoint,
            owner_state,
            is_installed,
            children: Vec::new(),
            by_name: OnceLock::new(),
        }))
    }

    /// Fails if the watch has a label selector and the rules release by label. To such a watch, a
    /// child that loses its label looks deleted, so it would never be released.
    fn check_sees_releases(&self, rules: &Rules<K>) -> Result<(), Error> {
        let watched = &self.shared.children;
        let releases = !rules.never_releases()
            && rules.selector().is_some_and(|selector| !selector.is_everything());
        match &watched.source.config.label_selector {
            Some(selector) if releases && !selector.is_empty() => Err(Error::WatchedByLabel {
                kind: watched.cache.kind.clone(),
                selector: selector.clone(),
            }),
            _ => Ok(()),
        }
    }

    /// Takes out of `plan` the children that belong to another role in this kind.
    fn leave_to_other_roles(&self, rules: &Rules<K>, plan: &mut Plan<K>) {
        let is_unclaimed = |child: &K| self.shared.others_match(rules, child) == RoleMatch::None;
        plan.keep.retain(|child| self.is_in_role(rules, child));
        // Rules that tie children by label also adopt what the owner controls in another role.
        plan.adopt
            .objects
            .retain(|child| child.meta().controller().is_none() || is_unclaimed(child));
        plan.release.retain(|release| is_unclaimed(&release.object));
        let rules = self.shared.siblings.with_all_finalizers(rules);
        for release in &mut plan.release {
            *release = rules.release(&release.object, release.reason);
        }
    }

    /// Whether `child` is this role's, and not another's of the same kind. It goes to the role that
    /// its record names or whose selector matches it, or else to a role for named children.
    fn is_in_role(&self, rules: &Rules<K>, child: &K) -> bool {
        if Record::role_of(child.meta()).is_some_and(|role| role == rules.role_name()) {
            return true;
        }
        if !rules.never_releases()
            && rules.selector().is_some_and(|selector| selector.matches(child))
        {
            return rules.passes_filters(child)
                || self.shared.others_match(rules, child) == RoleMatch::None;
        }
        match self.shared.others_match(rules, child) {
            RoleMatch::None => true,
            RoleMatch::Possible => rules.never_releases() && rules.passes_filters(child),
            RoleMatch::Selected | RoleMatch::Recorded => false,
        }
    }
}

impl<O, K> fmt::Debug for Children<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = &self.shared.children.cache.index;
        f.debug_struct("Children").field("index", index).finish_non_exhaustive()
    }
}

/// [`Children::sync`] for a tuple of up to twelve kinds. It returns all of them or none.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::StatefulSet as Db, core::v1::{Pod, Service}};
/// use podindex::runtime::{Children, Error, SyncAll};
///
/// async fn count(db: &Db, pods: &Children<Db, Pod>, services: &Children<Db, Service>) -> Result<(), Error> {
///     let Some((pods, services)) = (pods, services).sync(db).await? else { return Ok(()) };
///     println!("{} pods and {} Services", pods.len(), services.len());
///     Ok(())
/// }
/// ```
pub trait SyncAll<O> {
    /// A tuple with a [`Claimed`] for each.
    type Claimed;

    /// `None` means that there is nothing to do now, as for [`Children::sync`].
    ///
    /// # Errors
    /// The first error of any of the calls.
    fn sync(self, owner: &O) -> impl Future<Output = Result<Option<Self::Claimed>, Error>> + Send;
}

/// Implements `SyncAll` for the tuple of all arguments, and for each shorter one down to a pair.
macro_rules! implement {
    ($last:ident $last_kind:ident) => {};
    ($first:ident $first_kind:ident, $($rest:ident $rest_kind:ident),+) => {
        implement!(@one $first $first_kind, $($rest $rest_kind),+);
        implement!($($rest $rest_kind),+);
    };
    (@one $($children:ident $kind:ident),+) => {
        impl<'a, O, $($kind: Watchable),+> SyncAll<O> for ($(&'a Children<O, $kind>),+)
        where
            O: Watchable<DynamicType: Eq + Hash>,
        {
            type Claimed = ($(Claimed<'a, $kind>),+);

            async fn sync(self, owner: &O) -> Result<Option<Self::Claimed>, Error> {
                let ($($children),+) = self;
                $(let Some($children) = $children.sync(owner).await? else { return Ok(None) };)+
                Ok(Some(($($children),+)))
            }
        }
    };
}

implement!(a A, b B, c C, d D, e E, f F, g G, h H, i I, j J, k K, l L);
