//! `Children` and `Claimed` on a real server.

mod applies;
mod bystander;
pub mod claims;
mod neighbours;
mod scaling;
mod twins;
