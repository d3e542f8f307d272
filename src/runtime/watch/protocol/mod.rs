//! Listing and then watching, as a state machine with no I/O and no clock.

mod backoff;
mod fault;
mod machine;
mod messages;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    fault::{Fault, MAX_FRAME},
    machine::Protocol,
    messages::{Command, EventKind, Frame, Input, PageMeta, Request, Update},
};
