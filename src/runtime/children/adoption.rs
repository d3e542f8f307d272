//! Sends the adoptions and releases of a claim plan, like client-go's `ControllerRefManager`, and
//! decides again about an object that has changed since the plan was made.

use std::sync::Arc;

use json_patch::Patch;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::Resource;
use serde::de::DeserializeOwned;

use crate::{
    claim::{Goal, Plan, Release, Replan, Rules, StaleOwner},
    index::Objects,
    object::{ObjectName, Owner},
    runtime::{
        error::{Error, FailureLog, Failures},
        protocol::{Refusal, conflict, is_refused, unreadable},
        requests::{Effect, Endpoint, Run, concurrently, replace_metadata},
    },
};

/// The most times that a patch is resent after its object changed without affecting the decision.
const RESENDS: usize = 5;

/// The refusals after which the object is read again. A 404 may be about its namespace or kind.
const OUTDATED: &[Refusal] = &[Refusal::Conflict, Refusal::NotFound, Refusal::Invalid];

/// Carries out `plan`, and returns the children that the owner then has.
pub(crate) async fn send_claim<K: Resource + DeserializeOwned>(
    owners: &Endpoint,
    children: &Endpoint,
    plan: Plan<K>,
) -> Result<Vec<Arc<K>>, Failures> {
    let mut log = send_releases(children, &plan.release).await;
    let rules = &plan.adopt.rules;
    let mut claimed = plan.keep;
    if !plan.adopt.objects().is_empty() && log.check(confirm(owners, rules.owner()).await).is_some()
    {
        let adoptions = plan.adopt.skip_owner_check();
        let mut jobs = Vec::new();
        for adoption in &adoptions {
            let change = OwnershipChange { rules, goal: Goal::Adopt, object: &*adoption.object };
            jobs.push(change.send(children, Some(owners), &adoption.patch));
        }
        for reply in concurrently(jobs).await {
            if let Some(adopted) = log.check(reply).flatten() {
                claimed.push(Arc::new(adopted));
            }
        }
    }
    log.close()?;
    Ok(claimed)
}

pub(super) async fn send_releases<K: Resource + DeserializeOwned>(
    children: &Endpoint,
    releases: &[Release<K>],
) -> FailureLog {
    let mut jobs = Vec::new();
    for Release { object, patch, reason, rules } in releases {
        let change = OwnershipChange { rules, goal: Goal::Release(*reason), object: &**object };
        jobs.push(change.send(children, None, patch));
    }
    let mut log = FailureLog::default();
    for reply in concurrently(jobs).await {
        log.check(reply);
    }
    log
}

/// Writes the owner references that `corrected` returns for each child. Returns `false` if a child
/// has changed meanwhile, which wakes the owner again.
pub(super) async fn update_references<K: Resource>(
    endpoint: &Endpoint,
    children: &Objects<K>,
    corrected: impl Fn(&K) -> Option<Vec<OwnerReference>>,
) -> Result<bool, Error> {
    let mut jobs = Vec::new();
    for child in children {
        if let Some(owners) = corrected(child) {
            jobs.push(replace_metadata(endpoint, child.meta(), "ownerReferences", owners));
        }
    }
    let mut are_all_done = true;
    for reply in concurrently(jobs).await {
        are_all_done &= reply?;
    }
    Ok(are_all_done)
}

/// Checks with the server that `owner` still exists and is not terminating, before it adopts.
async fn confirm(owners: &Endpoint, owner: &Owner) -> Result<(), Error> {
    let fresh = owners.api.get_metadata(&owner.object_name()).await;
    let fresh =
        fresh.map_err(|error| Error::request("confirm the owner", &owner.object_name(), error))?;
    Ok(StaleOwner::check(owner, &fresh)?)
}

/// One object's adoption or release.
struct OwnershipChange<'a, K> {
    rules: &'a Rules<K>,
    goal: Goal,
    object: &'a K,
}

impl<K: Resource + DeserializeOwned> OwnershipChange<'_, K> {
    /// Returns the patched object, or `None` if it is gone. `owners` is needed only to adopt.
    async fn send(
        self,
        children: &Endpoint,
        owners: Option<&Endpoint>,
        planned: &Patch,
    ) -> Result<Option<K>, Error> {
        let name = ObjectName::of(self.object);
        let action = if self.goal == Goal::Adopt { "adopt" } else { "release" };
        let fail = |error| Error::request(action, &name, error);
        let done = |reply: kube_client::Result<K>| {
            let object = reply.map_err(fail)?;
            tracing::info!(action, object = %name, "done");
            Ok(Some(object))
        };

        let first_error = match children.patch(&name, planned, Run::Real).await {
            Err(error) if is_refused(&error, OUTDATED) => error,
            reply => return done(reply),
        };
        let mut refused: Option<(Patch, kube_client::Error)> = None;
        for _ in 0..RESENDS {
            let Some(current) = children.api.latest_json(&name).await.map_err(fail)? else {
                tracing::info!(action, object = %name, "skipped");
                return Ok(None);
            };
            let current = K::deserialize(current).map_err(unreadable).map_err(fail)?;
            let patch = match self.rules.replan(self.goal, self.object, &current) {
                Replan::Achieved => {
                    children.note_stored(Effect::Update, current.meta());
                    return done(Ok(current));
                }
                Replan::Obsolete => break,
                Replan::Resend(patch) => patch,
            };
            // A failed precondition and an invalid patch are both a 422. Only the latter repeats.
            if let Some((_, error)) = refused.take_if(|(sent, _)| *sent == patch) {
                return Err(fail(error));
            }
            // The object may have changed because its owner was deleted and orphaned it.
            if let Some(owners) = owners {
                confirm(owners, self.rules.owner()).await?;
            }
            match children.patch(&name, &patch, Run::Real).await {
                Err(error) if is_refused(&error, OUTDATED) => refused = Some((patch, error)),
                reply => return done(reply),
            }
        }
        if is_refused(&first_error, &[Refusal::Conflict]) {
            return Err(fail(first_error));
        }
        Err(fail(conflict("the object has changed since the plan was made")))
    }
}
