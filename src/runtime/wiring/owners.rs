//! Writing to an owner.

use std::{fmt, hash::Hash, sync::Arc};

use educe::Educe;
use kube_core::params::Patch;
use serde::Serialize;

use super::{builder::Wiring, kind::WatchedKind, owner_store::OwnerStore};
use crate::{
    object::{MetaExt, ObjectName},
    runtime::{
        error::Error,
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::{Endpoint, Part},
            gate::NotLeading,
            metadata::replace_metadata,
            tracker::Effect,
            writes::Writes,
        },
    },
};

/// Writes an owner's status and finalizers. Get it from [`Wiring::owners`]. After such a write, no `sync`
/// succeeds for an older version of that owner. Clones are cheap.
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
/// No write reaches a newer object of the same name. Needs `patch` on the owners, or on their `status`.
#[derive(Educe)]
#[educe(Clone)]
pub struct Owners<O: Watchable<DynamicType: Eq + Hash>> {
    owner_store: Arc<OwnerStore<O>>,
    kind: Arc<WatchedKind<O>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// The handle that writes to the owners.
    pub fn owners(&self) -> Owners<O> {
        Owners { owner_store: Arc::clone(&self.owner_store), kind: Arc::clone(&self.owners) }
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> Owners<O> {
    /// Patches `owner`, and returns it as the server stored it. An apply is forced.
    ///
    /// # Errors
    /// If the owner is not being watched or does not decode, or the request fails.
    pub async fn patch(&self, owner: &O, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        self.send(owner, Part::Whole, patch).await
    }

    /// The same for its status.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn patch_status(&self, owner: &O, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        self.send(owner, Part::Status, patch).await
    }

    /// Adds `finalizer` unless `owner` has it or is terminating, and says whether it had it already.
    /// If not, return from the reconciler: the change wakes it again.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn ensure_finalizer(&self, owner: &O, finalizer: &str) -> Result<bool, Error> {
        let mut finalizers = owner.meta().finalizers.clone().unwrap_or_default();
        if finalizers.iter().any(|it| it == finalizer) {
            return Ok(true);
        }
        if !owner.meta().is_terminating()
            && self.kind.endpoint.is_leading()
            && self.kind.is_ready_for(&self.owner_store.identify(owner)?)?
        {
            finalizers.push(finalizer.to_owned());
            replace_metadata(&self.endpoint(owner)?, owner.meta(), "finalizers", finalizers)
                .await?;
        }
        Ok(false)
    }

    /// Removes `finalizer`, if `owner` has it. If the owner has changed meanwhile, this does nothing,
    /// and its newer version is reconciled next.
    ///
    /// # Errors
    /// As for [`patch`](Self::patch).
    pub async fn remove_finalizer(&self, owner: &O, finalizer: &str) -> Result<(), Error> {
        let mut finalizers = owner.meta().finalizers.clone().unwrap_or_default();
        if finalizers.extract_if(.., |it| it == finalizer).count() > 0 {
            replace_metadata(&self.endpoint(owner)?, owner.meta(), "finalizers", finalizers)
                .await?;
        }
        Ok(())
    }

    /// Reports a write to an owner that you made with an `Api` of your own, so that `sync` waits for it. Pass
    /// the server's reply.
    pub fn report(&self, written: &O) {
        if let Some(writes) = self.writes(written) {
            self.kind.writing_for(&writes).note_stored(Effect::Changes, written.meta());
        }
    }

    async fn send(&self, owner: &O, part: Part, patch: &Patch<impl Serialize>) -> Result<O, Error> {
        let patched = self.endpoint(owner)?.patch_this(owner.meta(), part, patch).await;
        Ok(patched.map_err(|error| Failure::request("patch", &ObjectName::of(owner), error))?)
    }

    fn endpoint(&self, owner: &O) -> Result<Endpoint, Error> {
        let identity = self.owner_store.identify(owner)?;
        if let Some(bad) = self.kind.cache.undecodable.by_uid(identity.uid()) {
            return Err(bad.into());
        }
        let writes = self.writes(owner).ok_or_else(|| Error::UnknownOwner(identity.clone()))?;
        // What a new leader has worked out from an outdated owner must not replace the last leader's writes.
        if !self.kind.is_ready_for(&identity)? {
            return Err(
                Failure::request("patch", &identity.object_name(), NotLeading.into()).into()
            );
        }
        Ok(self.kind.writing_for(&writes))
    }

    fn writes(&self, owner: &O) -> Option<Arc<Writes>> {
        let writes = self.owner_store.writes(owner.meta().uid()?)?;
        writes.expect_newer_owner();
        Some(writes)
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> fmt::Debug for Owners<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owners").field("index", &self.kind.cache.index).finish_non_exhaustive()
    }
}
