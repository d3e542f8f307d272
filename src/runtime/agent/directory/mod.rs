//! An agent's pods, shared between threads.

mod addresses;
mod reader;
pub(crate) mod surroundings;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::writer::{Now, Settings, Wanted, Writer};
pub use self::{reader::PodDirectory, surroundings::Peer, writer::Change};
