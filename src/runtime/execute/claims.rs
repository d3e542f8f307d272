use std::sync::Arc;

use json_patch::Patch;
use kube_client::Api;
use kube_core::Resource;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Executor, Failure, Failures, concurrently,
    endpoint::{Endpoint, Run},
    failure::{CONFLICT, FailureLog, INVALID, NOT_FOUND, has_status},
};
use crate::{
    data::{meta::ObjectName, owner::Owner},
    rules::claim::{Goal, LetGo, Plan, Release, Revision, Rules, StaleOwner},
    runtime::watch::decode::Metadata,
};

/// How often a patch is sent again because its object changed in a way that does not matter.
const RESENDS: usize = 5;

/// Sends a claim's releases and adoptions, and returns the objects that the owner now controls.
/// [`Children::sync`](crate::runtime::Children::sync) does this and the steps around it.
///
/// Up to 16 patches are under way at a time. If an object has changed since the plan, it is read
/// and judged again, and a change that does not affect the decision is no failure.
///
/// The owner is read afresh before the first adoption and before each that is sent again. Each
/// request goes to the object's own namespace, whichever the `Api`s are scoped to. Needs `get` on
/// the owner, `patch` on the children and, where the cluster enforces it, `update` on the owner's
/// `finalizers`.
///
/// # Errors
/// If the owner cannot be read, was replaced or is being deleted, if an object has changed so that
/// the plan no longer holds, or if a patch fails. As in Kubernetes, a child that is gone (404) is
/// no failure, nor is a 422 on release, which means that it was replaced. Do not create or delete
/// children after an error: the count is not known.
pub async fn claim<O: Resource + Clone, K: Resource + Clone + DeserializeOwned>(
    owners: &Api<O>,
    children: &Api<K>,
    plan: Plan<K>,
) -> Result<Vec<Arc<K>>, Failures> {
    Executor::default().claim(owners, children, plan).await
}

/// Sends the releases of an owner that is letting go. On success, none of the plan's children has
/// the owner's reference any more. Needs `patch` on the children.
///
/// # Errors
/// If a patch fails, except on a child that is gone. Unlike in [`claim`], a 422 counts: if an
/// admission policy refused the release, removing the finalizer would delete the child.
pub async fn let_go<K: Resource + Clone + DeserializeOwned>(
    children: &Api<K>,
    plan: LetGo<K>,
) -> Result<(), Failures> {
    Executor::default().let_go(children, plan).await
}

impl Executor {
    /// [`claim`], under this field manager.
    ///
    /// # Errors
    /// As for that function.
    pub async fn claim<O: Resource + Clone, K: Resource + Clone + DeserializeOwned>(
        &self,
        owners: &Api<O>,
        children: &Api<K>,
        plan: Plan<K>,
    ) -> Result<Vec<Arc<K>>, Failures> {
        send_claim(&self.endpoint(owners), &self.endpoint(children), plan, |_, _| {}).await
    }

    /// [`let_go`], under this field manager.
    ///
    /// # Errors
    /// As for that function.
    pub async fn let_go<K: Resource + Clone + DeserializeOwned>(
        &self,
        children: &Api<K>,
        plan: LetGo<K>,
    ) -> Result<(), Failures> {
        send_let_go(&self.endpoint(children), plan).await
    }
}

/// `achieved` hears of each object that was adopted or released, even if others fail.
pub(crate) async fn send_claim<K: Resource + DeserializeOwned>(
    owners: &Endpoint,
    children: &Endpoint,
    plan: Plan<K>,
    mut achieved: impl FnMut(Goal, &K),
) -> Result<Vec<Arc<K>>, Failures> {
    let mut log = FailureLog::default();
    let replies = send_releases(children, &plan.release).await;
    for (Release { object, reason, .. }, reply) in plan.release.iter().zip(replies) {
        if log.settle("release", &**object, &[NOT_FOUND, INVALID], reply).is_some() {
            achieved(Goal::Release(*reason), object);
        }
    }

    let (rules, mut claimed) = (&plan.adopt.rules, plan.keep);
    if !plan.adopt.objects().is_empty() && log.check(confirm(owners, rules.owner()).await).is_some()
    {
        let (adoptions, mut jobs) = (plan.adopt.skip_owner_check(), Vec::new());
        for adoption in &adoptions {
            let change = Rewrite { rules, goal: Goal::Adopt, object: &*adoption.object };
            jobs.push(change.send(children, Some(owners), &adoption.patch));
        }
        for (adoption, reply) in adoptions.iter().zip(concurrently(jobs).await) {
            if let Some(adopted) = log.settle("adopt", &*adoption.object, &[NOT_FOUND], reply) {
                achieved(Goal::Adopt, &adopted);
                claimed.push(Arc::new(adopted));
            }
        }
    }
    log.close().map(|()| claimed)
}

pub(crate) async fn send_let_go<K: Resource + DeserializeOwned>(
    children: &Endpoint,
    plan: LetGo<K>,
) -> Result<(), Failures> {
    let mut log = FailureLog::default();
    for (release, reply) in plan.release.iter().zip(send_releases(children, &plan.release).await) {
        log.settle("release", &*release.object, &[NOT_FOUND], reply);
    }
    log.close()
}

async fn send_releases<K: Resource + DeserializeOwned>(
    children: &Endpoint,
    releases: &[Release<K>],
) -> Vec<Result<K, Failure>> {
    let mut jobs = Vec::new();
    for Release { object, patch, reason, rules } in releases {
        let change = Rewrite { rules, goal: Goal::Release(*reason), object: &**object };
        jobs.push(change.send(children, None, patch));
    }
    concurrently(jobs).await
}

async fn confirm(owners: &Endpoint, owner: &Owner) -> Result<(), Failure> {
    let fresh = owners.get_metadata(&owner.object_name()).await.and_then(Metadata::of_reply);
    let fresh =
        fresh.map_err(|it| Failure::OwnerRead { owner: owner.clone(), error: it.into() })?;
    Ok(StaleOwner::check(owner, &fresh)?)
}

/// One object's adoption or release.
struct Rewrite<'a, K> {
    rules: &'a Rules<K>,
    goal: Goal,
    object: &'a K,
}

impl<K: Resource + DeserializeOwned> Rewrite<'_, K> {
    /// Returns the object as the server has it afterwards. `owners` is needed to adopt.
    async fn send(
        self,
        children: &Endpoint,
        owners: Option<&Endpoint>,
        planned: &Patch,
    ) -> Result<K, Failure> {
        let name = ObjectName::of(self.object);
        let action = if self.goal == Goal::Adopt { "adopt" } else { "release" };
        let fail = |error| Failure::request(action, &name, error);

        // The patch tests its lists too, and a failed test is a 422.
        let conflict = match children.patch(&name, planned, Run::Real).await {
            Err(error) if has_status(&error, &[CONFLICT, INVALID]) => error,
            reply => return reply.map_err(fail),
        };
        // A revised patch would lack what the caller has added to this one.
        if *planned != self.rules.planned_patch(self.goal, self.object) {
            return Err(fail(conflict));
        }
        let mut refused: Option<(Patch, kube_client::Error)> = None;
        for _ in 0..RESENDS {
            let current = children.current(&name).await.map_err(fail)?;
            let current = decode::<K>(current).map_err(fail)?;
            let patch = match self.rules.revise(self.goal, self.object, &current) {
                Revision::Achieved => return Ok(current),
                Revision::Overtaken => break,
                Revision::Resend(patch) => patch,
            };
            // A failed precondition and a real refusal are both a 422. Only the latter repeats.
            if let Some((_, error)) = refused.take_if(|(sent, _)| *sent == patch) {
                return Err(fail(error));
            }
            // The change may have been a deleted owner's letting go of this very object.
            if let Some(owners) = owners {
                confirm(owners, self.rules.owner()).await?;
            }
            match children.patch(&name, &patch, Run::Real).await {
                Err(error) if has_status(&error, &[CONFLICT, INVALID]) => {
                    refused = Some((patch, error));
                }
                reply => return reply.map_err(fail),
            }
        }
        // Never as a 422, which on a release would pass for "replaced".
        let changed =
            || status(CONFLICT, "Conflict", "the object has changed since the plan was made");
        Err(fail(if has_status(&conflict, &[CONFLICT]) { conflict } else { changed() }))
    }
}

fn decode<K: DeserializeOwned>(current: Option<Value>) -> kube_client::Result<K> {
    let current = current.ok_or_else(|| status(NOT_FOUND, "NotFound", "the object is gone"))?;
    K::deserialize(current).map_err(kube_client::Error::SerdeError)
}

fn status(code: u16, reason: &str, message: &str) -> kube_client::Error {
    kube_client::Error::Api(kube_core::Status::failure(message, reason).with_code(code).boxed())
}
