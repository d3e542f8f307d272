//! An agent's pods, shared between threads.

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
