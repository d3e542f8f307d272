//! Evictions, and reading what their plans and drain verdicts need.

mod related;
mod send;

pub use self::{
    related::{plan_restarts, read_related},
    send::evict,
};
