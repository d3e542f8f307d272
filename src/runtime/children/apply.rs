//! Keeping children that have names.

use std::{hash::Hash, sync::Arc};

use ahash::AHashSet;
use kube_core::{Resource, params::PropagationPolicy};
use serde::Serialize;

use super::{
    applier::{Applier, Existing},
    claimed::{Claimed, FormerManagers},
    removal::may_prune,
    siblings::RoleMatch,
};
use crate::{
    object::{MetaExt, ObjectName},
    runtime::{
        error::{ChildProblem, Error},
        protocol::decode::Watchable,
        requests::endpoint::Grounds,
        wiring::Wiring,
    },
};

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Names a field manager under which an earlier release wrote its children. The next [`Claimed::apply`] to
    /// each child takes over that manager's fields, and so removes those that it does not set. That happens once
    /// for each child. Finalizers, owner references and what was written through a subresource such as `scale`
    /// stay. The wiring's own name needs no call.
    ///
    /// A kube client that names no manager and sends no user agent writes as `unknown`. So does any other such
    /// client, and the takeover cannot tell their fields from yours.
    pub fn former_field_manager(&mut self, manager: &str) {
        self.extensions.get_or_insert_default::<FormerManagers>().lock().push(manager.to_owned());
    }
}

impl<K: Watchable> Claimed<'_, K> {
    /// Creates or updates the child to match `desired`, with a forced server-side apply, and returns it.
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
    /// [`create`](Self::create) set and this one does not, unless someone else or a [`patch`](Self::patch) has
    /// set that since. As with `create`, the child is given to the owner. It also gets the annotation
    /// `podindex/applied`, which records who applied it. A Secret's `stringData` is sent as `data`.
    ///
    /// Where they make the server refuse the apply, two more things are removed: a default that no manager
    /// owns, such as `rollingUpdate` beside `Recreate`, and one of your own list items that has been renumbered
    /// by hand while `desired` has stayed the same. A refused apply changes no field.
    ///
    /// **Call it on every reconcile.** After its first call as the leader, it writes nothing until `desired`
    /// changes, or the value of a field that it sets. It reads a changed child from the server, unless the
    /// generation and the metadata show that those fields are the same.
    ///
    /// `None` means that the name is still held by a child of this owner that is terminating, or that
    /// [has finished](crate::claim::Rules::ignore_inactive) and has now been deleted. The owner is
    /// woken when that is gone. A live child is never deleted.
    ///
    /// # Errors
    /// As for `create`, and if `desired` has no name. Also:
    ///
    /// - [`Error::NameTaken`] if the name is someone else's, whose object is left alone;
    /// - [`Error::Clash`] if the server refuses `desired` beside a field that someone else has set;
    /// - [`Error::Immutable`] if the child cannot be changed in this way;
    /// - [`Error::Contested`] if someone else keeps undoing the apply.
    pub async fn apply(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::Update)?.run().await
    }

    /// The same, but a child that cannot be changed in place is deleted and made again, as a Job has to be.
    /// That takes its dependents with it, but a StatefulSet's pods and claims pass to its successor.
    ///
    /// It is deleted only if its record shows that this role applied it, and with other contents than
    /// `desired` has, and if no other manager has set any of those. A claim, a volume, a namespace or a CRD never
    /// is. The labels and annotations of others go with it. A dry run must also show that the server would take the
    /// new child beside the old, so a quota must have room for both.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply), and [`Error::Finalizing`].
    pub async fn apply_or_recreate(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::UpdateOrRecreate)?.run().await
    }

    /// The same, but a child that exists is returned as it is, with no request. Use it for pods and
    /// volumes, of which little can be changed. If new pods keep failing at once, it replaces them after
    /// the growing waits of [`scale_to`](Self::scale_to). It writes no record, so its children are never pruned.
    ///
    /// # Errors
    /// As for [`create`](Self::create), and if `desired` has no name.
    pub async fn create_if_missing(
        &self,
        desired: &(impl Resource + Serialize),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::Keep)?.run().await
    }

    /// [Applies](Self::apply) each of `wanted`, and then **deletes** the other children that this role has
    /// applied for this owner, as their records show. Returns the wanted children, without any for which `apply`
    /// gives `None`.
    ///
    /// Nothing is deleted in a namespace where one of `wanted` has failed or is not there yet, since that may be
    /// meant to replace another. Deleting also stops once the owner's spec has changed. To move a child from one
    /// [role](crate::claim::Rules::role) to another, apply it in the new one first.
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
    /// As for `apply` and [`delete`](Self::delete), and [`Error::Finalizing`], with [`Error::Several`] for more
    /// than one. An error stops no other apply. If one of `wanted` [cannot be a child](Error::NotAChild) or
    /// repeats a name, nothing is deleted in any namespace.
    pub async fn apply_all<D: Resource + Serialize>(
        &self,
        wanted: &[D],
    ) -> Result<Vec<Arc<K>>, Error> {
        let mut errors = Vec::new();
        let mut appliers = Vec::new();
        let mut names = AHashSet::new();
        for desired in wanted {
            match Applier::new(self, desired, Existing::UpdateInSet) {
                Ok(applier) if names.insert(applier.name.clone()) => appliers.push(applier),
                Ok(applier) => errors.push(self.not_a_child(&applier.name, ChildProblem::Repeated)),
                Err(error) => errors.push(error),
            }
        }
        let is_whole = errors.is_empty();

        let mut applied = Vec::new();
        let mut incomplete = AHashSet::new();
        for applier in appliers {
            let namespace = applier.name.namespace().map(str::to_owned);
            match applier.run().await {
                Ok(Some(child)) => applied.push(child),
                outcome => {
                    errors.extend(outcome.err());
                    incomplete.insert(namespace);
                }
            }
        }
        for child in self.iter().filter(|child| !names.contains(&ObjectName::of(&***child))) {
            if is_whole && !incomplete.contains(&child.meta().namespace) {
                errors.extend(self.prune(child).await.err());
            }
        }
        if errors.len() > 1 {
            return Err(Error::Several(errors));
        }
        errors.pop().map_or(Ok(applied), Err)
    }

    async fn prune(&self, child: &K) -> Result<(), Error> {
        let (meta, (siblings, role)) = (child.meta(), self.siblings);
        if meta.is_terminating() || !may_prune(&self.author(), meta) || !self.is_still_wanted()? {
            return Ok(());
        }
        // Roles with the same name, or with none, write the same record.
        let rival = siblings.strength(*role, self.rules.owner(), meta);
        if rival == RoleMatch::Recorded
            || (rival != RoleMatch::None && self.rules.role_name().is_empty())
        {
            return Err(self.not_a_child(&ObjectName::of(child), ChildProblem::UnnamedRole));
        }
        self.check_live().await?;
        // At its version, or it could delete a child that has just been orphaned or given to another role.
        let version = meta.resource_version.clone();
        self.send_delete(meta, version, PropagationPolicy::Background, Grounds::Pruned)
            .await
            .map(drop)
    }
}
