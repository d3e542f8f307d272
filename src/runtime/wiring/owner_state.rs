//! What a reconcile needs to know of its owner, whatever kind that is.

use std::sync::Arc;

use kube_core::ObjectMeta;

use super::kind::WatchedKind;
use crate::{
    health::FeedState,
    object::{MetaExt, Owner},
    runtime::{
        error::Error,
        protocol::decode::Watchable,
        requests::{
            Failure,
            endpoint::Endpoint,
            writes::{Progress, Writes},
        },
    },
};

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
        // The index has only an outdated version of one that has stopped decoding.
        if let Some(bad) = self.cache.undecodable.by_uid(owner.uid()) {
            return Err(bad.into());
        }
        Ok(self.cache.index.by_uid(owner.uid()).map(|it| OwnerState::of(it.meta())))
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
