//! Cutting a reply into frames as its bytes arrive, so that no page is ever held whole.

mod json;
mod protobuf;
mod reader;

pub(super) use self::reader::{Format, Reader, Shape};
