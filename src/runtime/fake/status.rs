//! The fake cluster's refusals.

use std::fmt::Display;

use kube_core::Status;
use serde_json::Value;

pub(crate) type Answer<T = Value> = Result<T, Box<Status>>;

pub(crate) const UNSUPPORTED: u16 = 405;

pub(crate) fn refusal(code: u16, reason: &str, about: impl Display) -> Box<Status> {
    let message = format!("the fake cluster refuses {about}: {reason}");
    Status::failure(&message, reason).with_code(code).boxed()
}

pub(super) fn invalid(about: impl Display) -> Box<Status> {
    refusal(422, "Invalid", about)
}

pub(super) fn bad_request(about: impl Display) -> Box<Status> {
    refusal(400, "BadRequest", about)
}

pub(super) fn conflict(about: impl Display) -> Box<Status> {
    refusal(409, "Conflict", about)
}

/// Also logged, since a controller may swallow the error.
pub(super) fn unsupported(what: impl Display) -> Box<Status> {
    tracing::error!("the fake cluster does not implement {what}");
    refusal(UNSUPPORTED, "MethodNotAllowed", format_args!("{what}, which it does not implement"))
}
