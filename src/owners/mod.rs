//! Which workload an object belongs to, found by following controller references and never by
//! guessing from names.
//!
//! [`chain`] walks through a lookup of your own. [`OwnerGraph`](crate::OwnerGraph) is a ready-made
//! one.

pub(crate) mod chain;
mod graph;
pub(crate) mod relist;
mod table;
mod writer;

pub use self::{
    chain::{Chain, End, MAX_DEPTH, chain},
    graph::OwnerGraph,
    relist::Relist,
    table::Record,
    writer::Writer,
};
pub use crate::object::owner::Workload;
