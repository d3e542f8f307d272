//! The structures behind the index and the graph, and the parts that they are built from.

mod catalog;
mod directory;
pub(crate) mod fingerprint;
pub(crate) mod graph;
pub(crate) mod objects;
pub(crate) mod pod_table;
pub(crate) mod selector_index;
mod sequence;
pub(crate) mod surroundings;
pub(crate) mod table;
