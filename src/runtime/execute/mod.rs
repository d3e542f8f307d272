//! Carrying out plans.
//!
//! Each function takes an `Api` for the kind, scoped to any namespace or to all, and sends every
//! request to the object's own namespace. One object's failure does not stop the rest.

pub(super) mod claims;
pub(super) mod endpoint;
mod evictions;
pub(super) mod failure;
pub(super) mod loans;

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube_client::Api;
use kube_core::Resource;

use self::endpoint::Endpoint;
pub use self::{
    claims::{claim, let_go},
    evictions::evict,
    failure::{Failure, Failures},
    loans::loan,
};

/// How many objects of one plan have a request under way at a time.
const CONCURRENCY: usize = 16;

/// Carries out plans under a field manager of your choice. The functions [`claim`], [`let_go`],
/// [`loan`] and [`evict`] are its methods under the name `podindex`.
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

    fn endpoint<K: Resource + Clone>(&self, api: &Api<K>) -> Endpoint {
        Endpoint::of(api, &self.field_manager)
    }
}

impl Default for Executor {
    /// Writes as `podindex`.
    fn default() -> Self {
        Self::new("podindex")
    }
}

/// Runs `jobs` a few at a time, and returns their outputs in their order.
pub(super) async fn concurrently<T>(jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let mut numbered = Vec::new();
    for (number, job) in jobs.into_iter().enumerate() {
        numbered.push(async move { (number, job.await) });
    }
    // Unordered, so that one slow reply does not hold up those behind it.
    let mut outputs: Vec<_> = stream::iter(numbered).buffer_unordered(CONCURRENCY).collect().await;
    outputs.sort_unstable_by_key(|(number, _)| *number);
    outputs.into_iter().map(|(_, output)| output).collect()
}
