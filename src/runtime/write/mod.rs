//! From plans to requests, and from replies to what became of each.

pub(super) mod claims;
pub(super) mod concurrently;
mod discovery;
pub(super) mod endpoint;
pub(super) mod failure;
pub(super) mod finalizers;
pub(super) mod gate;
pub(super) mod loans;
pub(super) mod reply;
