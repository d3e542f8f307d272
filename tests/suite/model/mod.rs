//! Random operations, compared with a plain list that is searched from end to end.

mod graph;
mod index;
mod selectors;
mod subscriptions;
