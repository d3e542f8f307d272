//! The guarded connection, faulty clients and fixtures that the live tests share.

pub mod admission;
pub mod cluster;
pub mod faults;
pub mod operator;
