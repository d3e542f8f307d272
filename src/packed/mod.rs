//! Objects of any kind, compressed but for their metadata.

mod members;
mod object;

pub use self::object::{Packed, UnpackError};
