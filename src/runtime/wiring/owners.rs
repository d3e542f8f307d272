//! Writing to an owner, and telling whether a reconcile of it may go on.

use std::{fmt, hash::Hash, sync::Arc};

use educe::Educe;
use kube_core::{ObjectMeta, params::Patch};
use serde::Serialize;

use super::{builder::Wiring, kind::WatchedKind, owner_store::OwnerStore};
use crate::{
    health::FeedState,
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::Error,
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::{Endpoint, Part},
            gate::NotLeading,
            patches::replace_metadata,
            tracker::Effect,
            writes::{Progress, Writes},
        },
        watch::cache::Entry,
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
        self.kind.owner_state(&identity)?;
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

/// An owner as its watch shows it now.
#[derive(Clone, PartialEq)]
pub(crate) struct OwnerState {
    pub is_terminating: bool,
    pub generation: Option<i64>,
    pub version: Option<String>,
}

pub(crate) trait OwnerKind: Send + Sync {
    fn endpoint(&self) -> &Endpoint;

    /// `None` if it is gone.
    fn owner_state(&self, owner: &Owner) -> Result<Option<OwnerState>, Error>;

    fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error>;

    /// Whether the watch that has `owner` is working, and so would tell of its deletion.
    fn is_watched(&self, owner: &Owner) -> bool;

    fn is_live(&self, owner: &Owner) -> Result<bool, Error> {
        Ok(self.owner_state(owner)?.is_some_and(|it| !it.is_terminating))
    }
}

impl<O: Watchable> OwnerKind for WatchedKind<O> {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error> {
        self.is_ready_in(owner.scope(), owner)
    }

    fn is_watched(&self, owner: &Owner) -> bool {
        self.cache
            .index
            .feeds
            .covering(owner.scope())
            .iter()
            .all(|feed| feed.state == FeedState::Live)
    }

    fn owner_state(&self, owner: &Owner) -> Result<Option<OwnerState>, Error> {
        match self.cache.by_uid(owner.uid()) {
            Some(Entry::Undecodable(bad)) => Err(bad.into()),
            entry => Ok(entry.map(|entry| OwnerState::of(entry.meta()))),
        }
    }
}

impl OwnerState {
    pub fn of(meta: &ObjectMeta) -> Self {
        let version = meta.resource_version.clone();
        Self { is_terminating: meta.is_terminating(), generation: meta.generation, version }
    }

    /// Whether the spec is the same. Without a generation, any change may be to that.
    pub fn has_spec_of(&self, earlier: &Self) -> bool {
        match self.generation {
            Some(_) => self.generation == earlier.generation,
            None => self == earlier,
        }
    }
}

/// Whether a reconcile of the `given` version of `owner` may go on. If not, another one follows.
pub(crate) async fn may_go_on(
    owners: &dyn OwnerKind,
    writes: &Arc<Writes>,
    owner: &Owner,
    given: &ObjectMeta,
) -> Result<bool, Error> {
    if !owners.endpoint().is_leading() || !owners.is_ready_for(owner)? {
        return Ok(false);
    }
    match writes.catch_up().await? {
        Progress::CaughtUp => {}
        Progress::Behind => return Ok(false),
        Progress::Stalled(object) => return Err(Error::Lagging(object)),
    }
    let Some(cached) = owners.owner_state(owner)? else { return Ok(false) };
    Ok((given.is_terminating() || !cached.is_terminating)
        && writes.is_new_enough(given.resource_version(), cached.version.as_deref()))
}

/// Fails unless `owner` is live. A child made for one that is gone would be collected, and made again.
/// The server is asked if the watch is failing, or the caller has reason to doubt it.
pub(crate) async fn check_live(
    owners: &dyn OwnerKind,
    owner: &Owner,
    is_doubted: bool,
) -> Result<(), Error> {
    let mut is_live = owners.is_live(owner)?;
    if is_live && (is_doubted || !owners.is_watched(owner)) {
        let fresh = owners.endpoint().metadata(&owner.object_name(), Some(owner.uid())).await;
        let fresh = fresh.map_err(|error| Failure::request("read", &owner.object_name(), error))?;
        is_live = fresh.is_some_and(|it| !it.is_terminating());
    }
    if is_live { Ok(()) } else { Err(Error::UnknownOwner(owner.clone())) }
}
