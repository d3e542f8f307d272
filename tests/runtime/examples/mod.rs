//! The examples' reconcilers.

mod database;
mod tenant;
