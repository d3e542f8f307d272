//! A pod as an agent wants it: small, immutable, and with its workload already worked out.

mod address_period;
mod build;
mod container;
mod key_values;
mod pod;
mod record;
pub(crate) mod shared;
mod text;
mod workload;

pub(crate) use self::{
    build::{Draft, KeptKeys},
    container::bare_id,
    record::{PodRecord, Presence},
    workload::OwnedWorkload,
};
pub use self::{
    container::ContainerInfo, key_values::KeyValues, pod::PodInfo, record::ContainerKind,
};
