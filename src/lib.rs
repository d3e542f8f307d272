//! Indexes, claim logic, owner chains and eviction plans for Kubernetes controllers built on
//! kube-rs.
//!
//! ```
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | find an owner's objects, orphans, or objects by a key of your own | [`Index`] |
//! | decide what to adopt and release | [`claim`] |
//! | change objects for a while and put them back | [`loan`] |
//! | find a pod's workload, or a workload's pods | [`owners`], [`OwnerGraph`] |
//! | evict pods that restart too often | [`restarts`] |
//! | edit annotations, in place or as a patch | [`annotations`] |
//! | feed all this from watchers, and carry out plans | `runtime`, behind the feature of that name |
//!
//! Everything works on any [`kube_core::Resource`]. Your program, not this crate, enables one of
//! k8s-openapi's Kubernetes version features.
#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types)]

mod data;
mod rules;
#[cfg(feature = "runtime")]
pub mod runtime;
mod sync;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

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
        health,
        index::{self, Index},
    },
};
