//! Pure functions: values in, plans and patches out. No locks, no I/O and no clock.

pub mod annotations;
pub mod claim;
pub(crate) mod claimant;
pub mod drain;
pub(crate) mod guard;
pub mod loan;
pub mod owners;
pub mod pod;
pub mod related;
pub mod restarts;
