//! Servers, fixtures and log capture that the tests share.

pub mod fixture;
pub mod log;
pub mod scripted;
pub mod server;
