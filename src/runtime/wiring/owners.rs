//! [`Owners`], which writes the status and finalizers of the objects that a controller reconciles.

use std::{fmt, hash::Hash, sync::Arc};

use educe::Educe;
use kube_core::params::Patch;
use kube_runtime::reflector::ObjectRef;
use serde::Serialize;

use super::{kind::WatchedKind, owner_checks::OwnerKind, owner_store::OwnerStore};
use crate::{
    index::Index,
    object::{MetaExt, ObjectName},
    runtime::{
        error::Error,
        protocol::Watchable,
        requests::{Effect, Endpoint, Expectations, Part, replace_metadata},
        watch::is_namespaced,
    },
};

/// Writes an owner's status and finalizers, and queues reconciles. Get it from
/// [`Wiring::owners`](super::Wiring::owners). After a write through it,
/// [`Children::sync`](crate::runtime::Children::sync) returns `None` for any older version of that
/// owner. Clones are cheap.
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
/// No write reaches an object that was recreated under the same name. Needs the RBAC verb `patch`
/// on the owners, or on their `status`.
#[derive(Educe)]
#[educe(Clone)]
pub struct Owners<O: Watchable<DynamicType: Eq + Hash>> {
    pub(super) owner_store: Arc<OwnerStore<O>>,
    pub(super) kind: Arc<WatchedKind<O>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Owners<O> {
    /// Patches `owner`, and returns it as the server stored it. A server-side apply is forced, and
    /// so takes over conflicting fields.
    ///
    /// # Errors
    /// If the owner is not being watched or does not decode, this replica is not the leader, or the
    /// request fails.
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

    /// Returns `true` if `owner` already has `finalizer`, so that the reconciler can go on.
    /// Otherwise it adds the finalizer and returns `false`: return from the reconciler, which that
    /// change wakes again. It adds nothing to a terminating owner, or on a standby replica.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn ensure_finalizer(&self, owner: &O, finalizer: &str) -> Result<bool, Error> {
        let mut finalizers = owner.meta().finalizers().to_vec();
        if finalizers.iter().any(|name| name == finalizer) {
            return Ok(true);
        }
        if !owner.meta().is_terminating()
            && self.kind.endpoint.is_leading()
            && self.kind.readiness.is_ready_for(&self.owner_store.identify(owner)?)?
        {
            finalizers.push(finalizer.to_owned());
            self.set_finalizers(owner, finalizers).await?;
        }
        Ok(false)
    }

    /// Removes `finalizer`, if `owner` has it. If the owner has changed meanwhile, this does
    /// nothing, and its newer version is reconciled next.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn remove_finalizer(&self, owner: &O, finalizer: &str) -> Result<(), Error> {
        let mut finalizers = owner.meta().finalizers().to_vec();
        if finalizers.extract_if(.., |name| name == finalizer).count() > 0 {
            self.set_finalizers(owner, finalizers).await?;
        }
        Ok(())
    }

    /// Queues a reconcile of `owner`, as after an event outside the cluster. Does nothing if there
    /// is no such owner, or on a standby, which reconciles all owners when it takes the lead.
    pub fn wake(&self, owner: &ObjectRef<O>) {
        if let Some(name) = find(&self.kind.cache.index, owner, None) {
            self.owner_store.queue.push(name, "`Owners::wake` was called");
        }
    }

    /// Reports a write to an owner that you made with an `Api` of your own, so that `sync` waits
    /// for it. Pass the server's reply.
    pub fn report(&self, written: &O) {
        if let Some(expectations) = self.expect_write(written) {
            self.kind
                .endpoint_recording_in(&expectations)
                .note_stored(Effect::Update, written.meta());
        }
    }

    async fn set_finalizers(&self, owner: &O, finalizers: Vec<String>) -> Result<bool, Error> {
        let endpoint = self.checked_endpoint(owner)?;
        replace_metadata(&endpoint, owner.meta(), "finalizers", finalizers).await
    }

    async fn send(&self, owner: &O, part: Part, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        let patched = self.checked_endpoint(owner)?.patch_by_uid(owner.meta(), part, patch).await;
        patched.map_err(|error| Error::request("patch", &ObjectName::of(owner), error))
    }

    /// Returns an endpoint for one write to `owner`, or fails if this replica may not write it yet.
    fn checked_endpoint(&self, owner: &O) -> Result<Endpoint, Error> {
        let identity = self.owner_store.identify(owner)?;
        let cached = self.kind.owner_state(&identity)?.and_then(|cached| cached.version);
        let expectations =
            self.expect_write(owner).ok_or_else(|| Error::UnknownOwner(identity.clone()))?;
        // A new leader must not overwrite the previous leader's writes from an outdated owner.
        let given = owner.meta().resource_version();
        if !self.kind.readiness.is_ready_for(&identity)?
            || (given != cached.as_deref() && expectations.is_of_earlier_term(given))
        {
            return Err(Error::NotLeading);
        }
        Ok(self.kind.endpoint_recording_in(&expectations))
    }

    /// Returns the expectations of `owner`, after noting in them that a write to it is coming.
    fn expect_write(&self, owner: &O) -> Option<Arc<Expectations>> {
        let expectations = self.owner_store.expectations(owner.meta().uid()?)?;
        expectations.expect_newer_owner();
        Some(expectations)
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> fmt::Debug for Owners<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owners").field("index", &self.kind.cache.index).finish_non_exhaustive()
    }
}

/// Resolves a reference to the exact name under which kube's scheduler knows the owner. A
/// cluster-scoped owner is found whatever namespace the reference has. Returns `None` for a missing
/// owner, which is reconciled anyway when it arrives.
pub(super) fn find<O: Watchable>(
    owners: &Index<O>,
    owner: &ObjectRef<O>,
    fallback_namespace: Option<&str>,
) -> Option<ObjectName> {
    let namespace = owner.namespace.as_deref().or(fallback_namespace);
    if namespace.is_none() && is_namespaced::<O>() {
        let name = &owner.name;
        tracing::warn!("cannot wake the owner {name:?}, since the reference has no namespace");
    }
    let found = owners.get(namespace, &owner.name).or_else(|| owners.get(None, &owner.name))?;
    Some(ObjectName::of(&*found))
}
