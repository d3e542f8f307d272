//! From one object's bytes to a Rust value, in a way that one bad object cannot stop.

mod decoder;
mod json;
mod listed;
mod metadata;
mod trim;
mod unmanaged;

pub use self::decoder::Watchable;
pub(crate) use self::{
    decoder::{Decoder, Filter},
    json::{leading, member, undecodable},
    metadata::{Bare, Decoded, Metadata, Undecodable},
};
