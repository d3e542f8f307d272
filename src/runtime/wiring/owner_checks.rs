//! Checks on an owner (an object that a controller reconciles): whether the given version is
//! current enough to reconcile, and whether the owner is still live enough to get a new child.

use std::sync::Arc;

use kube_core::ObjectMeta;

use super::{kind::WatchedKind, readiness::Readiness};
use crate::{
    object::{MetaExt, Owner},
    runtime::{
        error::Error,
        protocol::Watchable,
        requests::{Awaited, Endpoint, Expectations},
        watch::Entry,
    },
};

/// The state of an owner in the cache.
#[derive(Clone, PartialEq)]
pub(crate) struct OwnerState {
    pub is_terminating: bool,
    pub generation: Option<i64>,
    pub version: Option<String>,
}

/// The owners' `WatchedKind`, for code that does not know their Rust type.
pub(crate) trait OwnerKind: Send + Sync {
    fn endpoint(&self) -> &Endpoint;

    fn readiness(&self) -> &Readiness;

    /// Returns `None` if the owner is gone, and an error if it does not decode.
    fn owner_state(&self, owner: &Owner) -> Result<Option<OwnerState>, Error>;

    fn is_live(&self, owner: &Owner) -> Result<bool, Error> {
        Ok(self.owner_state(owner)?.is_some_and(|state| !state.is_terminating))
    }
}

impl<O: Watchable> OwnerKind for WatchedKind<O> {
    fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    fn readiness(&self) -> &Readiness {
        &self.readiness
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

    /// Whether the spec is unchanged. For a kind without a generation, any change counts.
    pub fn has_spec_of(&self, earlier: &Self) -> bool {
        match self.generation {
            Some(_) => self.generation == earlier.generation,
            None => self == earlier,
        }
    }
}

/// Whether `owner` may be reconciled: this replica leads, the caches are ready and show the
/// `awaited` writes, and `given` has our writes to the owner. If not, the owner is woken later.
pub(crate) async fn may_reconcile(
    owners: &dyn OwnerKind,
    expectations: &Arc<Expectations>,
    owner: &Owner,
    given: &ObjectMeta,
    awaited: Awaited<'_>,
) -> Result<bool, Error> {
    if !owners.endpoint().is_leading() || !owners.readiness().is_ready_with_mapped_kinds(owner)? {
        return Ok(false);
    }
    if expectations.catch_up(awaited).await?
        && let Some(cached) = owners.owner_state(owner)?
        && (given.is_terminating() || !cached.is_terminating)
        && expectations.is_new_enough(given.resource_version(), cached.version.as_deref())
    {
        return Ok(true);
    }
    expectations.wake_on_owner_change();
    Ok(false)
}

/// Fails if `owner` is gone or terminating, since the garbage collector would delete a new child.
/// Confirms with the server when the owners' watch is unhealthy or the cache `may_be_stale`.
pub(crate) async fn check_live(
    owners: &dyn OwnerKind,
    owner: &Owner,
    may_be_stale: bool,
) -> Result<(), Error> {
    let mut is_live = owners.is_live(owner)?;
    if is_live && (may_be_stale || !owners.readiness().is_watch_healthy(owner.scope())) {
        let fresh =
            owners.endpoint().api.metadata_by_uid(&owner.object_name(), Some(owner.uid())).await;
        let fresh = fresh.map_err(|error| Error::request("read", &owner.object_name(), error))?;
        is_live = fresh.is_some_and(|fresh| !fresh.is_terminating());
    }
    if is_live { Ok(()) } else { Err(Error::UnknownOwner(owner.clone())) }
}
