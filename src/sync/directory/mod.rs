//! An agent's pods, shared between threads.

mod change;
mod other_news;
mod pod_news;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub(crate) use self::writer::{Now, Settings, Writer};
pub use self::{change::Change, reader::PodDirectory};
