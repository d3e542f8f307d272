//! Sends single requests, and tracks each write until the caches show it (read-your-writes).

mod api;
pub(crate) mod endpoint;
mod expectations;
pub(crate) mod gate;
mod patches;
#[cfg(test)]
mod tests;
mod tracker;

use futures::{StreamExt, stream};

pub(crate) use self::{
    api::{KindApi, with_timeout},
    endpoint::{DeleteReason, Endpoint, Part, Run},
    expectations::{ALL_WRITES, Awaited, Expectations, Observer, Stored, Subject, now},
    gate::{Gate, RECONCILE_TERM},
    patches::replace_metadata,
    tracker::{Effect, ObjectVersion},
};

/// The most jobs that `concurrently` runs at a time.
const CONCURRENCY: usize = 16;

/// Runs `jobs` a few at a time, and returns their outputs in their order.
pub(crate) async fn concurrently<T>(jobs: Vec<impl Future<Output = T>>) -> Vec<T> {
    let mut numbered = Vec::new();
    for (number, job) in jobs.into_iter().enumerate() {
        numbered.push(async move { (number, job.await) });
    }
    // The jobs finish in any order, so that one slow reply does not hold up those behind it.
    let mut outputs: Vec<_> = stream::iter(numbered).buffer_unordered(CONCURRENCY).collect().await;
    outputs.sort_unstable_by_key(|(number, _)| *number);
    outputs.into_iter().map(|(_, output)| output).collect()
}
