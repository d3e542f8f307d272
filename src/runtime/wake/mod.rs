//! From changes to the owners that should reconcile.

pub(super) mod parties;
pub(super) mod registry;
pub(super) mod role;
pub(super) mod triggers;
