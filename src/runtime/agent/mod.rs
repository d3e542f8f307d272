//! For log, network and metrics agents: from an address, a UID or a container ID to the pod and its
//! workload. Start at [`Resolver`].

mod parts;
mod resolver;
mod sink;

pub use self::resolver::Resolver;
pub use crate::{
    data::resolved::{ContainerInfo, ContainerKind, KeyValues, PodInfo},
    sync::directory::{Change, PodDirectory},
};
