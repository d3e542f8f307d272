//! A pod as an agent wants it: small, immutable, and with its workload already worked out.

mod address_period;
mod attribution;
mod build;
mod container;
mod key_values;
mod pod;
pub(crate) mod shared;
mod text;

pub(crate) use self::{
    attribution::Attribution,
    build::{Draft, KeptKeys},
    container::bare_id,
    pod::{Presence, Record},
};
pub use self::{
    container::{ContainerInfo, ContainerKind},
    key_values::KeyValues,
    pod::PodInfo,
};
