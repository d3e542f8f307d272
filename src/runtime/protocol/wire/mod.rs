//! Splits a list or watch reply into frames as its bytes arrive, so that no page is held whole.

mod format;
mod json;
mod marks;
mod protobuf;
mod reader;

pub(crate) use self::marks::END_OF_LIST;
pub(super) use self::{
    format::{Format, Shape},
    reader::Reader,
};
