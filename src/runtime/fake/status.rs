//! The fake cluster's refusals.

use std::fmt::Display;

use kube_core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use serde_json::Value;

pub(crate) type Answer<T = Value> = Result<T, Box<Status>>;

pub(crate) const UNSUPPORTED: u16 = 405;

pub(crate) fn refusal(code: u16, reason: &str, about: impl Display) -> Box<Status> {
    let message = format!("the fake cluster refuses {about}: {reason}");
    Status::failure(&message, reason).with_code(code).boxed()
}

pub(super) fn with_cause(status: Status, reason: &str, field: &str) -> Box<Status> {
    let cause =
        StatusCause { reason: reason.into(), message: status.message.clone(), field: field.into() };
    let details = StatusDetails {
        name: String::new(),
        group: String::new(),
        kind: String::new(),
        uid: String::new(),
        causes: vec![cause],
        retry_after_seconds: 0,
    };
    status.with_details(details).boxed()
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
