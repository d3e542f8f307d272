//! A pod as an agent wants it: small, immutable, and with its workload already worked out.

mod address_period;
mod build;
mod container;
mod history;
mod key_values;
mod networks;
mod pod;
mod record;
pub(crate) mod shared;
mod text;
mod workload;

pub(crate) use self::{
    address_period::{Second, second},
    build::KeptKeys,
    container::bare_id,
    networks::address,
    record::{PodRecord, Presence},
    workload::OwnedWorkload,
};
pub use self::{
    container::ContainerInfo, key_values::KeyValues, pod::PodInfo, record::ContainerKind,
};
