//! An agent's pod cache: [`PodDirectory`] reads it from any thread, and one [`Writer`] updates it.

mod addresses;
mod reader;
mod surroundings;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use self::{reader::PodDirectory, surroundings::Peer, writer::Change};
pub(crate) use self::{
    table::Stamp,
    writer::{Now, Settings, Wanted, Writer},
};
