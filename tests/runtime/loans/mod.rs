//! `Loans` on a fake cluster.

mod backups;
mod controller;
mod copies;
mod departed;
mod fields;
mod holders;
mod identity;
mod lender;
mod partial;
mod races;
mod refusals;
mod rollback;
mod stored;
mod waking;
