//! Watches and their decoding on a real server.

mod churn;
pub mod formats;
mod random_objects;
mod slim;
