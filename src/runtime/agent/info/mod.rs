//! [`PodInfo`]: the small, immutable pod that an agent's lookups return, with its workload
//! resolved.

mod address_period;
mod container;
mod networks;
mod pod;
pub(crate) mod shared;

pub(crate) use self::{
    address_period::{Second, second},
    container::bare_id,
    networks::address,
    pod::{Kept, OwnedWorkload, PodRecord, Presence},
};
pub use self::{
    container::{ContainerInfo, ContainerKind},
    pod::PodInfo,
    shared::KeyValues,
};
