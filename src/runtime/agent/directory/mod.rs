//! An agent's pods, shared between threads.

mod addresses;
mod change;
mod holders;
mod other_events;
mod pod_events;
mod reader;
pub(crate) mod surroundings;
pub(crate) mod table;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::writer::{Now, Settings, Writer};
pub use self::{change::Change, reader::PodDirectory};
