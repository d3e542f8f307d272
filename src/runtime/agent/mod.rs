//! For log, network and metrics agents: from an address, a UID or a container ID to the pod and its
//! workload. Start at [`Resolver`].

mod directory;
mod info;
mod resolver;
mod sinks;

pub use self::{
    directory::{Change, PodDirectory},
    info::{ContainerInfo, ContainerKind, KeyValues, PodInfo},
    resolver::Resolver,
};
