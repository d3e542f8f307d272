//! The API server's list and watch protocol.
//!
//! | Part | Its job |
//! |---|---|
//! | `machine` | decides what to ask for and what each reply means, with no I/O and no clock |
//! | `connection` | sends a request, and reads its reply |
//! | `wire` | cuts a reply's bytes into frames |
//! | `decode` | turns one object's bytes into a Rust value |
//! | `reply` | says whether a failed request was refused, and why |

pub(crate) mod connection;
pub(crate) mod decode;
pub(crate) mod fault;
mod machine;
pub(crate) mod messages;
pub(crate) mod once;
pub(crate) mod redaction;
pub(crate) mod reply;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use self::{
    fault::{Fault, MAX_FRAME},
    machine::Protocol,
    messages::{Command, Input, Request, Update, field_is},
    wire::END_OF_LIST,
};
