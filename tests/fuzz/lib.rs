//! The checks, which the library's own tests share.

#[path = "../suite/parsers/checks.rs"]
mod checks;
#[path = "../suite/parsers/loans.rs"]
mod loans;
#[path = "../suite/parsers/replies.rs"]
mod replies;

pub use self::{checks::*, loans::*, replies::*};
