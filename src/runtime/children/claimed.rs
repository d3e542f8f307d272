//! [`Claimed`]: one owner's children, with the methods that apply, patch and delete them. Its other
//! methods are in `create.rs` and `scale.rs`.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use kube_core::{
    ObjectMeta, Resource,
    params::{DeleteParams, Patch, Preconditions, PropagationPolicy},
};
use parking_lot::Mutex;
use serde::Serialize;
use smallvec::SmallVec;

use super::{
    applier::{Applier, IfExists},
    record::{Author, Record},
    removal::may_prune,
    state::{ChildrenState, Waiting},
};
use crate::{
    claim::Rules,
    object::{MetaExt, ObjectName},
    runtime::{
        error::{ChildProblem, Error, Failures},
        protocol::Watchable,
        requests::{DeleteReason, Effect, Endpoint, Part, concurrently},
        wiring::{OwnerKind, OwnerState, RoleMatch, Siblings, WatchedKind},
    },
};

type ByName = AHashMap<CompactString, SmallVec<[usize; 1]>>;

/// What all owners share for one call of `Wiring::claims`.
pub(super) struct Shared<K> {
    pub owners: Arc<dyn OwnerKind>,
    pub children: Arc<WatchedKind<K>>,
    pub waiting: Arc<Waiting>,
    pub former_managers: Arc<Mutex<Vec<String>>>,
    /// All roles for this kind of child, one for each call of `Wiring::claims`.
    pub siblings: Arc<Siblings>,
    pub role_number: usize,
}

impl<K: Resource> Shared<K> {
    /// Returns the strongest claim that another role has on `child`.
    pub fn others_match(&self, rules: &Rules<K>, child: &K) -> RoleMatch {
        let recorded = Record::role_of(child.meta());
        self.siblings.strength(self.role_number, rules.owner(), child.meta(), recorded.as_deref())
    }
}

/// An owner's children, oldest first, and the way to write to them. Dereferences to a slice.
///
/// | To | Use |
/// |---|---|
/// | keep a number of pods that are all alike | [`scale_to`](Self::scale_to) |
/// | keep a child with a name as it should be | [`apply`](Self::apply) |
/// | keep a set of them, and no others | [`apply_all`](Self::apply_all) |
/// | keep one that cannot be changed in place | [`create_if_missing`](Self::create_if_missing), [`apply_or_recreate`](Self::apply_or_recreate) |
/// | find, make, change or remove one | [`named`](Self::named), [`create`](Self::create), [`patch`](Self::patch), [`delete`](Self::delete) |
///
/// Only [`Children`](super::Children) makes a `Claimed`, and only once the cache shows the owner's
/// earlier writes, so its count is safe to act on. The slice stays as it is when you write, and the
/// next `sync` shows each write.
pub struct Claimed<'a, K> {
    pub(super) shared: &'a Shared<K>,
    pub(super) rules: Rules<K>,
    pub(super) state: Arc<ChildrenState>,
    pub(super) endpoint: Endpoint,
    /// The owner, in the version that is being reconciled.
    pub(super) owner_state: OwnerState,
    /// Whether to ask the server if the owner is live before the next create, apply or prune.
    pub(super) doubts_owner: AtomicBool,
    pub(super) is_installed: bool,
    pub(super) children: Vec<Arc<K>>,
    /// The positions in `children` by name. A name repeats if the children span namespaces.
    pub(super) by_name: OnceLock<ByName>,
}

impl<K: Watchable> Claimed<'_, K> {
    /// Whether the server has this kind. Only an [optional](crate::runtime::Watch::optional) kind
    /// can be missing. It then has no children, and creates fail. A change wakes the owner.
    pub fn is_installed(&self) -> bool {
        self.is_installed
    }

    /// The child with this name. If several namespaces have one, it is the oldest.
    pub fn named(&self, name: &str) -> Option<&Arc<K>> {
        self.all_named(name).next()
    }

    pub(super) fn all_named(&self, name: &str) -> impl Iterator<Item = &Arc<K>> {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = ByName::with_capacity(self.len());
            for (position, child) in self.iter().enumerate() {
                let name = child.meta().name().unwrap_or_default();
                by_name.entry(name.into()).or_default().push(position);
            }
            by_name
        });
        by_name.get(name).into_iter().flatten().map(|&position| &self.children[position])
    }

    /// Patches `child`, and returns it as the server stored it. A newer object of the same name is
    /// never touched.
    ///
    /// The patch's field manager is the wiring's with `-patch` added, so that a patch and
    /// [`apply`](Self::apply) never remove each other's fields.
    ///
    /// # Errors
    /// If `child` is not the owner's, the cached owner does not decode, or the request fails.
    pub async fn patch(&self, child: &K, patch: &Patch<impl Serialize>) -> Result<K, Error> {
        self.check_controlled(child)?;
        self.state.last_applied.lock().distrust_cache(child.meta());
        let endpoint =
            self.endpoint.writing_as(&format!("{}-patch", self.endpoint.field_manager()));
        let patched = endpoint.patch_by_uid(child.meta(), Part::Whole, patch).await;
        patched.map_err(|error| Error::request("patch", &ObjectName::of(child), error))
    }

    /// Deletes `child`, and in the background whatever it owns. A child that is already gone is no
    /// failure, and a newer object of the same name is never touched.
    ///
    /// # Errors
    /// If `child` is not the owner's, the cached owner does not decode, or the request fails.
    pub async fn delete(&self, child: &K) -> Result<(), Error> {
        self.delete_with(child, PropagationPolicy::Background).await
    }

    /// As [`delete`](Self::delete), with a propagation policy. `Orphan` leaves the child's
    /// dependents. `Foreground` keeps the child, terminating, until they are gone. The call does
    /// not wait for either. The owner is woken when the child is gone.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn delete_with(&self, child: &K, policy: PropagationPolicy) -> Result<(), Error> {
        self.check_controlled(child)?;
        self.send_delete(child.meta(), None, policy, DeleteReason::Named).await.map(drop)
    }

    /// As [`delete`](Self::delete), but only if the server has this version of `child`. After any
    /// change, even to the status, it returns `false`, and the newer version wakes the owner.
    ///
    /// # Errors
    /// As for [`delete`](Self::delete).
    pub async fn delete_if_unchanged(&self, child: &K) -> Result<bool, Error> {
        self.check_controlled(child)?;
        let version = child.meta().resource_version.clone();
        self.send_delete(child.meta(), version, PropagationPolicy::Background, DeleteReason::Named)
            .await
    }

    /// Reports a write to a child that you made with an `Api` of your own, so that the next
    /// `sync` shows it. Pass the server's reply to a create, a replace or a patch.
    pub fn report(&self, written: &impl Resource) {
        self.state.last_applied.lock().distrust_cache(written.meta());
        // The reply does not say which verb it answers, so the cache has to show both effects.
        self.endpoint.note_stored(Effect::Create, written.meta());
        self.endpoint.note_stored(Effect::Update, written.meta());
    }

    pub(super) fn oldest_first(mut self) -> Self {
        fn age(meta: &ObjectMeta) -> impl Ord {
            (&meta.creation_timestamp, &meta.namespace, &meta.name)
        }
        self.children.sort_unstable_by(|one, other| age(one.meta()).cmp(&age(other.meta())));
        self
    }

    pub(super) fn author(&self) -> Author {
        Author {
            owner_uid: self.rules.owner().uid().to_owned(),
            manager: self.endpoint.field_manager().to_owned(),
            role: self.rules.role_name().to_owned(),
        }
    }

    /// Deletes `child` by UID. Returns `false` if it no longer has the given `resource_version`.
    pub(super) async fn send_delete(
        &self,
        child: &ObjectMeta,
        resource_version: Option<String>,
        policy: PropagationPolicy,
        reason: DeleteReason,
    ) -> Result<bool, Error> {
        let name = ObjectName::of_metadata(child);
        self.state.conflicts.lock().forget(&name);
        self.state.last_applied.lock().distrust_cache(child);
        self.state.recent.lock().note_deleted(child.uid().unwrap_or_default());
        let wanted = Preconditions { uid: child.uid.clone(), resource_version };
        let params = DeleteParams { propagation_policy: Some(policy), ..DeleteParams::default() };
        let deleted = self.endpoint.delete(&name, &params.preconditions(wanted), reason).await;
        let is_deleted = deleted.map_err(|error| Error::request("delete", &name, error))?;
        tracing::info!(action = "delete", object = %name, "{}", if is_deleted { "done" } else { "skipped" });
        Ok(is_deleted)
    }

    pub(super) fn check_installed(&self) -> Result<(), Error> {
        if !self.is_installed {
            return Err(Error::NotInstalled(self.shared.children.cache.kind.clone()));
        }
        Ok(())
    }

    fn check_controlled(&self, child: &K) -> Result<(), Error> {
        if !self.rules.is_child(child.meta()) {
            return Err(self.not_a_child(&ObjectName::of(child), ChildProblem::NotControlled));
        }
        self.shared.owners.owner_state(self.rules.owner()).map(drop)
    }

    pub(super) fn not_a_child(&self, object: &ObjectName, problem: ChildProblem) -> Error {
        Error::NotAChild { object: object.clone(), owner: self.rules.owner().clone(), problem }
    }

    /// Creates or updates the child with a forced server-side apply of `desired`, and returns it.
    ///
    /// ```
    /// # use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::ConfigMap};
    /// # use podindex::runtime::{Children, Error};
    /// # async fn reconcile(set: &StatefulSet, maps: &Children<StatefulSet, ConfigMap>, settings: &ConfigMap) -> Result<(), Error> {
    /// let Some(mine) = maps.sync(set).await? else { return Ok(()) };
    /// mine.apply(settings).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// It creates a missing child, undoes an edit by hand, and removes what an earlier apply or
    /// [`create`](Self::create) set and this one does not, unless someone else or a
    /// [`patch`](Self::patch) has set that since. As with `create`, the child is given to the
    /// owner. It also gets the annotation `podindex/applied`, which records who applied it. A
    /// Secret's `stringData` is sent as `data`.
    ///
    /// Where they make the server refuse the apply, two more things are removed: a default that no
    /// manager owns, such as `rollingUpdate` beside `Recreate`, and one of your own list items
    /// whose key, such as a port number, was edited by hand while `desired` stayed the same. If the
    /// apply is refused even so, no field changes.
    ///
    /// **Call it on every reconcile.** After its first call as the leader, it writes nothing until
    /// `desired` changes, or the value of a field that it sets. It reads a changed child from the
    /// server, unless the generation and the metadata show that those fields are the same.
    ///
    /// `None` means that the name is still held by a child of this owner that is terminating, or
    /// that [has finished](crate::claim::Rules::ignore_inactive), which is deleted once any backoff
    /// has passed. The owner is woken when the child is gone. A live child is never deleted.
    ///
    /// # Errors
    /// As for `create`, and if `desired` has no name. Also:
    ///
    /// - [`Error::NameTaken`] if the name is someone else's, whose object is left alone;
    /// - [`Error::Clash`] if the server refuses `desired` beside a field that someone else set;
    /// - [`Error::Immutable`] if the child cannot be changed in this way;
    /// - [`Error::Contested`] if someone else keeps undoing the apply.
    pub async fn apply(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, IfExists::Update)?.run().await
    }

    /// As [`apply`](Self::apply), but a child that cannot be changed in place is deleted and
    /// created again, as a Job has to be. That deletes its dependents, but a StatefulSet's pods and
    /// claims pass to its successor.
    ///
    /// The child is deleted only if its record shows that this role applied it, with other contents
    /// than `desired` has, and if no other manager has set a field that it would lose. A
    /// PersistentVolumeClaim, a PersistentVolume, a Namespace or a CRD is never deleted. A dry run
    /// must also show that the server would accept the new child beside the old, so a quota must
    /// have room for both.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply), and [`Error::Finalizing`].
    pub async fn apply_or_recreate(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, IfExists::UpdateOrRecreate)?.run().await
    }

    /// As [`apply`](Self::apply), but an existing child is returned as it is, with no request if it
    /// is cached. Use it for pods and volumes, of which little can be changed. If new pods keep
    /// failing at once, it replaces them with the backoff of [`scale_to`](Self::scale_to). Its
    /// children are never pruned.
    ///
    /// # Errors
    /// As for [`create`](Self::create), and if `desired` has no name.
    pub async fn create_if_missing(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, IfExists::Keep)?.run().await
    }

    /// [Applies](Self::apply) each of `wanted`, up to 16 at once, and then **deletes** (prunes) the
    /// other children that this role has applied for this owner, as their records show. Returns the
    /// wanted children, without any for which `apply` gives `None`.
    ///
    /// Nothing is deleted in a namespace where one of `wanted` has failed or is not there yet,
    /// since it may be meant to replace another. Deleting also stops once the owner's spec changes.
    /// To move a child to another [role](crate::claim::Rules::role), apply it in that role first.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use podindex::runtime::{Claimed, Error};
    /// # async fn keep(mine: Claimed<'_, ConfigMap>, names: &[String], map: fn(&String) -> Result<ConfigMap, Error>) -> Result<(), Error> {
    /// let wanted: Vec<ConfigMap> = names.iter().map(map).collect::<Result<_, _>>()?;
    /// mine.apply_all(&wanted).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for `apply` and [`delete`](Self::delete), and [`Error::Finalizing`], with
    /// [`Error::Several`] for more than one. An error stops no other apply. If one of `wanted`
    /// [cannot be a child](Error::NotAChild) or repeats a name, nothing is deleted anywhere.
    pub async fn apply_all<D: Resource + Serialize>(
        &self,
        wanted: &[D],
    ) -> Result<Vec<Arc<K>>, Error> {
        let mut errors = Vec::new();
        let mut appliers = Vec::new();
        let mut names = AHashSet::new();
        for desired in wanted {
            match Applier::new(self, desired, IfExists::UpdateInSet) {
                Ok(applier) if names.insert(applier.name.clone()) => appliers.push(applier),
                Ok(applier) => errors.push(self.not_a_child(&applier.name, ChildProblem::Repeated)),
                Err(error) => errors.push(error),
            }
        }
        let are_all_valid = errors.is_empty();

        let mut applied = Vec::new();
        let mut incomplete = AHashSet::new();
        let run = async |applier: Applier<'_, K>| {
            (applier.name.namespace().map(str::to_owned), applier.run().await)
        };
        for (namespace, outcome) in concurrently(appliers.into_iter().map(run).collect()).await {
            match outcome {
                Ok(Some(child)) => applied.push(child),
                outcome => {
                    errors.extend(outcome.err());
                    incomplete.insert(namespace);
                }
            }
        }
        for child in self {
            let is_wanted = names.contains(&ObjectName::of(&**child));
            if are_all_valid && !is_wanted && !incomplete.contains(&child.meta().namespace) {
                errors.extend(self.prune(child).await.err());
            }
        }
        Failures::check(errors)?;
        Ok(applied)
    }

    /// Deletes a child that is no longer desired, if its record shows that this role applied it.
    async fn prune(&self, child: &K) -> Result<(), Error> {
        let meta = child.meta();
        if meta.is_terminating() || !may_prune(&self.author(), meta) || !self.is_spec_unchanged()? {
            return Ok(());
        }
        // The record does not tell apart roles that have the same name, or none. So refuse if it
        // names another role too, or if this role is unnamed and another could have the child.
        let others = self.shared.others_match(&self.rules, child);
        if others == RoleMatch::Recorded
            || (others != RoleMatch::None && self.rules.role_name().is_empty())
        {
            return Err(self.not_a_child(&ObjectName::of(child), ChildProblem::AmbiguousRole));
        }
        self.check_live().await?;
        // Delete only this version, since the child may just have been orphaned or changed roles.
        let version = meta.resource_version.clone();
        self.send_delete(meta, version, PropagationPolicy::Background, DeleteReason::Pruned)
            .await?;
        Ok(())
    }

    /// Whether the owner still has the spec that this reconcile is acting on.
    pub(super) fn is_spec_unchanged(&self) -> Result<bool, Error> {
        let now = self.shared.owners.owner_state(self.rules.owner())?;
        Ok(now.is_some_and(|now| now.has_spec_of(&self.owner_state)))
    }
}

impl<K> Deref for Claimed<'_, K> {
    type Target = [Arc<K>];

    fn deref(&self) -> &[Arc<K>] {
        &self.children
    }
}

impl<'a, K> IntoIterator for &'a Claimed<'_, K> {
    type Item = &'a Arc<K>;
    type IntoIter = std::slice::Iter<'a, Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        self.children.iter()
    }
}

impl<K: Resource> fmt::Debug for Claimed<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} children of {}", self.len(), self.rules.owner())
    }
}
