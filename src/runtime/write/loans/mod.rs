pub(crate) mod copies;
mod inquiry;
pub(crate) mod under_way;
pub(crate) mod visit;
