use std::sync::Arc;

use kube_client::Api;
use kube_core::{Resource, params::PatchParams};
use serde::de::DeserializeOwned;

use super::{
    Failure, Failures,
    endpoint::Endpoint,
    failure::{INVALID, Ledger, NOT_FOUND},
};
use crate::rules::claim::{Adoption, Adoptions, LetGo, Plan, Release};

/// Sends a claim's releases and adoptions, and returns the objects that the owner now controls.
///
/// The owner is read afresh once, and only if there is something to adopt. Each request goes to the
/// object's own namespace, whichever the `Api`s are scoped to. Needs `get` on the owner, `patch` on
/// the children and, where the cluster enforces it, `update` on the owner's `finalizers`.
///
/// # Errors
/// If the owner cannot be read, was replaced or is being deleted, or if a patch fails. As in
/// Kubernetes, a child that is gone (404) is no failure, nor is a 422 on release, which means that
/// it was replaced. A conflict always is. Do not create or delete children after an error: the
/// count is not known.
pub async fn claim<O: Resource + Clone, K: Resource + Clone + DeserializeOwned>(
    owners: &Api<O>,
    children: &Api<K>,
    plan: Plan<K>,
) -> Result<Vec<Arc<K>>, Failures> {
    let (endpoint, mut ledger) = (Endpoint::of(children), Ledger::default());
    release(&endpoint, &plan.release, &[NOT_FOUND, INVALID], &mut ledger).await;

    let adoptions = confirm(owners, &plan.adopt).await.unwrap_or_else(|failure| {
        ledger.fail(failure);
        Vec::new()
    });
    let mut claimed = plan.keep;
    for Adoption { object, patch } in adoptions {
        let reply = endpoint.patch(&*object, &patch, &PatchParams::default()).await;
        claimed.extend(ledger.settle("adopt", &*object, &[NOT_FOUND], reply).map(Arc::new));
    }
    ledger.close().map(|()| claimed)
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
    let mut ledger = Ledger::default();
    release(&Endpoint::of(children), &plan.release, &[NOT_FOUND], &mut ledger).await;
    ledger.close()
}

async fn confirm<O: Resource + Clone, K: Resource>(
    owners: &Api<O>,
    adoptions: &Adoptions<K>,
) -> Result<Vec<Adoption<K>>, Failure> {
    if adoptions.objects().is_empty() {
        return Ok(Vec::new());
    }
    let owner = adoptions.owner();
    match Endpoint::of(owners).read(owner).await {
        Ok(fresh) => Ok(adoptions.confirm(&fresh)?),
        Err(error) => Err(Failure::OwnerRead { owner: owner.clone(), error: error.into() }),
    }
}

async fn release<K: Resource + DeserializeOwned>(
    endpoint: &Endpoint,
    releases: &[Release<K>],
    excused: &[u16],
    ledger: &mut Ledger,
) {
    for Release { object, patch, .. } in releases {
        let reply = endpoint.patch(&**object, patch, &PatchParams::default()).await;
        ledger.settle("release", &**object, excused, reply);
    }
}
