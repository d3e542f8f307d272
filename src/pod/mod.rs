//! Reads a whole `Pod` or a [`SlimPod`] through one trait. Every pod rule accepts both.
//!
//! | For | Use |
//! |---|---|
//! | fields, restart counts and volumes | [`PodView`] |
//! | claims | [`Rules::of_workload`](crate::claim::Rules::of_workload) |
//! | pods by node | [`pod_node`](crate::index::pod_node) |
//! | restart plans | [`Planner::with_policy`](crate::restarts::Planner::with_policy) |
//! | drain verdicts | [`Judge`](crate::drain::Judge) |

pub(crate) mod by_name;
mod container;
pub(crate) mod quantity;
pub(crate) mod requests;
mod restarts;
pub(crate) mod shapes;
mod slim;
pub(crate) mod view;
pub(crate) mod volumes;
mod whole;

pub use self::{
    container::{Container, ContainerState, Termination},
    restarts::Containers,
    slim::SlimPod,
    view::PodView,
};
