//! Plain values and data structures. Nothing here locks, waits or does I/O.
//!
//! `values` are the domain's, and know nothing of the `containers` that file them. The layers above
//! name both through this module.

mod containers;
mod values;

pub use self::values::selector;
pub(crate) use self::{
    containers::{fingerprint, graph, objects, pod_table, selector_index, surroundings, table},
    values::{change, managed, meta, owner, pod, quantity, resolved, scope, syntax, time},
};
