//! In a binary of its own, because counting replaces the allocator.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "runtime")]
mod agent;
mod index;
