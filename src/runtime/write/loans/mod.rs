pub(crate) mod copies;
pub(crate) mod plan;
pub(crate) mod visit;
