//! How `inspect` and `evictor` read files.

pub mod input;
pub mod policy;
