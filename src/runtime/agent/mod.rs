//! Resolves an IP address, UID or container ID to a pod and its workload, for log, network and
//! metrics agents. Start at [`Resolver`].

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
