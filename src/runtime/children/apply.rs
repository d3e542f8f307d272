//! Keeping a child that has a name.

use std::{hash::Hash, sync::Arc};

use kube_core::Resource;
use serde::Serialize;

use super::{
    applier::{Applier, Existing},
    claimed::Claimed,
    managers::FormerManagers,
};
use crate::runtime::{error::Error, protocol::decode::Watchable, wiring::Wiring};

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Names a field manager under which an earlier release wrote its children. Each [`Claimed::apply`] that is
    /// sent then takes over that manager's fields, and so removes those that it does not set. Finalizers, owner
    /// references and what was written through a subresource such as `scale` stay. Call it once for each such
    /// manager. The wiring's own name needs no call, since a first apply takes over all that was written under
    /// it.
    ///
    /// A kube client that names no manager and sends no user agent writes as `unknown`. So does any other such
    /// client, your own `Api` calls included, and its fields on your children are removed too. So drop the call
    /// once all children have been applied.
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
    /// It creates a missing child, mends an edit by hand, and removes what an earlier apply or
    /// [`create`](Self::create) set and this one does not, unless someone else or a [`patch`](Self::patch) has
    /// set that since. As with `create`, the child gets the owner as its controller. If a default or someone's
    /// edit has left a list or a union such that the server refuses the apply, as little as possible of that is
    /// removed, and logged. A Secret's `stringData` is sent as `data`.
    ///
    /// **Call it on every reconcile.** After its first call as the leader, it writes nothing until `desired`
    /// changes, or the value of a field that it sets. It checks those values in the cache. It reads a changed
    /// child from the server only if the cached type lacks those fields, or the watch has listed again since.
    ///
    /// `None` means that the name is still held by a child of this owner that is terminating, or that
    /// [has finished](crate::claim::Rules::ignore_inactive) and has now been deleted. The owner is
    /// woken when that is gone. A live child is never deleted.
    ///
    /// # Errors
    /// As for `create`, and if `desired` has no name. Also:
    ///
    /// - [`Error::NameTaken`] if the name is someone else's, whose object is left alone;
    /// - [`Error::Immutable`] if the child cannot be changed in this way;
    /// - [`Error::Contested`] if someone else keeps undoing the apply.
    pub async fn apply(
        &self,
        desired: &(impl Resource + Serialize + 'static),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::Update)?.run().await
    }

    /// The same, but a child that cannot be changed in place is deleted and made again, as a Job has to be.
    /// That is so too if `desired` is the same, and someone else's edit cannot be undone in place.
    ///
    /// It is deleted only once a dry run has shown that the server would take the new one beside it. So a quota
    /// must have room for both, and a Service with a fixed node port cannot be made again.
    ///
    /// # Errors
    /// As for [`apply`](Self::apply), except `Immutable`.
    pub async fn apply_or_recreate(
        &self,
        desired: &(impl Resource + Serialize + 'static),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::UpdateOrRecreate)?.run().await
    }

    /// The same, but a child that exists is returned as it is, with no request. Use it for pods and
    /// volumes, of which little can be changed.
    ///
    /// # Errors
    /// As for [`create`](Self::create), and if `desired` has no name.
    pub async fn create_if_missing(
        &self,
        desired: &(impl Resource + Serialize + 'static),
    ) -> Result<Option<Arc<K>>, Error> {
        Applier::new(self, desired, Existing::Keep)?.run().await
    }
}
