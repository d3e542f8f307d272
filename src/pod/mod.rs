//! Reads a whole `Pod` or a [`SlimPod`] through one trait. Every pod rule accepts both.
//!
//! | For | Use |
//! |---|---|
//! | fields, restart counts and volumes | [`PodView`] |
//! | claims | [`Rules::of_workload`](crate::claim::Rules::of_workload) |
//! | pods by node | [`pod_node`](crate::index::pod_node) |
//! | restart plans | [`Planner::with_policy`](crate::restarts::Planner::with_policy) |
//! | drain verdicts | [`Judge`](crate::drain::Judge) |

pub(crate) mod container;
pub(crate) mod parts;
pub(crate) mod requests;
mod slim;
pub(crate) mod view;
mod whole;

pub use self::{
    container::{Container, ContainerState, Termination},
    slim::SlimPod,
    view::{Containers, PodView},
};
