//! Which workload an object belongs to, found by following controller references and never by
//! guessing from names.
//!
//! [`chain()`] follows references through a lookup function of your own. [`OwnerGraph`] is a
//! ready-made cache for such lookups.

pub(crate) mod chain;
pub(crate) mod graph;
mod table;

pub(crate) use self::chain::is_intermediate;
pub use self::{
    chain::{Chain, End, MAX_DEPTH, Record, Workload, chain},
    graph::{OwnerGraph, Relist, Writer},
};
