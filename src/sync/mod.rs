//! The locked shell: the plain structures, shared between threads.

pub(crate) mod directory;
pub(crate) mod feeds;
pub mod graph;
pub mod health;
pub mod index;
mod retention;
