//! The loans of one kind.

mod lender;
mod survey;
mod sweep;
mod sync;

pub use self::{survey::Holdings, sync::Loans};
