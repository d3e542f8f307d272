//! The loans of one kind.

mod accept;
mod glances;
mod lender;
mod shared;
mod strays;
mod survey;
mod sweep;
mod sync;

pub use self::{survey::Holdings, sync::Loans};
