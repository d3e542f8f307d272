//! What a reconciler works with: the wiring, and the children and loans of each owner.

mod children;
mod kind;
mod leadership;
mod loans;
mod monitor;
mod owners;
mod references;
mod roster;
mod standing;
pub(super) mod wiring;

pub use self::{
    children::{Children, Claimed},
    leadership::Leadership,
    loans::{Holdings, Loans},
    monitor::Monitor,
    owners::Owners,
    references::References,
    wiring::Wiring,
};
