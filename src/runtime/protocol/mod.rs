//! The API server's list and watch protocol.
//!
//! | Part | Its job |
//! |---|---|
//! | `machine` | decides what to ask for and what each reply means, with no I/O and no clock |
//! | `connection` | sends a request, and reads its reply |
//! | `wire` | cuts a reply's bytes into frames |
//! | `decode` | turns one object's bytes into a Rust value |
//! | `once` | reads one object or one list, outside a watch |
//! | `redaction` | keeps the data of Secrets out of errors |
//! | `reply` | says whether a failed request was refused, and why |

mod connection;
pub(crate) mod decode;
pub(crate) mod fault;
mod machine;
mod messages;
pub(crate) mod once;
mod redaction;
mod reply;
#[cfg(test)]
mod tests;
mod wire;

pub(crate) use self::{
    connection::{Connection, status_of, without_retries},
    decode::{Bare, Decoded, Decoder, Filter, Metadata, Undecodable, Watchable, undecodable},
    fault::{Fault, MAX_FRAME},
    machine::Protocol,
    messages::{Command, Input, Request, Update, field_is, is_at_least},
    once::{is_removed, read_by_name},
    redaction::{is_secrets, redact, redact_json, redact_status, unreadable, without_value},
    reply::{
        Refusal, conflict, describe, invalid_fields, is_refused, is_transient, refusal,
        unless_refused,
    },
    wire::END_OF_LIST,
};
