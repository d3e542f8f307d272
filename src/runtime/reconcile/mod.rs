//! What a reconciler works with: the wiring, and the children and loans of each owner.

mod children;
mod kind;
mod loans;
mod monitor;
mod owners;
pub(super) mod wiring;

pub use self::{
    children::{Children, Claimed},
    loans::{Holdings, Loans},
    monitor::Monitor,
    wiring::Wiring,
};
