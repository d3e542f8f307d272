//! Carrying out plans.
//!
//! Each function takes an `Api` for the kind, scoped to any namespace or to all, and sends every
//! request to the object's own namespace. One object's failure does not stop the rest.

use std::sync::Arc;

use kube_client::Api;
use kube_core::Resource;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    rules::{
        claim::{LetGo, Plan},
        loan,
    },
    runtime::write::{
        claims::{send_claim, send_let_go},
        endpoint::Endpoint,
        failure::Failures,
        loans::plan::send_loan,
    },
};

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
/// no failure, nor is one that was replaced before its release. Do not create or delete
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
/// If a patch fails, except on a child that is gone. If an admission policy refused the release,
/// removing the finalizer would delete the child.
pub async fn let_go<K: Resource + Clone + DeserializeOwned>(
    children: &Api<K>,
    plan: LetGo<K>,
) -> Result<(), Failures> {
    Executor::default().let_go(children, plan).await
}

/// Gives back and borrows what a loan plan says to. Needs `patch` on the objects.
/// [`Loans::sync`](crate::runtime::Loans::sync) does this and the steps around it, and also
/// survives a record being wiped, which here is an error.
///
/// Up to 16 objects are handled at a time. Each is read from the server and decided on again, so
/// nothing that the cache or the Rust type left out is lost. A dry run shows what else the server
/// would change, which is saved and restored too. A return also hands the fields back to their
/// earlier managers. On success for a terminating holder, none of the plan's objects is borrowed any
/// more.
///
/// A step whose patch you have edited is sent as it is, after a dry run that
/// [verifies](loan::Step::verify) it.
///
/// # Errors
/// The plan's own errors, and any request that fails, except on an object that is gone.
pub async fn loan<K: Resource + Clone + Serialize + DeserializeOwned>(
    objects: &Api<K>,
    plan: loan::Plan<K>,
) -> Result<(), Failures> {
    Executor::default().loan(objects, plan).await
}

/// Carries out plans under a field manager of your choice. The functions [`claim`], [`let_go`],
/// [`loan`](fn@loan) and [`evict`](crate::runtime::evict) are its methods under the name `podindex`.
///
/// ```no_run
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::{claim::Plan, runtime::{Executor, Failures}};
/// # async fn run(sets: kube::Api<ReplicaSet>, pods: kube::Api<Pod>, plan: Plan<Pod>)
/// # -> Result<(), Failures> {
/// let claimed = Executor::new("my-controller").claim(&sets, &pods, plan).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Executor {
    field_manager: Arc<str>,
}

impl Executor {
    /// Writes as `field_manager`, which the API server limits to 128 printable characters.
    pub fn new(field_manager: &str) -> Self {
        Self { field_manager: field_manager.into() }
    }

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
        send_claim(&self.endpoint(owners), &self.endpoint(children), plan).await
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

    /// [`loan`](fn@loan), under this field manager.
    ///
    /// # Errors
    /// As for that function.
    pub async fn loan<K: Resource + Clone + Serialize + DeserializeOwned>(
        &self,
        objects: &Api<K>,
        plan: loan::Plan<K>,
    ) -> Result<(), Failures> {
        send_loan(&self.endpoint(objects), plan).await
    }

    pub(crate) fn endpoint<K: Resource + Clone>(&self, api: &Api<K>) -> Endpoint {
        Endpoint::of(api, &self.field_manager)
    }
}

impl Default for Executor {
    /// Writes as `podindex`.
    fn default() -> Self {
        Self::new("podindex")
    }
}
