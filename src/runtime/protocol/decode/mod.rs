//! From one object's bytes to a Rust value, in a way that one bad object cannot stop.

mod decoder;
mod json;
mod limit;
mod listed;
mod messages;
mod metadata;
mod protobuf;
mod trim;
mod unmanaged;

pub use self::decoder::Watchable;
pub(crate) use self::{
    decoder::{Decoder, END_OF_LIST, Filter, PROTOBUF},
    json::{leading, undecodable},
    limit::SHORT_JSON,
    metadata::{Bare, Decoded, Metadata, Undecodable, untyped_resource},
    unmanaged::Unmanaged,
};
