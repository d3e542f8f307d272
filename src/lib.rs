//! Indexes and claim logic for Kubernetes controllers.
#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types)]

mod data;
mod rules;
#[cfg(feature = "runtime")]
pub mod runtime;
mod sync;

// The model tests run a second time as unit tests, where fingerprints collide on purpose.
#[cfg(test)]
extern crate self as podindex;
#[cfg(test)]
#[path = "../tests/suite/model/mod.rs"]
mod model;
#[cfg(test)]
#[path = "../tests/support/mod.rs"]
mod support;

/// The version of `json-patch` that this crate and kube use.
pub use json_patch;

#[doc(inline)]
pub use self::{
    data::{
        meta::ObjectName,
        owner::{IdentityError, IdentityField, Owner},
        scope::Scope,
        selector::{self, Selector},
    },
    rules::{annotations, claim, claimant::OwnerError, loan, owners, restarts},
    sync::{
        feeds::{ScopeTaken, WriterDropped},
        graph::{self, OwnerGraph},
        index::{self, Index},
    },
};
