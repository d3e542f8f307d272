//! Single requests: sending each, and waiting until the caches show its write.

pub(crate) mod concurrently;
pub(crate) mod endpoint;
pub(crate) mod gate;
pub(crate) mod patches;
#[cfg(test)]
mod tests;
pub(crate) mod tracker;
pub(crate) mod writes;
