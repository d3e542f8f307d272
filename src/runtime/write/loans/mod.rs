pub(crate) mod copies;
mod inquiry;
pub(crate) mod plan;
pub(crate) mod under_way;
pub(crate) mod visit;
