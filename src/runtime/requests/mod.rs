//! Sends single requests, and tracks each write until the caches show it (read-your-writes).

pub(crate) mod concurrently;
pub(crate) mod endpoint;
pub(crate) mod gate;
pub(crate) mod patches;
#[cfg(test)]
mod tests;
pub(crate) mod tracker;
pub(crate) mod writes;
