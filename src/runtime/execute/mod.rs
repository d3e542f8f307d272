//! Carrying out plans.
//!
//! Each function takes an `Api` for the kind, scoped to any namespace or to all, and sends every
//! request to the object's own namespace. One object's failure does not stop the rest.

mod claims;
mod endpoint;
mod evictions;
mod failure;
mod loans;

pub use self::{
    claims::{claim, let_go},
    evictions::evict,
    failure::{Failure, Failures},
    loans::loan,
};
