//! For log, network and metrics agents: from an address, a UID or a container ID to the pod and its
//! workload. Start at [`Resolver`].

mod directory;
mod info;
mod reads;
mod resolver;
mod sinks;

pub use self::{
    directory::{Change, Peer, PodDirectory},
    info::{ContainerInfo, ContainerKind, KeyValues, PodInfo},
    resolver::Resolver,
};
