//! The examples' own code, under the roles that they document.

mod database;
mod monitor;
mod replicas;
mod tenant;
mod webhook;
pub mod workloads;
