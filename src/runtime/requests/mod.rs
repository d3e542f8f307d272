//! Single requests: sending each, reading its reply, and waiting until the caches show its write.

pub(crate) mod concurrently;
pub(crate) mod endpoint;
pub(crate) mod failure;
pub(crate) mod gate;
pub(crate) mod patches;
pub(crate) mod reply;
#[cfg(test)]
mod tests;
pub(crate) mod tracker;
pub(crate) mod writes;

pub use self::failure::{Failure, Failures};
