//! Plain values and data structures. Nothing here locks, waits or does I/O.

pub(crate) mod catalog;
pub(crate) mod change;
pub(crate) mod fingerprint;
pub(crate) mod graph;
pub(crate) mod meta;
pub(crate) mod objects;
pub(crate) mod owner;
pub(crate) mod pod;
pub(crate) mod prefetch;
pub(crate) mod scope;
pub mod selector;
pub(crate) mod sequence;
pub(crate) mod syntax;
pub(crate) mod table;
