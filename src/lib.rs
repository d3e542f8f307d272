//! Indexes, claim logic, owner chains and eviction plans for Kubernetes controllers built on
//! kube-rs.
//!
//! ```
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! # Start here
//!
//! Most programs need only the types below. Those in `runtime` need the `runtime` feature, or one
//! of its parts: `watch`, `controller`, `loans`, `agent`, `evict` or `fake`.
//!
//! | For | Types |
//! |---|---|
//! | a controller | `runtime::{Watch, Wiring, Children, Claimed, Error}`, and [`claim::Rules`] with a [`Selector`] |
//! | an agent | `runtime::Resolver`, whose answers are `runtime::agent::PodInfo` |
//! | lookups in a cache | [`Index`] and [`Owner`], with [`SlimPod`] or [`Packed`] to keep objects small |
//! | tests | `runtime::FakeCluster` |
//!
//! # The rest
//!
//! | To | Use |
//! |---|---|
//! | find objects by label, or by a key of your own | [`index::Builder`] |
//! | find the selectors that match an object | [`SelectorIndex`] |
//! | read a whole or a slim pod alike | [`pod`] |
//! | plan adoptions and releases yourself | [`claim`] |
//! | change objects for a while and put them back | `loan`, with `runtime::Loans` |
//! | find a pod's workload, or a workload's pods | [`owners`], [`OwnerGraph`] |
//! | evict pods that restart too often | [`restarts`] |
//! | say why a node will not drain | [`drain`] |
//! | edit annotations, in place or as a patch | [`annotations`] |
//! | see whether the watches are working | [`health`] |
//!
//! The index, claims, owner chains and annotation edits work on any [`kube_core::Resource`], and
//! loans on any that can be serialized. Restarts, volumes, draining and the four workloads' rules
//! are for pods, whole or slim. Your program, not this crate, enables one of k8s-openapi's
//! Kubernetes version features.
#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(
    not(feature = "runtime"),
    allow(dead_code, unused_imports, reason = "features gate modules, not their helpers")
)]

pub mod annotations;
pub mod claim;
mod collections;
pub mod drain;
pub mod health;
pub mod index;
#[cfg(feature = "loans")]
pub mod loan;
mod object;
pub mod owners;
mod packed;
pub mod pod;
mod protobuf;
pub mod related;
pub mod restarts;
#[cfg(feature = "watch")]
pub mod runtime;
pub mod selector;

#[cfg(all(doctest, feature = "simulation", feature = "unstable-controller"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] struct $name;)* };
    }
    pages! {
        Readme: "../README.md",
        Agents: "../docs/guides/agents.md",
        Annotations: "../docs/guides/annotations.md",
        Controller: "../docs/guides/controller.md",
        Evictions: "../docs/guides/evictions.md",
        Index: "../docs/guides/index.md",
        Loans: "../docs/guides/loans.md",
        Memory: "../docs/guides/memory.md",
        Migrating: "../docs/guides/migrating.md",
        Monitoring: "../docs/guides/monitoring.md",
        Owners: "../docs/guides/owners.md",
        Sharding: "../docs/guides/sharding.md",
        UnitTests: "../docs/guides/unit-tests.md",
    }
}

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
    claim::OwnerError,
    collections::Retention,
    health::feeds::{NotReady, ScopeTaken},
    index::Index,
    object::{IdentityError, IdentityField, ObjectName, Owner, Scope},
    owners::OwnerGraph,
    packed::{Packed, UnpackError},
    pod::SlimPod,
    related::Related,
    selector::{Selector, SelectorIndex},
};
