//! A pod as an agent wants it: small, immutable, and with its workload already worked out.

mod attribution;
mod build;
mod container;
pub(crate) mod family;
mod key_values;
mod pod;
pub(crate) mod tenure;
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
